"""Tensor expressions: a tensor as a formula for each of its elements, and schedules that order the work.

The names in `__all__` are public; docs/kernels.md describes them.

A formula (`formulas`, `tensor`, `variables`, `functions`) gets its loops in one of two ways. One of Baton's operators
has them from `autoschedule` or a template, which write them with `kernel`. A user's has a `schedule` of `stage`s, which
`lowering` turns into `statements`, and `native` into loops.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from baton.te.extern import ExternOp, extern
from baton.te.formulas import ComputeOp, PlaceholderOp, compute, placeholder, size_var, tag_scope, var
from baton.te.functions import (
    abs,
    acos,
    acosh,
    add,
    all,
    any,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    cos,
    cosh,
    div,
    erf,
    exp,
    floor,
    floordiv,
    floormod,
    fmod,
    if_then_else,
    indexdiv,
    indexmod,
    isfinite,
    isinf,
    isnan,
    log,
    log2,
    log10,
    multiply,
    nearbyint,
    popcount,
    power,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    subtract,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)
from baton.te.kernel import Kernel as Kernel
from baton.te.kernel import Memory as Memory
from baton.te.reducers import comm_reducer, max, min, sum
from baton.te.tensor import Tensor, TensorSlice
from baton.te.variables import const, max_value, min_value, reduce_axis, thread_axis

if TYPE_CHECKING:
    from baton.te import tir
    from baton.te.intrinsic import TensorComputeOp, decl_tensor_intrin
    from baton.te.lowering import lower
    from baton.te.recurrence import ScanOp, scan
    from baton.te.schedule import Schedule, create_schedule
    from baton.te.stage import Stage

    build: Any
    register_target: Any
    vector_lanes: Any

__all__ = [
    "ComputeOp",
    "ExternOp",
    "PlaceholderOp",
    "ScanOp",
    "Schedule",
    "Stage",
    "Tensor",
    "TensorComputeOp",
    "TensorSlice",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "build",
    "ceil",
    "comm_reducer",
    "compute",
    "const",
    "cos",
    "cosh",
    "create_schedule",
    "decl_tensor_intrin",
    "div",
    "erf",
    "exp",
    "extern",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log2",
    "log10",
    "lower",
    "max",
    "max_value",
    "min",
    "min_value",
    "multiply",
    "nearbyint",
    "placeholder",
    "popcount",
    "power",
    "reduce_axis",
    "register_target",
    "round",
    "rsqrt",
    "scan",
    "sigmoid",
    "sin",
    "sinh",
    "size_var",
    "sqrt",
    "subtract",
    "sum",
    "tag_scope",
    "tan",
    "tanh",
    "thread_axis",
    "tir",
    "trunc",
    "truncdiv",
    "truncmod",
    "var",
    "vector_lanes",
]

# Compiling a model needs no schedules, and building one needs the layers above.
_HOMES = {
    "TensorComputeOp": "baton.te.intrinsic",
    "decl_tensor_intrin": "baton.te.intrinsic",
    "lower": "baton.te.lowering",
    "ScanOp": "baton.te.recurrence",
    "scan": "baton.te.recurrence",
    "Schedule": "baton.te.schedule",
    "create_schedule": "baton.te.schedule",
    "Stage": "baton.te.stage",
    "build": "baton.relay.backend.te_build",
    "register_target": "baton.relay.backend.te_build",
    "vector_lanes": "baton.relay.backend.te_build",
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "tir":
            return import_module("baton.te.tir")
        if name not in _HOMES:
            raise AttributeError(f"module 'baton.te' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
