"""Getting results into a tensor's encoding. Activations stay in integers: floats only fill tables, while importing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.tflite import fractions
from baton.frontends.tflite.registry import EncodedTensor, Encoding, Node
from baton.ir import Constant, Expr, const
from baton.ops.activation import Clip, Relu
from baton.ops.binary import Maximum, Minimum
from baton.ops.indexing import Take
from baton.ops.qnn.conversion import Dequantize, Quantize, Requantize, saturate
from baton.ops.qnn.rounding import fixed_point
from baton.ops.unary import Tanh

INT32 = Encoding("int32", None)
_RANGES = {1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}  # By the number of an activation function.
TANH = 4


def parameters(encoding: Encoding) -> tuple[Expr, Expr]:
    """The scale and the zero point, each as one number if it can be."""
    scales, zero_points = encoding.channels.scales, encoding.channels.zero_points
    shared = len(set(zero_points.tolist())) == 1
    return Constant(scales.squeeze()), Constant(zero_points[0] if shared else zero_points.copy())


def real(x: EncodedTensor) -> Expr:
    """`x` in float32, if it is quantized or in half precision."""
    if x.is_quantized:
        return Dequantize(axis=x.channels.axis)(x.expr, *parameters(x))
    return x.expr.astype("float32") if x.dtype in ("float16", "bfloat16") else x.expr


def quantized(x: Expr, result: Encoding) -> Expr:
    return Quantize(result.dtype, result.channels.axis)(x, *parameters(result))


def _finite(ratio: Any) -> Array:
    if not np.isfinite(ratio).all():
        raise FormatError("the ratio of its scales is not finite")
    return np.asarray(ratio, np.float64).squeeze()


def rescaled(steps: Expr, ratio: Any, result: Encoding = INT32, rounding: str = "TFLITE") -> Expr:
    """`steps * ratio`, plus the result's zero point. A vector of ratios runs along the last axis."""
    source = Constant(_finite(ratio)), const(0, "int32")
    requantize = Requantize(rounding=rounding, compute_dtype="int64", out_dtype=result.dtype)
    return requantize(steps, *source, const(1, "float32"), const(result.zero, "int32"))


def rescaled_coarsely(total: Expr, ratio: Any, result: Encoding) -> Expr:
    """For a sum of 64 bits, TFLite keeps 16 bits of the multiplier, and rounds once and upwards."""
    multiplier, shift = (part.astype(np.int64).squeeze() for part in fixed_point(_finite(ratio)))
    if (shift > 14).any():
        raise FormatError("its result's scale is too small for those of its inputs")
    short = np.minimum(multiplier + (1 << 15) >> 16, (1 << 15) - 1)
    scaled = total * const(short, "int64") + const(1 << 14 - shift, "int64")
    return stored(fractions.right(scaled, const(15 - shift, "int64")), result)


def rescaled_finely(total: Expr, ratio: Any, result: Encoding) -> Expr:
    """As a product in double precision would be, rounded once. The ratio is taken in two parts, with 66 bits in all."""
    ratio = np.minimum(_finite(ratio), 2.0**16)
    reach = const(np.ceil(2**16 / np.maximum(ratio, 2.0**-25)), "int64")  # It saturates before anything overflows.
    rest, whole = np.modf(np.ldexp(ratio, 45))
    total = Minimum()(Maximum()(total, -reach), reach)
    product = total * const(whole, "int64") + fractions.right(total * const(np.ldexp(rest, 21), "int64"), 21)
    return stored(fractions.halved(product, 45), result)


def stored(steps: Expr, result: Encoding) -> Expr:
    """A whole number of the result's steps, as the result holds it."""
    return saturate(steps + result.zero, result.dtype)


def bounded(x: Expr, result: Encoding, low: float, high: float) -> Expr:
    """`x`, which is in the result's encoding, kept between two real numbers."""
    if not result.is_quantized:
        return Relu()(x) if (low, high) == (0, math.inf) else Clip(low, high)(x)
    steps = np.array([low, high], np.float32) / result.scale
    nearest = np.trunc(steps + np.copysign(0.5, steps, dtype=np.float64))
    bounds = tuple(map(int, np.clip(nearest + result.zero, *result.limits)))
    return x if bounds == result.limits else Clip(*bounds)(x)


def activated(node: Node, x: Expr) -> Expr:
    """With the activation function that is fused into the operator."""
    if not (function := node.options["fused_activation_function"]):
        return x
    if function == TANH and node.result.dtype in dtypes.FLOATS:
        return Tanh()(x)
    if function not in _RANGES:
        raise UnsupportedError(f"it has the fused activation function number {function}")
    return bounded(x, node.result, *_RANGES[function])


def looked_up(node: Node, x: EncodedTensor, function: Callable[[EncodedTensor], Expr]) -> Expr:
    """An elementwise function of bytes, as a table of its 256 values."""
    x.require_bytes()
    low, high = x.limits
    table = function(x.holding(Constant(np.arange(low, high + 1).astype(x.dtype))))
    return Take(axis=0)(node.folded(table), x.expr.astype("int32") - low)


def elementwise(node: Node, x: EncodedTensor, function: Callable[[EncodedTensor], Expr]) -> Expr:
    """By a table, where there are few enough values for one."""
    return function(x) if x.dtype == "int16" else looked_up(node, x, function)
