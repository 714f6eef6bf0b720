"""Means of quantized bytes with their sums in 32 bits, where the operators would take 64. The results are the same."""

from baton.base import dims
from baton.base.dtypes import BYTES
from baton.compiler.passes.matching import scalar
from baton.ir import Call, Expr, Rules, const, rewrite, rule
from baton.ops.binary import Divide, Multiply, Subtract
from baton.ops.pooling import AvgPool
from baton.ops.qnn.parameters import converted
from baton.ops.reduction import Mean, Sum
from baton.ops.unary import Cast

_REACH = 255


def _is_bytes(steps: Expr) -> bool:
    """Whether they are widened bytes, less a zero point that leaves them within `_REACH`."""
    match steps:
        case Call(Cast("int32"), [data]):
            return data.tensor_type.dtype in BYTES
        case Call(Subtract(), [Call(Cast("int32"), [data]), zero_point]) if data.tensor_type.dtype in BYTES:
            low = -128 if data.tensor_type.dtype == "int8" else 0
            return scalar(zero_point) in range(low, low + 256)
    return False


def _total(call: Call, steps: Expr) -> tuple[Expr, int] | None:
    """The sum of each window, and how many elements all of them count."""
    attrs, shape = call.attrs, steps.tensor_type.shape
    count = attrs.count(shape) if isinstance(attrs, Mean) else dims.product(attrs.pool_size)
    if not isinstance(count, int) or not 0 < count * _REACH < 2**31:
        return None
    if isinstance(attrs, Mean):
        return Sum.adopt(attrs)(steps), count
    if attrs.ceil_mode or attrs.overhang or (any(side != 0 for side in attrs.padding) and not attrs.count_include_pad):
        return None
    if tuple(attrs.pool_size) == attrs.spatial(shape) and all(side == 0 for side in attrs.padding):
        return Sum(tuple(attrs.axes), keepdims=True)(steps), count
    return (attrs((steps * count).astype("int16")).astype("int32"), count) if count * _REACH < 2**15 else None


@rule(Mean, AvgPool)
def sum_first(call: Call) -> Expr | None:
    """mean(steps * k) -> sum(steps) * k / count"""
    match call.args:
        case [Call(Multiply(), [steps, factor])] if _is_bytes(steps) and 0 < (scalar(factor) or 0) < 2**16:
            if found := _total(call, steps):
                total, count = found
                dtype = "int32" if count * _REACH * scalar(factor) < 2**31 else "int64"
                return converted(Divide()(converted(total, dtype) * scalar(factor), const(count, dtype)), "int32")
    return None


def narrow_means(body: Expr) -> Expr:
    return rewrite(body, Rules(sum_first))
