"""Parameters as bytes."""

__all__: list[str] = []
