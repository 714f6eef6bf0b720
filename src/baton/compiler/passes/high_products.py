"""Requantizing in 32 bits, on cores that give the high word of a product in one instruction."""

from functools import reduce
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import broadcast_shapes
from baton.base.dtypes import Array
from baton.compiler.kernels.product import Product
from baton.compiler.kernels.product.microkernels.cortex_m import CORTEX_M
from baton.ir import Call, Constant, Expr, Fusion, TensorType, Tuple, const, loops, operator, rule
from baton.ir.loops import dsp
from baton.ops.base import common_dtype
from baton.ops.binary import Add, Multiply, Subtract
from baton.ops.elementwise import Elementwise
from baton.ops.qnn.rounding import Rescale
from baton.ops.unary import Cast

_SMALLEST_MULTIPLIER = 2**30
_LARGEST_ZERO_POINT = 2**16
_ROOMY = 2**29  # Twice this, with twice a zero point, fits.


@operator("baton.shrink", Fusion.BROADCAST)
class Shrink(Elementwise):
    """`baton.rescale` for multipliers of 2**30 or more, and int8 shifts from -32 to -1.

    The product's high word is rounded if `rounds_twice`. Ties of the shift go away from zero if `is_symmetric`, and
    otherwise up. With `doubles` the shift is of twice the high word, which fits. Without `shifts` there is none.
    """

    out_dtype: str
    rounds_twice: bool = False
    is_symmetric: bool = False
    shifts: bool = True
    doubles: bool = False

    def infer(self, data: TensorType, multiplier: TensorType, shift: TensorType, zero_point: TensorType) -> TensorType:
        common_dtype(data, multiplier, zero_point, accepted=("int32",))
        common_dtype(shift, accepted=("int8",))
        return TensorType(broadcast_shapes(data.shape, multiplier.shape, shift.shape, zero_point.shape), self.out_dtype)

    def scalar(self, x: loops.Expr, multiplier: loops.Expr, shift: loops.Expr, zero_point: loops.Expr) -> loops.Expr:
        value = dsp.high_product(x, multiplier, rounded=self.rounds_twice)
        if self.doubles:
            value = value + value
        if self.is_symmetric:
            value = value + (value >> 31)
        if self.shifts:
            value = dsp.rounded_shift(value, shift.astype("int32"), zero_point)
        return dsp.saturate(value, self.out_dtype)

    def array(self, *inputs: Array) -> Any:
        x, multiplier, shift, zero_point = (array.astype(np.int64) for array in inputs)
        value = (x * multiplier + 2**30 * self.rounds_twice) // 2**31 * (1 + self.doubles)
        value = value - (value < 0) * self.is_symmetric
        if self.shifts:
            value = (value + 2 ** (-shift - 1)) // 2**-shift + zero_point
        return np.clip(value, dtypes.lowest(self.out_dtype), dtypes.highest(self.out_dtype))


def _ties_saturate(multiplier: Array, dtype: str) -> bool:
    """Twice a tie is an odd multiple of the multiplier's odd part, which is usually far out of range."""
    odd_parts = multiplier // (multiplier & -multiplier)
    return bool((odd_parts > 2 ** (8 * dtypes.itemsize(dtype) + 1)).all())


def _magnitude(x: Expr, depth: int = 6) -> Array:
    """A bound on the size of each element, in a shape that broadcasts."""
    limit = np.float64(max(-dtypes.lowest(x.tensor_type.dtype), dtypes.highest(x.tensor_type.dtype)))
    if isinstance(x, Constant):
        return np.abs(x.value.astype(np.float64))
    bound: Any = limit
    match x:
        case Call(attrs=Add() | Subtract() | Multiply() | Cast() as attrs, args=args) if depth:
            if all(arg.tensor_type.dtype in dtypes.INTEGERS for arg in args):
                combine = np.multiply if isinstance(attrs, Multiply) else np.add
                bound = reduce(combine, (_magnitude(arg, depth - 1) for arg in args))
        case Call(attrs=Product() as attrs, args=[data, _, Tuple(fields=[weight])]):
            has_bytes = attrs.microkernel in CORTEX_M or weight.tensor_type.dtype == "int8"
            if has_bytes and data.tensor_type.dtype == "int8":
                terms = dims.product(attrs.kernel_size) * data.tensor_type.shape[-1] // attrs.groups
                bound = 128.0**2 * dims.evaluate(terms, {})
        case Call(attrs=Shrink(out_dtype="int32") as attrs, args=[data, _, Constant() as shift, zero_point]) if depth:
            bound = np.ldexp(_magnitude(data, depth - 1), shift.value + attrs.doubles) + _magnitude(zero_point) + 1
    return np.asarray(np.minimum(bound, limit))


@rule(Rescale)
def shrink(call: Call) -> Expr | None:
    """rescale(x, multiplier, shift, zero_point) -> shrink(x, multiplier, shift, zero_point)"""
    (data, *parameters), dtype, rounding = call.args, call.attrs.out_dtype, call.attrs.rounding
    values = [each.value.astype(np.int64) for each in parameters if isinstance(each, Constant)]
    if len(values) < len(parameters) or dtype not in ("int32", *dsp.SATURATED):
        return None
    (multiplier, shift), zero_point = np.broadcast_arrays(*values[:2]), values[2]
    vanishes = multiplier == 0
    if rounding in ("TONEAREST", "TOEVEN"):
        is_in_range = ((dtypes.lowest(dtype) <= zero_point) & (zero_point <= dtypes.highest(dtype))).all()
        if not is_in_range or not _ties_saturate(multiplier[~vanishes], dtype):
            return None
    multiplier, shift = np.where(vanishes, _SMALLEST_MULTIPLIER, multiplier), np.where(vanishes, -32, shift)
    if (multiplier < _SMALLEST_MULTIPLIER).any() or (np.abs(zero_point) > _LARGEST_ZERO_POINT).any():
        return None
    if not shift.any() and not zero_point.any():
        return Shrink(dtype, True, shifts=False)(data, const(multiplier, "int32"), const(0, "int8"), parameters[2])
    twice = rounding == "TFLITE"
    attrs = Shrink(dtype, twice, twice and bool((zero_point > dtypes.lowest(dtype)).any()))
    if (shift > (-2 if zero_point.any() else -1)).any():  # The data has to leave room.
        left = np.maximum(shift + (not twice), 0)
        factor = np.where(vanishes, 0, 1 << left)
        if (_magnitude(data) * factor > _ROOMY).any():
            return None
        data = data if (factor == 1).all() else data * const(factor, "int32")
        attrs, shift = attrs.replace(doubles=twice and bool((shift >= 0).any())), shift - left
        shift = np.maximum(shift - attrs.doubles, -32)
    return attrs(data, const(multiplier, "int32"), const(shift, "int8"), parameters[2])
