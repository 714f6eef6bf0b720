"""Multiplying by a constant's reciprocal in place of dividing by it."""

import numpy as np

from baton.base import dtypes
from baton.ir import Call, Constant, Expr, Rules, rewrite, rule
from baton.ops.binary import Divide, Multiply


@rule(Divide)
def _multiply_instead(call: Call) -> Expr | None:
    """x / c -> x * (1 / c)"""
    dividend, divisor = call.args
    if not isinstance(divisor, Constant) or divisor.tensor_type.dtype not in dtypes.FLOATS:
        return None
    with np.errstate(all="ignore"):
        reciprocal = np.asarray(1 / divisor.value.astype(np.float64)).astype(divisor.value.dtype)
    return Multiply()(dividend, Constant(reciprocal)) if np.isfinite(reciprocal).all() else None


def multiply_by_reciprocals(body: Expr) -> Expr:
    return rewrite(body, Rules(_multiply_instead))
