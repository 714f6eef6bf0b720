"""Multiplying integers by a fraction that is itself held as integers: `multiplier / 2**31 * 2**shift`."""

from typing import Any

from baton.base import dims, dtypes
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops.base import Operator, as_tuple, axes_of, common_dtype, inverse, require_shape
from baton.ops.binary import LeftShift, RightShift
from baton.ops.shape import reshape, transpose

_FRACTION_BITS = 31


def _scaled(data: Expr, multiplier: Expr, left: Expr, right: Expr) -> Expr:
    """Rounds to the nearest integer, and ties upwards."""
    product = LeftShift()(data.astype("int64"), left) * multiplier
    halves = RightShift()(product, right + (_FRACTION_BITS - 1))  # Adding the half before any shift could overflow.
    return RightShift()(halves + 1, const(1, "int64")).astype(data.tensor_type.dtype)


@operator("fixed_point_multiply", Fusion.ELEMWISE)
class FixedPointMultiply(Operator):
    """`data * multiplier / 2**31 * 2**shift`, to the nearest integer."""

    multiplier: int
    shift: int

    def infer(self, data: TensorType) -> TensorType:
        common_dtype(data, accepted=dtypes.INTEGERS)
        return data

    def expand(self, data: Expr) -> Expr:
        numbers = self.multiplier, max(self.shift, 0), max(-self.shift, 0)
        return _scaled(data, *(const(number, "int64") for number in numbers))


@operator("fixed_point_multiply_per_axis", Fusion.BROADCAST)
class FixedPointMultiplyPerAxis(Operator):
    """With a multiplier and shifts for each position on `axes`. A shift that is not required is not read."""

    is_lshift_required: bool = False
    is_rshift_required: bool = False
    axes: tuple[int, ...] = ()

    def normalize(self) -> dict[str, Any]:
        return {"axes": as_tuple(self.axes) or ()}

    def infer(self, data: TensorType, multiplier: TensorType, lshift: TensorType, rshift: TensorType) -> TensorType:
        shape = [data.shape[axis] for axis in axes_of(self.axes, data.rank)]
        for name, type_ in (("multiplier", multiplier), ("lshift", lshift), ("rshift", rshift)):
            if type_.dtype not in dtypes.INTEGERS:
                raise OpError(f"{name} holds {type_.dtype} values, and must hold integers")
            if type_.size != 1:
                require_shape(name, type_, shape)
        return TensorType(data.shape, common_dtype(data, accepted=dtypes.INTEGERS))

    def expand(self, data: Expr, multiplier: Expr, lshift: Expr, rshift: Expr) -> Expr:
        shape, zero = data.tensor_type.shape, const(0, "int64")
        axes = axes_of(self.axes, len(shape))

        def spread(values: Expr) -> Expr:
            if dims.product(values.tensor_type.shape) == 1:
                return reshape(values.astype("int64"), ())
            ordered = transpose(values.astype("int64"), inverse(axes))
            return reshape(ordered, [size if axis in axes else 1 for axis, size in enumerate(shape)])

        left = spread(lshift) if self.is_lshift_required else zero
        return _scaled(data, spread(multiplier), left, spread(rshift) if self.is_rshift_required else zero)
