"""Tensor expressions: a tensor as a formula for each of its elements, and schedules that order the work.

The names in `__all__` are public; docs/kernels.md describes them.

The formulas themselves are those of `baton.ir.te`. Here they get a `schedule` of `stage`s, which `lowering` turns into
`statements`, `native` into loops, and `building` into a function.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from baton.te import tir
from baton.te.building import build, register_target, vector_lanes
from baton.te.computing import comm_reducer, compute, size_var, tag_scope, var
from baton.te.extern import extern
from baton.te.filling import ExternOp
from baton.te.formulas import ComputeOp, PlaceholderOp, placeholder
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
from baton.te.intrinsic import TensorComputeOp, decl_tensor_intrin
from baton.te.lowering import lower
from baton.te.recurrence import ScanOp, scan
from baton.te.reducers import max, min, sum
from baton.te.schedule import Schedule, create_schedule
from baton.te.stage import Stage
from baton.te.tensor import Tensor, TensorSlice
from baton.te.variables import const, max_value, min_value, reduce_axis, thread_axis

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
