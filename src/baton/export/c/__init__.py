"""A model as C for a microcontroller: no heap, no runtime, and its memory known when it is compiled."""

from baton.export.c.export import export_c
from baton.export.c.model import CModel, generate

__all__ = ["CModel", "export_c", "generate"]
