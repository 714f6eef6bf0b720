"""Reading Relay text."""

__all__: list[str] = []
