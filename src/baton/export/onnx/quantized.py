"""Exporting quantized graphs as QDQ: float operators between QuantizeLinear and DequantizeLinear nodes."""

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import BYTES
from baton.export.onnx.layers import convolution
from baton.export.onnx.writer import Writer, exports
from baton.ir import Call, Constant, Expr, const
from baton.ops.activation import Clip
from baton.ops.base import axis_of
from baton.ops.binary import Where
from baton.ops.convolution import BiasAdd, Convolution
from baton.ops.integer import LookUp
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.ops.qnn.parameters import converted, is_zero, known
from baton.ops.qnn.rounding import RoundToInteger
from baton.ops.shape import BroadcastTo, reshape
from baton.ops.unary import Floor, IsNan, Round, RoundEven

_LINEAR = (*BYTES, "int16")


def _holds(dtype: str, zero_point: Expr) -> bool:
    """ONNX's zero point has the type of the quantized values."""
    if (value := known(zero_point)) is None:
        return zero_point.tensor_type.dtype == dtype
    return bool(((dtypes.lowest(dtype) <= value) & (value <= dtypes.highest(dtype))).all())


def _linear(writer: Writer, op_type: str, call: Call, data: Expr, zero_point: Expr, dtype: str) -> str:
    """The scale and the zero point are both numbers, or both vectors."""
    parameters = converted(call.args[1], "float32"), converted(zero_point, dtype)
    writer.has_int16 |= dtype == "int16"
    if all(each.tensor_type.size == 1 for each in parameters):
        return writer.add(op_type, data, *(reshape(each, ()) for each in parameters))
    axis = axis_of(call.attrs.axis, data.tensor_type.rank)
    return writer.add(op_type, data, *(_vector(each, data, axis) for each in parameters), axis=axis)


def _vector(parameter: Expr, data: Expr, axis: int) -> Expr:
    length = data.tensor_type.shape[axis]
    if isinstance(parameter, Constant) and isinstance(length, int):
        return Constant(np.broadcast_to(parameter.value.ravel(), length).copy())
    return BroadcastTo((length,))(reshape(parameter, [parameter.tensor_type.size]))


@exports(Quantize)
def quantize(writer: Writer, call: Call) -> str | None:
    (x, _, zero_point), dtype = call.args, call.attrs.out_dtype
    if call.attrs.rounding != "TOEVEN" or x.tensor_type.dtype != "float32":
        return None
    if dtype not in _LINEAR or not _holds(dtype, zero_point):
        return None
    return _linear(writer, "QuantizeLinear", call, x, zero_point, dtype)


@exports(Dequantize)
def dequantize(writer: Writer, call: Call) -> str | None:
    """Signed weights become unsigned. Without VNNI, engines multiply uint8 by int8 in 16 bits, which saturate."""
    (x, _, zero_point), dtype = call.args, call.args[0].tensor_type.dtype
    fits = _holds(dtype, zero_point) if dtype in _LINEAR else dtype == "int32" and is_zero(zero_point)
    if not fits or call.attrs.out_dtype != "float32":
        return None
    if (
        dtype == "int8"
        and not writer.is_signed
        and (weight := writer.known(x)) is not None
        and (offset := known(zero_point)) is not None
    ):
        x, zero_point = (Constant(np.asarray(each.astype(np.int16) + 128, np.uint8)) for each in (weight, offset))
    return _linear(writer, "DequantizeLinear", call, x, zero_point, x.tensor_type.dtype)


@exports(RoundToInteger)
def round_to_integer(writer: Writer, call: Call) -> Expr:
    (steps, zero_point), attrs = call.args, call.attrs
    if attrs.rounding == "UPWARD":
        whole: Expr = Floor()(steps) + (steps - Floor()(steps) >= 0.5).astype(steps.tensor_type.dtype)
    else:
        whole = (RoundEven if attrs.rounding == "TOEVEN" else Round)()(steps)
    low, high = dtypes.lowest(attrs.out_dtype), dtypes.highest(attrs.out_dtype)
    moved = Clip(low, high)(whole.astype("float64") + zero_point.astype("float64"))
    return Where()(IsNan()(steps), const(low, "float64"), moved).astype(attrs.out_dtype)


@exports(LookUp)
def look_up(writer: Writer, call: Call) -> str:
    keys, table = call.args
    return writer.add("Gather", table, keys.astype("int32") - call.attrs.low)


@exports(BiasAdd)
def bias_add(writer: Writer, call: Call) -> str | None:
    """An engine makes an integer convolution only of a Conv that has its bias inside, in steps of its sums."""
    match call.args:
        case [
            Call(
                Convolution() as conv,
                [Call(Dequantize(), [_, Constant(step), _]), Call(Dequantize() as weight, [_, Constant(scales), _])],
            ) as sums,
            Constant(bias),
        ] if step.size == 1 and axis_of(call.attrs.axis, sums.tensor_type.rank) == conv.result_layout.find("C"):
            if scales.size != 1 and axis_of(weight.axis, conv.rank + 2) != conv.kernel_layout.find("O"):
                return None
            units = step.astype(np.float32).reshape(()) * scales.astype(np.float32)
            if scales.size not in (1, bias.size) or not (np.abs(bias) < units.astype(np.float64) * 2**31 - units).all():
                return None
            whole = const(np.rint(bias.astype(np.float64) / units), "int32")
            return convolution(writer, sums, Dequantize(bias.dtype.name, 0)(whole, Constant(units), const(0)))
    return None
