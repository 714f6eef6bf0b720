"""Hybrid layers, which take and give floats and have quantized weights. TFLite's converter calls it dynamic range."""

from baton.base.errors import UnsupportedError
from baton.frontends.tflite.registry import EncodedTensor
from baton.frontends.tflite.scaling import real
from baton.ir import Expr, const
from baton.ops.activation import Clip
from baton.ops.binary import Maximum, Minimum, Where
from baton.ops.reduction import Max, Min
from baton.ops.unary import Reinterpret, Round


def real_weight(weight: EncodedTensor) -> Expr:
    """The bytes are signed, whatever the file says: old converters label them uint8."""
    if weight.is_quantized and weight.channels.zero_points.any():
        raise UnsupportedError("it computes on floats with a weight whose zero point is not 0")
    if weight.is_quantized and weight.dtype == "uint8":
        weight = EncodedTensor("int8", weight.quantization, Reinterpret("int8")(weight.expr))
    return real(weight)


def coarsened(x: Expr, axes: tuple[int, ...], *, asymmetric: bool) -> Expr:
    """Before a quantized weight, TFLite rounds floats to 8 bits, with a range for each image or row."""
    zero = const(0, "float32")
    low, high = Minimum()(Min(axes, True)(x), zero), Maximum()(Max(axes, True)(x), zero)
    if not asymmetric:
        reach = _or_one(Maximum()(high, -low))
        return Clip(-127, 127)(Round()(x * (127 / reach))) * (reach / 127)
    # In double precision, as there: the zero point of a range such as [-1, 1] is at a tie.
    step = _or_one((high - low).astype("float64") / 255)
    below, above = -low.astype("float64") / step, high.astype("float64") / step
    offset = Round()(Where()(below + 1 < above, below - 128, 127 - above)).astype("float32")
    scale = step.astype("float32")
    return (Clip(-128, 127)(Round()(x * (1 / scale)) + offset) - offset) * scale


def _or_one(size: Expr) -> Expr:
    return Where()(size > 0, size, const(1, size.tensor_type.dtype))
