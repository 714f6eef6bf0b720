"""Places in a source."""

from baton.ir import SourceName, Span
from baton.ir.expr import Id

__all__ = ["Id", "SourceName", "Span"]
