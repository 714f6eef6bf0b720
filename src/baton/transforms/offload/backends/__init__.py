"""The back ends that come with Baton. They are found by their entry points, as any others are."""
