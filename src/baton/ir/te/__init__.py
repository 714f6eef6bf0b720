"""Tensor expressions: a tensor as a formula for each of its elements. Operators compute with these.

A formula (`formulas`, `tensor`, `variables`, `functions`) gets its loops from `autoschedule` or from a template, which
write them with `kernel`. The public `baton.te` adds users' schedules to the same formulas.
"""

from baton.ir.te.filling import extern
from baton.ir.te.formulas import compute, placeholder
from baton.ir.te.functions import if_then_else
from baton.ir.te.kernel import KernelBuilder, Memory
from baton.ir.te.reducers import max, min, sum
from baton.ir.te.tensor import Tensor
from baton.ir.te.variables import reduce_axis

__all__ = [
    "KernelBuilder",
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
