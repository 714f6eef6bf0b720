"""Symbolic integers: tensor dimensions such as `seq + 1`, and the index arithmetic of loops."""

from baton.dims.algebra import (
    ANY,
    Atom,
    Dim,
    Extreme,
    FloorDiv,
    Shape,
    Size,
    Symbol,
    Unknown,
    ceildiv,
    coefficient,
    evaluate,
    is_negative,
    maximum,
    minimum,
    nonnegative,
    product,
    substitute,
    symbols,
)
from baton.dims.broadcasting import broadcast
from baton.dims.conditions import Condition, at_least, recording, same
from baton.dims.immediate import IntImm, immediate
from baton.dims.indexing import flatten, format_shape, is_fixed, unflatten
from baton.dims.storage import from_json, to_json

__all__ = [
    "ANY",
    "Atom",
    "Condition",
    "Dim",
    "Extreme",
    "FloorDiv",
    "IntImm",
    "Shape",
    "Size",
    "Symbol",
    "Unknown",
    "at_least",
    "broadcast",
    "ceildiv",
    "coefficient",
    "evaluate",
    "flatten",
    "format_shape",
    "from_json",
    "immediate",
    "is_fixed",
    "is_negative",
    "maximum",
    "minimum",
    "nonnegative",
    "product",
    "recording",
    "same",
    "substitute",
    "symbols",
    "to_json",
    "unflatten",
]
