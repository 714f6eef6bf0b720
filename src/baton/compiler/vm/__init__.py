"""Programs that are more than a graph: they are cut into regions, which bytecode joins."""
