"""Changes of type."""

from functools import reduce

import numpy as np

from baton.base import dtypes
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.scaling import quantized, real, rescaled
from baton.ir import Expr, const
from baton.ops.activation import Clip
from baton.ops.base import as_type
from baton.ops.binary import BitwiseOr, LeftShift, RightShift, Where
from baton.ops.indexing import Take
from baton.ops.slicing import stack
from baton.ops.unary import Reinterpret, Round


@converts("QUANTIZE")
def quantize(node: Node, x: EncodedTensor) -> Expr:
    if x.dtype in dtypes.FLOATS:
        return quantized(x.expr, node.result)
    return rescaled(x.expr.astype("int32") - x.zero, x.step / node.result.step, node.result)


@converts("DEQUANTIZE")
def dequantize(node: Node, x: EncodedTensor) -> Expr:
    return real(x)


@converts("FAKE_QUANT")
def fake_quantize(node: Node, x: EncodedTensor) -> Expr:
    """The range is moved so that zero is one of its values. Single precision decides which way, if it is symmetric."""
    if node.options["narrow_range"]:
        raise UnsupportedError("it has narrow_range, which is for weights and is not run by LiteRT either")
    low, high, bits = np.float32(node.options["min"]), np.float32(node.options["max"]), node.options["num_bits"]
    if not low < high or not 0 < bits < 32:
        raise FormatError(f"it has {bits} bits for the range from {low} to {high}")
    steps = np.float32(2**bits - 1)
    scale = (high - low) / steps
    zero = np.float32(np.floor(float(np.clip(-low / scale, 0, steps)) + 0.5))
    start, stop = float(-zero * scale), float((steps - zero) * scale)
    return Round()((Clip(start, stop)(x.plain) - start) * float(1 / scale)) * float(scale) + start


@converts("CAST")
def cast(node: Node, x: EncodedTensor) -> Expr:
    """A float that an integer type cannot hold becomes the nearest that it can, and NaN the highest."""
    dtype = dtypes.name_of(node.result.dtype)
    if x.dtype not in dtypes.FLOATS or dtype not in dtypes.INTEGERS:
        return x.expr.astype(dtype)
    value, (low, high) = as_type(x.expr, dtypes.accumulator(x.dtype)), node.result.limits
    fits = value < float(high + 1)  # A power of two, which a float holds exactly.
    floor = const(float(low), value.tensor_type.dtype)
    inside = Where()(fits, Where()(value > floor, value, floor), floor)
    return Where()(fits, inside.astype(dtype), const(high, dtype))


@converts("BITCAST")
def bitcast(node: Node, x: EncodedTensor) -> Expr:
    """The last axis of the narrower type holds the parts of one wider element, the lowest first."""
    old, new = (8 * dtypes.itemsize(dtype) for dtype in (x.dtype, node.result.dtype))
    if old == new:
        return Reinterpret(node.result.dtype)(x.expr)
    wide, bits = f"uint{max(old, new)}", Reinterpret(f"uint{old}")(x.expr)
    shifts = [const(place, wide) for place in range(0, max(old, new), min(old, new))]
    if old > new:
        regrouped = stack([RightShift()(bits, shift).astype(f"uint{new}") for shift in shifts], -1)
    elif x.shape[-1:] == (len(shifts),):
        parts = (Take(-1)(bits, const(number, "int32")).astype(wide) for number in range(len(shifts)))
        regrouped = reduce(BitwiseOr(), map(LeftShift(), parts, shifts))
    else:
        raise FormatError(f"its input has the shape {list(x.shape)}, and the last axis must be {len(shifts)} long")
    return Reinterpret(node.result.dtype)(regrouped)
