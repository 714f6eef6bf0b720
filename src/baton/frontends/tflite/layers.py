"""Convolutions and matrix products: in floats, in integers, or with only the weights quantized."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base import dims
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.tflite.hybrid import coarsened, real_weight
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.scaling import activated, parameters, real, rescaled
from baton.ir import Expr
from baton.ops.convolution import BiasAdd, Conv2D, Conv3D
from baton.ops.matmul import BatchMatmul, Dense
from baton.ops.qnn.products import QuantizedBatchMatmul, QuantizedConv2D, QuantizedDense, QuantizedProduct
from baton.ops.shape import reshape, transpose
from baton.ops.transposed import Conv2DTranspose

_VALID = 1


def padding(node: Node, spatial: Sequence[int], window: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The sides before, then those after. `window` is what a filter spans, with its dilation."""
    if min(strides) < 1:
        raise FormatError(f"its strides are {list(strides)}, and must be positive")
    if node.options["padding"] == _VALID:
        return [0] * 2 * len(spatial)
    totals = [
        max((size - 1) // step * step + span - size, 0)
        for size, span, step in zip(spatial, window, strides, strict=True)
    ]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _sliding(node: Node, x: EncodedTensor, size: Sequence[int], axes: str = "hw") -> dict[str, Any]:
    strides = [node.options[f"stride_{axis}"] for axis in axes]
    dilation = [node.options[f"dilation_{axis}_factor"] for axis in axes]
    spans = [(taps - 1) * step + 1 for taps, step in zip(size, dilation, strict=True)]
    pads = padding(node, x.shape[1:-1], spans, strides)
    return {"strides": strides, "dilation": dilation, "padding": pads, "kernel_size": size}


def _products(product: QuantizedProduct, x: EncodedTensor, weight: EncodedTensor) -> Expr:
    x.require_bytes()
    (scale, zero_point), (weight_scale, weight_zero_point) = parameters(x), parameters(weight)
    return product(x.expr, weight.expr, zero_point, weight_zero_point, scale, weight_scale)


def _finished(
    node: Node,
    total: Expr,
    x: EncodedTensor,
    weight: EncodedTensor,
    bias: EncodedTensor | None,
    rounding: str = "TFLITE",
) -> Expr:
    if bias is not None:
        total = BiasAdd(total.tensor_type.rank - 1)(total, bias.expr if x.is_quantized else node.folded(real(bias)))
    if x.is_quantized:
        steps = float(x.scale) * weight.channels.scales.astype(np.float64)
        if rounding == "TFLITE" and (x.dtype == "uint8" or node.operator == "BATCH_MATMUL"):
            steps = steps.astype(np.float32).astype(np.float64)  # As these older kernels do.
        total = rescaled(total, steps / float(node.result.scale), node.result, rounding)
    return activated(node, total)


def _require_channels(weight: EncodedTensor, axis: int) -> None:
    if weight.is_quantized and weight.channels.scales.size > 1 and weight.channels.axis != axis:
        raise UnsupportedError(f"its weight has scales along axis {weight.channels.axis}, and not its output channels")


@converts("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(node: Node, x: EncodedTensor, weight: EncodedTensor, bias: EncodedTensor | None = None) -> Expr:
    outer, height, width, inner = weight.shape
    inputs, is_depthwise = x.shape[3], node.operator != "CONV_2D"
    _require_channels(weight, 3 if is_depthwise else 0)
    attributes: dict[str, Any] = _sliding(node, x, (height, width)) | {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    attributes |= (
        {"channels": inner, "groups": inputs} if is_depthwise else {"channels": outer, "groups": inputs // inner}
    )
    taps = weight.expr if x.is_quantized else real_weight(weight)
    taps = node.folded(transpose(taps, (1, 2, 0, 3) if is_depthwise else (1, 2, 3, 0)))
    if x.is_quantized:
        return _finished(node, _products(QuantizedConv2D(**attributes), x, weight.holding(taps)), x, weight, bias)
    data = x.expr
    if weight.is_quantized:
        by_channel = is_depthwise or attributes["groups"] > 1 or len(set(weight.channels.scales.tolist())) > 1
        data = coarsened(data, (1, 2, 3), asymmetric=by_channel)
    return _finished(node, Conv2D(**attributes)(data, taps), x, weight, bias)


@converts("CONV_3D")
def volume_convolution(node: Node, x: EncodedTensor, weight: EncodedTensor, bias: EncodedTensor | None = None) -> Expr:
    convolve = Conv3D(**_sliding(node, x, weight.shape[:3], "dhw"), data_layout="NDHWC", kernel_layout="DHWIO")
    return _finished(node, convolve(x.plain, weight.plain), x, weight, bias)


@converts("TRANSPOSE_CONV")
def transposed_convolution(
    node: Node, shape: EncodedTensor, weight: EncodedTensor, x: EncodedTensor, bias: EncodedTensor | None = None
) -> Expr:
    _require_channels(weight, 0)
    size, window = node.integers(shape, "output shape")[1:3], weight.shape[1:3]
    strides = node.options["stride_h"], node.options["stride_w"]
    before = padding(node, size, window, strides)[:2]
    reach = (np.array(x.shape[1:3]) - 1) * strides + window
    excess = (reach - before - size).tolist()
    convolve = Conv2DTranspose(
        strides,
        (*before, *(max(count, 0) for count in excess)),
        data_layout="NHWC",
        kernel_layout="OHWI",
        output_padding=tuple(max(-count, 0) for count in excess),
    )
    if x.is_quantized:
        taps = weight.centered if weight.zero else weight.expr
        return _finished(node, convolve.replace(out_dtype="int32")(x.centered, taps), x, weight, bias)
    data = coarsened(x.expr, (1, 2, 3), asymmetric=True) if weight.is_quantized else x.expr
    return _finished(node, convolve(data, node.folded(real_weight(weight))), x, weight, bias)


@converts("FULLY_CONNECTED")
def fully_connected(node: Node, x: EncodedTensor, weight: EncodedTensor, bias: EncodedTensor | None = None) -> Expr:
    if node.options["weights_format"]:
        raise UnsupportedError("its weights are shuffled")
    if node.options["quant_spec_length"]:
        raise UnsupportedError("it has a quant_spec, which asks for arithmetic of its own")
    _require_channels(weight, 0)
    units, features = weight.shape
    rows = reshape(x.expr, (dims.product(x.shape) // features, features))
    if x.is_quantized:
        total = _products(QuantizedDense(units), x.holding(rows), weight)
    else:
        if weight.is_quantized:
            rows = coarsened(rows, (1,), asymmetric=node.options["asymmetric_quantize_inputs"])
        total = Dense(units)(rows, node.folded(real_weight(weight)))
    result = _finished(node, total, x, weight, bias, "TONEAREST")  # This kernel alone rounds once.
    return reshape(result, (*x.shape[:-1], units)) if node.options["keep_num_dims"] else result


@converts("BATCH_MATMUL")
def batch_matmul(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    flips = bool(node.options["adj_x"]), bool(node.options["adj_y"])
    if a.is_quantized:
        _require_channels(b, len(b.shape) - 1 - flips[1])
        total = _products(QuantizedBatchMatmul("int32", *flips), a, b)
        return total if node.result.dtype == "int32" else _finished(node, total, a, b, None)
    rows = a.expr
    if b.is_quantized:
        rows = coarsened(rows, (-1 - flips[0],), asymmetric=node.options["asymmetric_quantize_inputs"])
    return BatchMatmul("", *flips)(rows, node.folded(real_weight(b)))
