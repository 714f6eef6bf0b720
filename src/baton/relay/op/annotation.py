"""Operators that mark a value for later passes."""

__all__: list[str] = []
