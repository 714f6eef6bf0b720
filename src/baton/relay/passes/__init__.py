"""The passes behind `relay.transform` that the compiler itself does not use. They leave only what a user can write."""
