"""Exporting convolutions, products, pools, normalizations and resizing."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import add
from typing import Any

from baton.base import dims
from baton.base.dtypes import BYTES, FLOATS
from baton.export.onnx.writer import Inexpressible, Writer, exports
from baton.ir import Call, Expr, Tuple, const
from baton.ops.attention import Attention
from baton.ops.base import axis_of, fields_of, inverse
from baton.ops.binary import Equal, Maximum, Minimum, Power, Where
from baton.ops.convolution import Convolution
from baton.ops.creation import size_value
from baton.ops.indexing import Take
from baton.ops.layouts import Layout, convert
from baton.ops.matmul import BatchMatmul
from baton.ops.normalization import BatchNorm, LayerNorm, LocalResponseNorm
from baton.ops.padding import Pad
from baton.ops.pooling import AvgPool, GlobalAvgPool2D, MaxPool
from baton.ops.resampling import Blend
from baton.ops.shape import reshape, transpose
from baton.ops.slicing import slice_axis
from baton.ops.transposed import TransposedConvolution
from baton.ops.window import Window, relayout, spatial_letters


def _permuted(writer: Writer, name: str, axes: Sequence[int]) -> str:
    return name if list(axes) == sorted(axes) else writer.add("Transpose", name, perm=list(axes))


def _window_attributes(window: Window) -> dict[str, Any]:
    if not dims.is_fixed(window.padding):
        raise Inexpressible("the padding of a window must be fixed in ONNX")
    return {
        "kernel_shape": window.size,
        "strides": window.strides,
        "dilations": window.dilation,
        "pads": window.padding,
    }


def _filtered(writer: Writer, call: Call, channels: str, emit: Callable[..., str]) -> str:
    """`emit` takes the data and the weight in ONNX's layouts; `channels` is the order of the weight's I and O."""
    (x, weight), attrs, letters = call.args, call.attrs, spatial_letters(call.attrs.rank)
    window, shape = attrs.window(weight.tensor_type.shape), attrs.plain_weight_shape(weight.tensor_type.shape)
    if "G" in attrs.kernel_layout:
        weight, layout = attrs.plain_weight(weight, shape), attrs.plain_kernel
    else:
        layout = attrs.kernel_layout
    operands = convert(x, attrs.data_layout, f"NC{letters}"), convert(weight, layout, channels + letters)
    result = emit(*operands, group=attrs.groups, **_window_attributes(window))
    return _permuted(writer, result, relayout(f"NC{letters}", attrs.result_layout))


@exports(GlobalAvgPool2D)
def global_average(writer: Writer, call: Call) -> str | None:
    """It keeps its name, by which a back end takes it."""
    is_plain = call.attrs.layout == "NCHW" and call.tensor_type.dtype == "float32" and not call.attrs.out_layout
    return writer.add("GlobalAveragePool", call.args[0]) if is_plain else None


@exports(Convolution)
def convolution(writer: Writer, call: Call, *bias: Expr) -> str | None:
    if call.attrs.expand(*call.args) is not None:
        return None
    dtype = call.tensor_type.dtype

    def unsigned(x: Expr) -> tuple[Expr, Expr]:
        """With its zero point. Engines multiply unsigned bytes exactly, and may saturate on signed ones."""
        shift = 128 * (x.tensor_type.dtype == "int8")
        return (x.astype("int32") + shift).astype("uint8") if shift else x, const(shift, "uint8")

    def emit(x: Expr, weight: Expr, **attributes: Any) -> str:
        if dtype in FLOATS:
            return writer.add("Conv", writer.cast(x, dtype), writer.cast(weight, dtype), *bias, **attributes)
        if dtype != "int32" or x.tensor_type.dtype not in BYTES or weight.tensor_type.dtype not in BYTES:
            raise Inexpressible("ONNX convolves only floats, and 8-bit integers into int32")
        operands, zeros = zip(unsigned(x), unsigned(weight), strict=True)
        return writer.add("ConvInteger", *operands, *zeros, **attributes)

    return _filtered(writer, call, "OI", emit)


@exports(TransposedConvolution)
def transposed_convolution(writer: Writer, call: Call) -> str | None:
    attrs, dtype = call.attrs, call.tensor_type.dtype
    too_long = any(extra >= stride for extra, stride in zip(attrs.output_padding, attrs.strides, strict=True))
    if too_long or dtype not in FLOATS or Layout(attrs.result_layout).is_split:
        return None

    def emit(*operands: Expr, **attributes: Any) -> str:
        floats = (writer.cast(operand, dtype) for operand in operands)
        return writer.add("ConvTranspose", *floats, output_padding=attrs.output_padding, **attributes)

    return _filtered(writer, call, "IO", emit)


@exports(BatchMatmul)
def batch_matmul(writer: Writer, call: Call) -> str | None:
    if call.attrs.transpose_a or call.attrs.transpose_b:
        return None
    return writer.add("MatMul", *(writer.cast(operand, call.tensor_type.dtype) for operand in call.args))


@exports(Attention)
def attention(writer: Writer, call: Call) -> Expr:
    return Attention.decompose(call.attrs, *call.args)


@exports(MaxPool, AvgPool)
def pool(writer: Writer, call: Call) -> str:
    [x], attrs, shape = call.args, call.attrs, call.args[0].tensor_type.shape
    if attrs.window.may_see_nothing and not _sees_data_everywhere(call):
        raise Inexpressible("a window may lie on padding alone, which ONNX leaves undefined")
    attributes = _window_attributes(attrs.window) | {"ceil_mode": int(attrs.ceil_mode)}
    if isinstance(attrs, AvgPool):
        attributes["count_include_pad"] = int(attrs.count_include_pad)
        if set(attrs.dilation) == {1}:  # With it, ONNX Runtime fuses a quantized pool into an invalid node.
            del attributes["dilations"]
    outer = [axis for axis in range(len(shape)) if axis not in attrs.axes]
    order = [*outer, *attrs.axes]
    images = transpose(x, order)
    if len(outer) != 2:
        images = reshape(images, [1, dims.product(shape[axis] for axis in outer), *attrs.spatial(shape)])
    pooled = writer.add("AveragePool" if isinstance(attrs, AvgPool) else "MaxPool", images, **attributes)
    if len(outer) != 2:
        pooled = writer.reshape(pooled, [call.tensor_type.shape[axis] for axis in order])
    return _permuted(writer, pooled, inverse(order))


def _sees_data_everywhere(call: Call) -> bool:
    spatial, windows = (call.attrs.spatial(node.tensor_type.shape) for node in (call.args[0], call))
    return dims.is_fixed(windows) and all(
        dims.nonnegative(call.attrs.count([position] * len(windows), spatial)[axis] - 1)
        for axis, count in enumerate(windows)
        for position in range(count)
    )


@exports(BatchNorm)
def batch_norm(writer: Writer, call: Call) -> tuple[str, ...] | None:
    attrs, data = call.attrs, call.args[0].tensor_type
    if not (attrs.center and attrs.scale and axis_of(attrs.axis, data.rank) == 1 and data.dtype == "float32"):
        return None
    result = writer.add("BatchNormalization", *call.args, epsilon=float(attrs.epsilon))
    return result, *writer.value(Tuple(call.args[3:]))


@exports(LayerNorm)
def layer_norm(writer: Writer, call: Call) -> str | Expr:
    (x, gamma, beta), attrs, result = call.args, call.attrs, call.tensor_type
    if (
        attrs.scale
        and attrs.center
        and axis_of(attrs.axis, result.rank) == result.rank - 1
        and result.dtype == "float32"
    ):
        return writer.add("LayerNormalization", x, gamma, beta, epsilon=float(attrs.epsilon))
    composed: Expr = attrs.rescaled(attrs.standardized(x, [attrs.axis]), gamma, beta)
    return composed


@exports(LocalResponseNorm)
def local_response_norm(writer: Writer, call: Call) -> Expr:
    """As a sum of slices, since engines take ONNX's LRN only for images and odd sizes."""
    [x], attrs, result = call.args, call.attrs, call.tensor_type
    axis = axis_of(attrs.axis, result.rank)
    widths = tuple((attrs.size // 2, (attrs.size - 1) // 2) if i == axis else (0, 0) for i in range(result.rank))
    squares = Pad(widths)(x * x, const(0, result.dtype))
    total = reduce(add, (slice_axis(squares, axis, tap, tap + result.shape[axis]) for tap in range(attrs.size)))
    return x / Power()(total * (attrs.alpha / attrs.size) + attrs.bias, const(attrs.beta, result.dtype))


@exports(Blend)
def blend(writer: Writer, call: Call) -> Expr:
    """Every resizing and warping ends here. Each combination of taps is a gather from the flattened axes."""
    (x, positions, weights), axes, result = call.args, call.attrs.axes, call.tensor_type
    shape, others = x.tensor_type.shape, [axis for axis in range(result.rank) if axis not in axes]
    rows = reshape(
        transpose(x.astype(result.dtype), (*axes, *others)),
        [dims.product(shape[axis] for axis in axes), *(shape[axis] for axis in others)],
    )
    tables, zero, terms = list(zip(fields_of(positions), fields_of(weights), strict=True)), const(0, result.dtype), []
    for taps in product(*(range(dims.evaluate(table.tensor_type.shape[0], {})) for table, _ in tables)):
        index: Expr = const(0, "int64")
        weight: Expr = const(1, result.dtype)
        for axis, tap, pair in zip(axes, taps, tables, strict=True):
            position, factor = (Take(0, mode="fast")(table, const(tap, "int64")) for table in pair)
            clamped = Minimum()(Maximum()(position.astype("int64"), const(0, "int64")), size_value(shape[axis] - 1))
            index, weight = index * size_value(shape[axis]) + clamped, weight * factor
        weight = reshape(weight, (*weight.tensor_type.shape, *[1] * len(others)))
        terms.append(Where()(Equal()(weight, zero), zero, weight * Take(0, mode="fast")(rows, index)))
    return transpose(reduce(add, terms), inverse((*axes, *others)))
