"""Passes that change layouts and precision, or apply the user's rules for an operator."""

__all__: list[str] = []
