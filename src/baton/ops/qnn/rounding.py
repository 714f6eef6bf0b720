"""The two elementwise operators that every quantized result ends in: one from floats, and one in integers alone."""

from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dims import broadcast_shapes
from baton.base.dtypes import Array
from baton.ir import Constant, Expr, Fusion, TensorType, const, loops, operator
from baton.ops.activation import Clip
from baton.ops.base import common_dtype, require_choice
from baton.ops.binary import BitwiseAnd, RightShift, Where
from baton.ops.elementwise import Elementwise
from baton.ops.qnn.parameters import require_dtype
from baton.ops.unary import Abs, Reinterpret

# Where a tie goes: up, away from zero, to the even neighbour.
TIE_RULES = ("UPWARD", "TONEAREST", "TOEVEN")
ROUNDINGS = (*TIE_RULES, "TFLITE")

_SMALLEST_RATIO, _LARGEST_RATIO = 2.0**-32, 2.0**30 - 1  # Beyond them, every int32 vanishes or all but a few saturate.


def fixed_point(ratio: Array | float) -> tuple[Array, Array]:
    """The int32 `multiplier` and `shift` for which `multiplier / 2**31 * 2**shift` is nearest to `ratio`."""
    size = np.abs(np.asarray(ratio, np.float64))
    fraction, shift = np.frexp(np.clip(size, _SMALLEST_RATIO, _LARGEST_RATIO))
    multiplier = np.floor(fraction * 2**31 + 0.5)
    carries = multiplier == 2**31
    multiplier = np.where(carries, 2**30, multiplier) * np.sign(ratio) * (size >= _SMALLEST_RATIO)
    return np.asarray(multiplier, np.int32), np.asarray(shift + carries, np.int32)


def _fixed_point_when_run(ratio: Expr) -> tuple[Expr, Expr]:
    """`fixed_point` from the bits of a float64. Rounding its fraction to 30 bits carries into its exponent."""
    size = Abs()(ratio)
    bits = Reinterpret("int64")(Clip(_SMALLEST_RATIO, _LARGEST_RATIO)(size))
    bits = RightShift()(bits + 2**21, const(22, "int64"))
    multiplier = (BitwiseAnd()(bits, const(2**30 - 1, "int64")) + 2**30).astype("int32")
    signed = Where()(ratio < 0, -multiplier, multiplier)
    shift = RightShift()(bits, const(30, "int64")) - 1022
    return Where()(size >= _SMALLEST_RATIO, signed, const(0, "int32")), shift.astype("int32")


def rescale(data: Expr, ratio: Expr, zero_point: Expr, rounding: str, dtype: str) -> Expr:
    """`data * ratio + zero_point` as `dtype`, with no floats but the float64 `ratio`. The three broadcast."""
    if not isinstance(ratio, Constant):
        return Rescale(dtype, rounding)(data, *_fixed_point_when_run(ratio), zero_point)
    multiplier, shift = fixed_point(ratio.value)
    return Rescale(dtype, rounding, bool((shift < 0).all()))(data, Constant(multiplier), Constant(shift), zero_point)


def _saturated(value: loops.Expr, dtype: str) -> loops.Expr:
    if value.dtype == dtype:
        return value
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    value = loops.select(value > low, value, low)  # A NaN ends here.
    return loops.select(value < high, value, high).astype(dtype)


def _shifted(value: loops.Expr, count: loops.Expr, rounding: str) -> loops.Expr:
    """`value / 2**count`, rounded. `count` is at least 1."""
    if rounding == "TONEAREST":
        value = value + (value >> (8 * dtypes.itemsize(value.dtype) - 1))
    elif rounding == "TOEVEN":
        value = value + ((value >> count) & 1) - 1
    return ((value >> (count - 1)) + 1) >> 1


def _divided(value: Array, count: Array, rounding: str) -> Array:
    """The reference for `_shifted`."""
    quotient, remainder = np.divmod(value, 1 << count)
    tie_goes_up = {"UPWARD": True, "TONEAREST": value > 0, "TOEVEN": quotient % 2 == 1}[rounding]
    return np.asarray(quotient + ((2 * remainder > 1 << count) | ((2 * remainder == 1 << count) & tie_goes_up)))


