"""Seeing the operand of an integer product as 8-bit values less a zero point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import BYTES
from baton.ir import Call, Constant, Expr, const
from baton.ops.binary import BitwiseXor, Subtract
from baton.ops.qnn.parameters import converted
from baton.ops.shape import Reshape, Transpose, reshape, with_rank
from baton.ops.unary import Cast

_ZERO = const(0, "int32")


@dataclass(frozen=True)
class IntegerOperand:
    """`values - zero_point`. The zero point is int32 and broadcasts. If `bounded`, it fits the values' type."""

    values: Expr
    zero_point: Expr = _ZERO
    bounded: bool = True

    @property
    def fill(self) -> Expr:
        """The value that stands for zero, if the zero point is bounded."""
        return self.zero_point.astype(self.values.tensor_type.dtype)

    def stored_as(self, dtype: str) -> IntegerOperand:
        """The same numbers, with values of the other sign, or of int16."""
        if dtype == self.values.tensor_type.dtype:
            return self
        if dtype == "int16":
            wide = self.values.astype(dtype)
            return (
                IntegerOperand(wide - self.zero_point.astype(dtype))
                if self.bounded
                else IntegerOperand(wide, self.zero_point, False)
            )
        shift, zero = 128 if dtype == "uint8" else -128, self.zero_point
        flipped = BitwiseXor()(self.values.astype(dtype), const(shift, dtype))
        moved = const(zero.value + shift, "int32") if isinstance(zero, Constant) else zero + shift
        return IntegerOperand(flipped, moved, self.bounded)

    def is_even_along(self, axes: tuple[int, ...]) -> bool:
        """Whether the zero point is the same all along `axes`, which count from the end."""
        shape = self.zero_point.tensor_type.shape
        return all(shape[axis] == 1 for axis in axes if -axis <= len(shape))


def as_operand(expr: Expr, depth_axes: tuple[int, ...]) -> IntegerOperand | None:
    """None unless `expr` is made of 8-bit values, with one zero point along the axes that a product sums over."""
    if expr.tensor_type.dtype not in dtypes.INTEGERS:
        return None
    if isinstance(expr, Constant):
        return _of_constant(expr, depth_axes)
    moves: list[Call] = []
    while isinstance(expr, Call) and isinstance(expr.attrs, Reshape | Transpose):
        moves.append(expr)
        expr = expr.args[0]
    operand = _of_difference(expr)
    for move in reversed(moves):
        operand = operand and _moved(operand, move)
    return operand if operand and operand.is_even_along(depth_axes) else None


def _of_constant(constant: Constant, depth_axes: tuple[int, ...]) -> IntegerOperand | None:
    """A zero point has been folded into it by now, and one is needed only if int8 is not enough."""
    value = constant.value
    if not value.size:
        return None
    if _fits(constant, "int8"):
        return IntegerOperand(converted(constant, "int8"))
    if value.min() < -255 or value.max() > 255:
        return None
    wide = value.astype(np.int16)
    low, high = wide.min(depth_axes, keepdims=True), wide.max(depth_axes, keepdims=True)
    if (high - low).max() > 255:
        return None
    zero_point = const(np.clip(0, -128 - low, 127 - high), "int32")
    return IntegerOperand(const(wide + zero_point.value, "int8"), zero_point)


def _of_difference(expr: Expr) -> IntegerOperand | None:
    if (values := _narrow(expr)) is not None:
        return IntegerOperand(values)
    match expr:
        case Call(attrs=Subtract(), args=[wide, zero]) if wide.checked_type == expr.checked_type:
            if (values := _narrow(wide)) is None or expr.tensor_type.dtype not in ("int16", "int32"):
                return None
            bounded = _fits(zero, values.tensor_type.dtype)
            if bounded or expr.tensor_type.dtype == "int32":  # Otherwise the difference may have wrapped.
                zero = converted(zero, "int32")
                return IntegerOperand(values, reshape(zero, ()) if zero.tensor_type.size == 1 else zero, bounded)
    return None


def _narrow(expr: Expr) -> Expr | None:
    """The 8-bit tensor that has the values of `expr`."""
    if expr.tensor_type.dtype in BYTES:
        return expr
    match expr:
        case Call(attrs=Cast(dtype="int16" | "int32"), args=[x]) if x.tensor_type.dtype in BYTES:
            return x
    return None


def _fits(expr: Expr, dtype: str) -> bool:
    """Whether all of `expr` is known to be within the range of `dtype`."""
    if isinstance(expr, Constant):
        return bool(
            dtypes.lowest(dtype) <= expr.value.min(initial=0) and expr.value.max(initial=0) <= dtypes.highest(dtype)
        )
    while isinstance(expr, Call) and (
        isinstance(expr.attrs, Reshape | Transpose) or expr.attrs in (Cast("int16"), Cast("int32"))
    ):
        expr = expr.args[0]
    return expr.tensor_type.dtype == dtype


def _moved(operand: IntegerOperand, move: Call) -> IntegerOperand | None:
    zero, rank = operand.zero_point, operand.values.tensor_type.rank
    if zero.tensor_type.rank:
        if not isinstance(move.attrs, Transpose):
            return None
        zero = move.attrs(with_rank(zero, rank))
    return IntegerOperand(move.attrs(operand.values), zero, operand.bounded)
