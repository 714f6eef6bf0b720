"""Built-in networks, with seeded random weights."""
