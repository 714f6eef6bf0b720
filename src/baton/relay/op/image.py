"""Resampling images."""

__all__: list[str] = []
