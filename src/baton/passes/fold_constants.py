"""Computing at compile time what depends only on constants and on the inputs' shapes."""

from typing import Any

import numpy as np

from baton import dtypes
from baton.interpreter.static import fold
from baton.ir import Call, Constant, Expr, Rules, TensorType, Tuple, rewrite, rule
from baton.ops.base import Operator
from baton.ops.creation import Sizes, from_sizes
from baton.ops.packed import PackPanels

_SMALL = 1 << 20  # Elements. A larger result is folded only if it is not much larger than what it is made from.
_GROWTH = 8


def _value(expr: Expr) -> Any:
    match expr:
        case Constant():
            return expr.value
        case Call(attrs=Sizes() as sizes):
            return sizes.on_sizes() if sizes.symbols() else sizes.reference().astype(dtypes.to_numpy(sizes.dtype))
        case Tuple():
            return tuple(map(_value, expr.fields))
    return None


@rule(Operator)
def fold_call(call: Call) -> Expr | None:
    operands, result = list(map(_value, call.args)), call.checked_type
    if any(operand is None for operand in operands) or not isinstance(result, TensorType):
        return None
    if not isinstance(result.size, int) or (isinstance(call.attrs, Sizes) and call.attrs.symbols()):
        return None
    given = sum(np.size(x) for operand in operands for x in (operand if isinstance(operand, tuple) else [operand]))
    if result.size > max(_SMALL, _GROWTH * given) and not isinstance(call.attrs, PackPanels):
        return None
    if (value := fold(call, operands)) is None:
        return None
    return from_sizes(value, result.dtype) if value.dtype == object else Constant(value)


def fold_constants(body: Expr) -> Expr:
    return rewrite(body, Rules(fold_call))
