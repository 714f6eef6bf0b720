"""Templates for the heavy operators, and the choice among them."""

from baton.kernels import attention, direct_conv, integer, matmul, recurrence, rows, sliding, tally, winograd
from baton.kernels.choice import prepare
from baton.kernels.registry import template_for

__all__ = [
    "attention",
    "direct_conv",
    "integer",
    "matmul",
    "prepare",
    "recurrence",
    "rows",
    "sliding",
    "tally",
    "template_for",
    "winograd",
]
