"""Hybrid layers, which take and give floats and have quantized weights. TFLite's converter calls it dynamic range."""

from baton.base.errors import UnsupportedError
from baton.frontends.tflite.registry import EncodedTensor, Node
from baton.frontends.tflite.scaling import real
from baton.ir import Expr
from baton.ops.qnn.simulation import Coarsen
from baton.ops.unary import Reinterpret


def real_weight(weight: EncodedTensor) -> Expr:
    """The bytes are signed, whatever the file says: old converters label them uint8."""
    if weight.is_quantized and weight.channels.zero_points.any():
        raise UnsupportedError("it computes on floats with a weight whose zero point is not 0")
    if weight.is_quantized and weight.dtype == "uint8":
        weight = EncodedTensor("int8", weight.quantization, Reinterpret("int8")(weight.expr))
    return real(weight)


def coarsened(node: Node, rows: Expr, weight: EncodedTensor, axis: int = 1) -> Expr:
    """Before a quantized weight, TFLite rounds floats to 8 bits, with a range for each row."""
    return Coarsen((axis,), node.options["asymmetric_quantize_inputs"])(rows) if weight.is_quantized else rows
