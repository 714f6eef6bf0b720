"""Other tools' model files."""

from baton.formats.loading import from_torch, load

__all__ = ["from_torch", "load"]
