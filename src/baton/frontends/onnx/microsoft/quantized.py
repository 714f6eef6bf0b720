"""Converters for the operators that onnxruntime's quantizer writes.

Most are a standard operator between a dequantization and a quantization, which the compiler runs in integers.
"""

from dataclasses import replace
from typing import Any

from baton.base.errors import OpError
from baton.frontends.onnx import quantization as standard
from baton.frontends.onnx.microsoft.attention import attend_packed
from baton.frontends.onnx.microsoft.common import DOMAIN, biased, refuse, standard_operator
from baton.frontends.onnx.microsoft.normalization import embed_layer_normalization
from baton.frontends.onnx.recurrent import recurrent
from baton.frontends.onnx.reductions import softmax, softmax_over_trailing_axes
from baton.frontends.onnx.registry import Node, attributes_of, converts
from baton.frontends.onnx.windows import pool
from baton.ir import Expr, const
from baton.ops.base import as_type, require_rank
from baton.ops.binary import Where
from baton.ops.shape import reshape, swap_last_axes, transpose
from baton.ops.slicing import concatenate


@converts("QuantizeLinear", domain=DOMAIN)
def quantize(node: Node, x: Expr, scale: Expr, zero_point: Expr | None = None, *, axis: int = 1) -> Expr:
    return standard.quantize_linear(node, x, scale, zero_point, axis=axis)


@converts("DequantizeLinear", domain=DOMAIN)
def dequantize(node: Node, x: Expr, scale: Expr, zero_point: Expr | None = None, *, axis: int = 1) -> Expr:
    return standard.dequantize_linear(node, x, scale, zero_point, axis=axis)


def _quantized_like(node: Node, y: Expr, scale: Expr, zero_point: Expr | None, x: Expr) -> Expr:
    return quantize(node, y, scale, zero_point or const(0, x.tensor_type.dtype))


@converts("QLinearAdd", "QLinearMul", domain=DOMAIN)
def qlinear_binary(
    node: Node,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr | None,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None,
    scale: Expr,
    zero_point: Expr | None = None,
) -> Expr:
    left, right = dequantize(node, a, a_scale, a_zero), dequantize(node, b, b_scale, b_zero)
    return _quantized_like(node, left + right if node.op_type == "QLinearAdd" else left * right, scale, zero_point, a)


@converts("QLinearSigmoid", "QLinearLeakyRelu", domain=DOMAIN)
def qlinear_activation(
    node: Node,
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    alpha: float = 0.01,
) -> Expr:
    name = node.op_type.removeprefix("QLinear")
    y = standard_operator(
        node, name, dequantize(node, x, x_scale, x_zero), **{"alpha": alpha} if "Relu" in name else {}
    )
    return _quantized_like(node, y, scale, zero_point, x)


@converts("QLinearSoftmax", domain=DOMAIN)
def qlinear_softmax(
    node: Node,
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero_point: Expr,
    *,
    opset: int,
    axis: int = -1,
) -> Expr:
    convert = softmax if opset >= 13 else softmax_over_trailing_axes
    return quantize(
        node,
        convert(replace(node, op_type="Softmax"), dequantize(node, x, x_scale, x_zero), axis=axis),
        scale,
        zero_point,
    )


