"""Compiling for the virtual machine."""

__all__: list[str] = []
