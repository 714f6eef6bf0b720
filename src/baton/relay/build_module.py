"""Building a module for the graph executor, and the executors."""

__all__: list[str] = []
