"""Symbolic integers: tensor dimensions such as `seq + 1`, and the index arithmetic of loops."""

from baton.base.dims.broadcasting import broadcast, broadcast_indices, broadcast_shapes, stretches
from baton.base.dims.conditions import Condition, at_least, recording, same
from baton.base.dims.division import FloorDiv, ceildiv
from baton.base.dims.extremes import Extreme, is_negative, maximum, minimum
from baton.base.dims.immediate import IntImm, immediate
from baton.base.dims.indexing import flatten, format_shape, is_fixed, reshaped, unflatten
from baton.base.dims.polynomials import (
    ANY,
    Atom,
    Dim,
    Shape,
    Size,
    Symbol,
    Unknown,
    coefficient,
    dot,
    evaluate,
    from_terms,
    product,
    substitute,
    symbols,
    total,
)
from baton.base.dims.proving import nonnegative
from baton.base.dims.storage import from_json, to_json
from baton.base.dims.wording import allowed_sizes, in_words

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
    "allowed_sizes",
    "at_least",
    "broadcast",
    "broadcast_indices",
    "broadcast_shapes",
    "ceildiv",
    "coefficient",
    "dot",
    "evaluate",
    "flatten",
    "format_shape",
    "from_json",
    "from_terms",
    "immediate",
    "in_words",
    "is_fixed",
    "is_negative",
    "maximum",
    "minimum",
    "nonnegative",
    "product",
    "recording",
    "reshaped",
    "same",
    "stretches",
    "substitute",
    "symbols",
    "to_json",
    "total",
    "unflatten",
]
