"""Products and lookups read a narrow matrix as it is. Folding its cast would take up to eight times the memory."""

import numpy as np

from baton.base import dtypes
from baton.base.target import Target
from baton.ir import Call, Constant, Expr, Rules, rewrite, rule
from baton.ops.binary import Subtract
from baton.ops.indexing import Take
from baton.ops.matmul import Dense, Matmul
from baton.ops.precision import ImplicitCast
from baton.ops.shape import Transpose
from baton.ops.unary import Cast


def _centered(weight: Expr) -> Constant | None:
    """`int32(bytes) - int32(zero_points)`, in 8 bits or 16."""
    match weight:
        case Call(Cast("int32"), [Constant(steps)]):
            zeros = np.zeros((), steps.dtype)
        case Call(Subtract(), [Call(Cast("int32"), [Constant(steps)]), Call(Cast("int32"), [Constant(zeros)])]):
            pass
        case _:
            return None
    if steps.dtype.name not in dtypes.BYTES or zeros.dtype != steps.dtype or steps.shape != weight.tensor_type.shape:
        return None
    return Constant(steps if steps.dtype == np.int8 and not zeros.any() else steps.astype(np.int16) - zeros)


def skip_widening(body: Expr, target: Target) -> Expr:
    # A core without vectors is slow to widen, so there a model that casts its weights itself has them cast ahead.
    casts = ImplicitCast if target.scalar else ImplicitCast | Cast

    def halves(weight: Expr) -> Expr | None:
        match weight:
            case Call(attrs, [Constant(value) as narrow]) if isinstance(attrs, casts):
                is_widened = value.dtype.name in dtypes.HALVES and weight.tensor_type.dtype == "float32"
                return narrow if is_widened and value.ndim == 2 else None
            case Call(Transpose() as attrs, [Call(ImplicitCast() | Cast()) as inner]):
                return (matrix := halves(inner)) and attrs(matrix)
        return None

    @rule(Matmul, Dense)
    def multiply_narrow(call: Call) -> Expr | None:
        """x @ cast(w) -> x @ w"""
        data, weight = call.args
        if not data.tensor_type.dtype == weight.tensor_type.dtype == call.tensor_type.dtype:
            return None
        return (narrow := halves(weight) or _centered(weight)) and call.attrs(data, narrow)

    @rule(Take)
    def take_narrow(call: Call) -> Expr | None:
        """take(cast(table), i) -> cast(take(table, i))"""
        return (table := halves(call.args[0])) and call.attrs(table, call.args[1]).astype("float32")

    return rewrite(body, Rules(multiply_narrow, take_narrow))
