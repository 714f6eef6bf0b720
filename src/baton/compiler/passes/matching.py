"""Small questions that rules ask about nodes."""

from collections.abc import Iterator
from types import UnionType
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import ANY
from baton.ir import Call, Constant, Expr
from baton.ops.binary import Divide, Multiply
from baton.ops.shape import ExpandDims

REGROUPABLE = ("float32", "float64")  # Half precision has too little range to spare for moving a constant factor.


def scalar(expr: Expr) -> Any:
    """The number that a constant of one element holds; None for anything else."""
    return dtypes.widen(expr.value).item() if isinstance(expr, Constant) and expr.value.size == 1 else None


def is_about(expr: Expr, value: float) -> bool:
    """Whether `expr` is the constant `value`, as an exporter would have rounded it."""
    return scalar(expr) is not None and is_close(scalar(expr), value, expr.tensor_type.dtype)


def is_close(found: float, wanted: float, dtype: str) -> bool:
    return bool(np.isclose(found, wanted, rtol={"float64": 1e-14, "float32": 1e-6}.get(dtype, 1e-3), atol=0))


def is_call(node: Expr, operator: type | UnionType) -> bool:
    return isinstance(node, Call) and isinstance(node.attrs, operator)


def is_static(expr: Expr) -> bool:
    return dims.is_fixed(expr.tensor_type.shape)


def same_type(a: Expr, b: Expr) -> bool:
    """Whether two tensors are sure to have one type when the program runs. Two sizes that are `Any` may differ."""
    return a.checked_type == b.checked_type and ANY not in a.tensor_type.shape


def with_trailing_axes(vector: Expr, count: int) -> Expr:
    """`vector` followed by `count` axes of size 1, as Relay's passes spell it."""
    return ExpandDims(1, count)(vector) if count else vector


def operands(expr: Expr, operator: type | UnionType) -> Iterator[tuple[Expr, Expr]]:
    """Both orders of the operands, if `expr` calls the commutative `operator`."""
    if isinstance(expr, Call) and isinstance(expr.attrs, operator):
        a, b = expr.args
        yield from ((a, b), (b, a))


def factors(expr: Expr, depth: int = 4) -> tuple[float, list[Expr]]:
    """A product of floats, however it is bracketed, as its constant factor and the others."""
    if (number := scalar(expr)) is not None:
        return number, []
    if depth and isinstance(expr, Call) and expr.tensor_type.dtype in dtypes.FLOATS:
        if isinstance(expr.attrs, Multiply):
            (a, left), (b, right) = (factors(arg, depth - 1) for arg in expr.args)
            return a * b, left + right
        if isinstance(expr.attrs, Divide) and (divisor := scalar(expr.args[1])):
            number, rest = factors(expr.args[0], depth - 1)
            return number / divisor, rest
    return 1.0, [expr]
