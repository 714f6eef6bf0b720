"""Passes over shapes that are computed."""

__all__: list[str] = []