@converts("QLinearAveragePool", "QLinearGlobalAveragePool", domain=DOMAIN, attributes=attributes_of(pool))
def qlinear_pool(
    node: Node,
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Expr:
    name, rank, real = node.op_type.removeprefix("QLinear"), x.tensor_type.rank, dequantize(node, x, x_scale, x_zero)
    real = transpose(real, (0, rank - 1, *range(1, rank - 1))) if channels_last else real
    y = standard_operator(node, name, real, **{} if "Global" in name else window)
    return _quantized_like(node, transpose(y, (0, *range(2, rank), 1)) if channels_last else y, scale, zero_point, x)


@converts("QLinearConcat", domain=DOMAIN)
def qlinear_concat(node: Node, scale: Expr, zero_point: Expr, *inputs: Expr, axis: int) -> Expr:
    if not inputs or len(inputs) % 3:
        raise OpError("each tensor must come with a scale and a zero point")
    parts = (dequantize(node, *inputs[first : first + 3]) for first in range(0, len(inputs), 3))
    return concatenate([quantize(node, part, scale, zero_point) for part in parts], axis)


@converts("QLinearWhere", domain=DOMAIN)
def qlinear_where(node: Node, condition: Expr, *inputs: Expr) -> Expr:
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero_point = inputs
    chosen = Where()(condition, dequantize(node, x, x_scale, x_zero), dequantize(node, y, y_scale, y_zero))
    return quantize(node, chosen, scale, zero_point)


@converts("QGemm", domain=DOMAIN)
def qgemm(
    node: Node,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    bias: Expr | None = None,
    scale: Expr | None = None,
    zero_point: Expr | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    for name, matrix in ("A", a), ("B", b):
        require_rank(name, matrix.tensor_type, 2, exactly=True)
    a, b = swap_last_axes(a) if transA else a, swap_last_axes(b) if transB else b
    sums, factor = biased(standard.mat_mul_integer(node, a, b, a_zero, b_zero), bias), alpha * a_scale * b_scale
    if scale is None:
        return sums.astype("float32") * factor
    return standard.requantized(sums, factor / scale, zero_point or const(0, a.tensor_type.dtype))


@converts("MatMulIntegerToFloat", domain=DOMAIN)
def mat_mul_integer_to_float(
    node: Node,
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    sums = standard.mat_mul_integer(node, a, b, a_zero, b_zero)
    factor = reshape(a_scale, ()) * b_scale if a_scale.tensor_type.size == 1 else a_scale * b_scale
    return biased(as_type(sums.astype("float32") * factor.astype("float32"), factor.tensor_type.dtype), bias)


@converts("DynamicQuantizeMatMul", domain=DOMAIN)
def dynamic_quantize_mat_mul(
    node: Node, a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    steps, scale, zero_point = standard.dynamic_quantize_linear(node, a)
    return mat_mul_integer_to_float(node, steps, b, scale, b_scale, zero_point, b_zero, bias)


@converts("QAttention", domain=DOMAIN)
def qattention(
    node: Node,
    x: Expr,
    weights: Expr,
    bias: Expr,
    x_scale: Expr,
    weight_scale: Expr,
    mask: Expr | None = None,
    x_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    past: Expr | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Expr]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    packed = mat_mul_integer_to_float(node, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return attend_packed(node, packed, (), num_heads, mask, past, None, scale, unidirectional, mask_filter_value)


@converts("QEmbedLayerNormalization", domain=DOMAIN)
def qembed_layer_normalization(
    node: Node,
    words: Expr,
    segments: Expr | None,
    word_table: Expr,
    position_table: Expr,
    segment_table: Expr | None,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None,
    word_scale: Expr,
    position_scale: Expr,
    segment_scale: Expr | None,
    gamma_scale: Expr,
    beta_scale: Expr,
    word_zero: Expr,
    position_zero: Expr,
    segment_zero: Expr | None,
    gamma_zero: Expr,
    beta_zero: Expr,
    *,
    epsilon: float = 1e-12,
) -> list[Expr]:
    return embed_layer_normalization(
        node,
        words,
        segments,
        dequantize(node, word_table, word_scale, word_zero),
        dequantize(node, position_table, position_scale, position_zero),
        segment_table and segment_scale and dequantize(node, segment_table, segment_scale, segment_zero),
        dequantize(node, gamma, gamma_scale, gamma_zero),
        dequantize(node, beta, beta_scale, beta_zero),
        mask,
        epsilon=epsilon,
    )


@converts("DynamicQuantizeLSTM", domain=DOMAIN, attributes=attributes_of(recurrent))
def dynamic_quantize_lstm(
    node: Node,
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None,
    lengths: Expr | None,
    initial_h: Expr | None,
    initial_c: Expr | None,
    peepholes: Expr | None,
    w_scale: Expr,
    w_zero: Expr,
    r_scale: Expr,
    r_zero: Expr,
    **attributes: Any,
) -> list[Expr]:
    """An LSTM on the weights that these stand for. onnxruntime also rounds each step's data to 8 bits."""

    def weights(name: str, codes: Expr, scale: Expr, zero: Expr) -> Expr:
        require_rank(name, codes.tensor_type, 3, exactly=True)
        shape = (codes.tensor_type.shape[0], 1, scale.tensor_type.shape[1] if scale.tensor_type.rank == 2 else 1)
        centred = as_type(codes, "float32") - reshape(as_type(zero, "float32"), shape)
        return swap_last_axes(centred * reshape(scale, shape))

    return recurrent(
        replace(node, op_type="LSTM"),
        *(x, weights("W", w, w_scale, w_zero), weights("R", r, r_scale, r_zero)),
        *(bias, lengths, initial_h, initial_c, peepholes),
        **attributes,
    )
