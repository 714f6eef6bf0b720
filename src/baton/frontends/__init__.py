"""Other tools' model files."""

from baton.frontends.loading import from_torch, load

__all__ = ["from_torch", "load"]
