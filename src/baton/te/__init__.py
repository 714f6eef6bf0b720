"""Tensor expressions: a tensor as a formula for each of its elements."""

from baton.te.extern import extern
from baton.te.kernel import Kernel, Memory
from baton.te.tensor import Tensor, compute, if_then_else, max, min, placeholder, reduce_axis, sum

__all__ = [
    "Kernel",
    "Memory",
    "Tensor",
    "compute",
    "extern",
    "if_then_else",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "sum",
]
