"""Passes that simplify and combine tensor operators."""

__all__: list[str] = []
