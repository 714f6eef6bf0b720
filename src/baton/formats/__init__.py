"""Other tools' model files."""

from baton.formats.loading import load

__all__ = ["load"]