@operator("baton.rescale", Fusion.BROADCAST)
class Rescale(Elementwise):
    """`data * multiplier / 2**31 * 2**shift`, rounded, plus `zero_point`, saturated. `shift` is from -31 to 30.

    "TFLITE" rounds twice, as gemmlowp does: the product upward, and then what the right shift leaves away from zero.
    With `shrinks`, every shift is negative, and one widening multiplication is all that takes more than 32 bits.
    """

    out_dtype: str
    rounding: str = "UPWARD"
    shrinks: bool = False

    def infer(self, data: TensorType, multiplier: TensorType, shift: TensorType, zero_point: TensorType) -> TensorType:
        require_choice("rounding", self.rounding, ROUNDINGS)
        require_dtype("out_dtype", self.out_dtype)
        common_dtype(data, multiplier, shift, zero_point, accepted=("int32",))
        return TensorType(broadcast_shapes(data.shape, multiplier.shape, shift.shape, zero_point.shape), self.out_dtype)

    def scalar(self, x: loops.Expr, multiplier: loops.Expr, shift: loops.Expr, zero_point: loops.Expr) -> loops.Expr:
        product = x.astype("int64") * multiplier.astype("int64")
        if self.shrinks and self.rounding != "TOEVEN":
            scaled = self._narrow(product, -shift)
        else:
            scaled = self._wide(product, shift.astype("int64"))
        return _saturated(scaled + zero_point.astype(scaled.dtype), self.out_dtype)

    def _narrow(self, product: loops.Expr, count: loops.Expr) -> loops.Expr:
        if self.rounding == "TFLITE":
            return _shifted(((product + 2**30) >> 31).astype("int32"), count, "TONEAREST")
        if self.rounding == "TONEAREST":
            product = product + (product >> 63)
        return _shifted((product >> 31).astype("int32"), count, "UPWARD")

    def _wide(self, product: loops.Expr, shift: loops.Expr) -> loops.Expr:
        if self.rounding != "TFLITE":
            return _shifted(product, 31 - shift, self.rounding)
        high = _shifted(product, 31 - loops.maximum(shift, 0), "UPWARD")
        return loops.select(shift < 0, _shifted(high, loops.maximum(-shift, 1), "TONEAREST"), high)

    def array(self, *inputs: Array) -> Any:
        x, multiplier, shift, zero_point = (array.astype(np.int64) for array in inputs)
        if self.rounding == "TFLITE":
            high = _divided(x * multiplier, 31 - np.maximum(shift, 0), "UPWARD")
            scaled = _divided(high, np.maximum(-shift, 0), "TONEAREST")
        else:
            scaled = _divided(x * multiplier, 31 - shift, self.rounding)
        return np.clip(scaled + zero_point, dtypes.lowest(self.out_dtype), dtypes.highest(self.out_dtype))


@operator("baton.round_to_integer", Fusion.BROADCAST)
class RoundToInteger(Elementwise):
    """The float `steps`, rounded, plus `zero_point`, saturated. A NaN gives the lowest value."""

    out_dtype: str
    rounding: str = "TONEAREST"

    def infer(self, steps: TensorType, zero_point: TensorType) -> TensorType:
        require_choice("rounding", self.rounding, TIE_RULES)
        require_dtype("out_dtype", self.out_dtype)
        require_dtype("steps", steps.dtype, ("float32", "float64"))
        require_dtype("zero_point", zero_point.dtype, ("int32",))
        return TensorType(broadcast_shapes(steps.shape, zero_point.shape), self.out_dtype)

    def scalar(self, steps: loops.Expr, zero_point: loops.Expr) -> loops.Expr:
        if self.rounding == "UPWARD":
            below = loops.apply("floor", steps)
            whole = loops.select(steps - below >= 0.5, below + 1, below)
        else:
            whole = loops.apply("round" if self.rounding == "TONEAREST" else "round_even", steps)
        if self.out_dtype == "int32":  # Its bounds are not float32 values.
            whole = whole.astype("float64")
        return _saturated(whole + zero_point.astype(whole.dtype), self.out_dtype)

    def array(self, steps: Array, zero_point: Array) -> Any:
        below = np.floor(steps)
        tie_goes_up = {"UPWARD": True, "TONEAREST": steps > 0, "TOEVEN": below % 2 == 1}[self.rounding]
        whole = below + ((steps > below + 0.5) | ((steps == below + 0.5) & tie_goes_up))
        return np.fmin(np.fmax(whole + zero_point, dtypes.lowest(self.out_dtype)), dtypes.highest(self.out_dtype))
