"""Convolutions and matrix products: in floats, in integers, or with only the weights quantized."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from baton.base import dims
from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.tflite import fractions
from baton.frontends.tflite.hybrid import coarsened, real_weight
from baton.frontends.tflite.reader import Quantization
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.scaling import activated, parameters, real, rescaled, rescaled_coarsely, rescaled_finely
from baton.ir import Expr, const
from baton.ops.binary import Equal, RightShift
from baton.ops.convolution import BiasAdd, Conv2D, Conv3D
from baton.ops.dynamic import required
from baton.ops.matmul import BatchMatmul, Dense
from baton.ops.qnn.products import QuantizedBatchMatmul, QuantizedConv2D, QuantizedDense, QuantizedProduct
from baton.ops.qnn.simulation import Coarsen
from baton.ops.reduction import Min
from baton.ops.shape import reshape, transpose
from baton.ops.transposed import Conv2DTranspose

_VALID = 1
_INT32 = 2  # Its number among the element types.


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


def _by_bytes(product: Callable[[EncodedTensor], Expr], x: EncodedTensor) -> Expr:
    """A product of int16 values, in int64, from those of their high and their low bytes. Neither overflows int32."""

    def part(values: Expr, zero: int) -> Expr:
        encoding = Quantization(np.ones(1, np.float32), np.full(1, zero, np.int32))
        return fractions.wide(product(EncodedTensor("uint8", encoding, values.astype("uint8"))))

    high, low = divmod(x.zero, 256)
    return part(RightShift()(x.expr, const(8, "int16")) + 128, high + 128) * 256 + part(x.expr, low)


def integer_product(product: QuantizedProduct, x: EncodedTensor, weight: EncodedTensor) -> Expr:
    if x.dtype == "int16":
        return _by_bytes(partial(integer_product, product, weight=weight), x)
    x.require_bytes()
    if weight.dtype == "int16":
        return _by_bytes(partial(integer_product, product, x), weight)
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
    if x.is_quantized and x.dtype == "int16":
        return activated(node, _finished_wide(node, total, x, weight, bias))
    if bias is not None:
        total = BiasAdd(total.tensor_type.rank - 1)(total, bias.expr if x.is_quantized else node.folded(real(bias)))
    if x.is_quantized:
        steps = x.step * weight.channels.scales.astype(np.float64)
        if rounding == "TFLITE" and (x.dtype == "uint8" or node.operator == "BATCH_MATMUL"):
            steps = steps.astype(np.float32).astype(np.float64)  # As these older kernels do.
        total = rescaled(total, steps / node.result.step, node.result, rounding)
    return activated(node, total)


def _finished_wide(
    node: Node, total: Expr, x: EncodedTensor, weight: EncodedTensor, bias: EncodedTensor | None
) -> Expr:
    """For int16 data. How it is rounded depends on the kernel, and on whether that sums in 32 bits or in 64."""
    total = total if bias is None else total + node.folded(fractions.wide(bias.expr))
    ratio = x.step * weight.channels.scales.astype(np.float64) / node.result.step
    if node.operator == "FULLY_CONNECTED" and weight.dtype != "int16":
        return rescaled_finely(total, ratio, node.result)
    if bias.dtype == "int32" if bias else node.options["quantized_bias_type"] == _INT32:
        return rescaled(total.astype("int32"), ratio, node.result)
    return rescaled_coarsely(total, ratio, node.result)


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
        return _finished(node, integer_product(QuantizedConv2D(**attributes), x, weight.holding(taps)), x, weight, bias)
    data = x.expr
    if weight.is_quantized:
        by_channel = is_depthwise or attributes["groups"] > 1 or len(set(weight.channels.scales.tolist())) > 1
        data = Coarsen((1, 2, 3), by_channel)(data)
    return _finished(node, Conv2D(**attributes)(data, taps), x, weight, bias)


@converts("CONV_3D")
def volume_convolution(node: Node, x: EncodedTensor, weight: EncodedTensor, bias: EncodedTensor | None = None) -> Expr:
    convolve = Conv3D(**_sliding(node, x, weight.shape[:3], "dhw"), data_layout="NDHWC", kernel_layout="DHWIO")
    return _finished(node, convolve(x.plain, weight.plain), x, weight, bias)


def _with_declared_shape(node: Node, x: EncodedTensor, shape: EncodedTensor) -> EncodedTensor:
    """`x`, behind a check that a `shape` which is an input of the model is the one that the file gives the result."""
    declared = node.operation.outputs[0].shape
    if shape.shape != (len(declared),):
        raise UnsupportedError("its output shape depends on the values of the inputs, and the file declares none")
    sizes = fractions.wide(shape.expr)
    fault = f"the output shape of a TRANSPOSE_CONV holds {{}}, and must be {list(declared)} as the file declares"
    checked = required(sizes, Equal()(sizes, const(declared, "int64")), fault)
    return x.holding(x.expr + Min()(checked - sizes).astype(x.dtype))


@converts("TRANSPOSE_CONV")
def transposed_convolution(
    node: Node, shape: EncodedTensor, weight: EncodedTensor, x: EncodedTensor, bias: EncodedTensor | None = None
) -> Expr:
    _require_channels(weight, 0)
    if node.known(shape.expr) is None:
        x, size = _with_declared_shape(node, x, shape), list(node.operation.outputs[0].shape[1:3])
    else:
        size = node.integers(shape, "output shape")[1:3]
    window = weight.shape[1:3]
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

        def product(data: EncodedTensor) -> Expr:
            return convolve.replace(out_dtype="int32")(data.centered, taps)

        return _finished(node, _by_bytes(product, x) if x.dtype == "int16" else product(x), x, weight, bias)
    data = Coarsen((1, 2, 3), True)(x.expr) if weight.is_quantized else x.expr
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
        total = integer_product(QuantizedDense(units), x.holding(rows), weight)
    else:
        total = Dense(units)(coarsened(node, rows, weight), node.folded(real_weight(weight)))
    result = _finished(node, total, x, weight, bias, "TONEAREST")  # This kernel alone rounds once.
    return reshape(result, (*x.shape[:-1], units)) if node.options["keep_num_dims"] else result


@converts("BATCH_MATMUL")
def batch_matmul(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    flips = bool(node.options["adj_x"]), bool(node.options["adj_y"])
    if a.is_quantized:
        _require_channels(b, len(b.shape) - 1 - flips[1])
        total = integer_product(QuantizedBatchMatmul("int32", *flips), a, b)
        return total if node.result.dtype == "int32" else _finished(node, total, a, b, None)
    rows = coarsened(node, a.expr, b, -1 - flips[0])
    return BatchMatmul("", *flips)(rows, node.folded(real_weight(b)))
