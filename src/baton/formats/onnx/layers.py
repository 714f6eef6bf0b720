"""Converters for ONNX's matrix products, convolutions, pools and normalizations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton import dims, dtypes
from baton.dims import Shape
from baton.errors import OpError, UnsupportedError
from baton.formats.onnx.reductions import merge_trailing_axes
from baton.formats.onnx.registry import Node, as_type, converts, like
from baton.ir import Expr, Op, TupleGetItem, const
from baton.ops import normalization, unary
from baton.ops.base import axis_of, common_dtype, require_rank
from baton.ops.convolution import BiasAdd
from baton.ops.matmul import Dense, Matmul, matmul
from baton.ops.reduction import Mean
from baton.ops.shape import BroadcastTo, ExpandDims, Squeeze, reshape, swap_last_axes
from baton.ops.slicing import slice_axis
from baton.ops.window import Window

Ints = tuple[int, ...]


@converts("MatMul")
def mat_mul(node: Node, a: Expr, b: Expr) -> Expr:
    if b.tensor_type.rank == 1:
        return Squeeze((-1,))(Matmul()(a, ExpandDims(1)(b)))
    if b.tensor_type.rank == 2:
        return Matmul()(a, b)
    return Squeeze((-2,))(matmul(ExpandDims(0)(a), b)) if a.tensor_type.rank == 1 else matmul(a, b)


@converts("Gemm")
def gemm(
    node: Node,
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    require_rank("B", b.tensor_type, 2, exactly=True)
    dtype, rows = a.tensor_type.dtype, swap_last_axes(a) if transA and a.tensor_type.rank > 1 else a
    product: Expr = (Dense() if transB else Matmul())(rows, b)
    wide = dtype if dtype in dtypes.FLOATS or alpha % 1 == beta % 1 == 0 else "float64"  # Integers times fractions.
    result = product if alpha == 1 else as_type(product, wide) * alpha
    if c is not None and beta != 0:
        BroadcastTo(product.tensor_type.shape).infer(c.tensor_type)
        common_dtype(product.tensor_type, c.tensor_type)
        result = as_type(result, wide) + (as_type(c, wide) if beta == 1 else as_type(c, wide) * beta)
    return as_type(result, dtype)


def _spatial_operator(name: str, x: Expr) -> Op:
    if not 3 <= x.tensor_type.rank <= 5:
        raise UnsupportedError(f"its input has rank {x.tensor_type.rank}, and must have 1 to 3 spatial axes")
    return Op.get(f"nn.{name}{x.tensor_type.rank - 2}d")


def _window(
    x: Expr, size: Sequence[dims.Size], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints
) -> dict[str, Any]:
    ones = (1,) * len(size)
    strides, dilations = strides or ones, dilations or ones
    padding: Shape = pads if pads and auto_pad in ("NOTSET", "") else (0,) * 2 * len(size)
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        totals = [
            dims.maximum((dims.ceildiv(n, stride) - 1) * stride + (taps - 1) * dilation + 1 - n, 0)
            for n, taps, stride, dilation in zip(x.tensor_type.shape[2:], size, strides, dilations, strict=True)
        ]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        padding = (*less, *more) if auto_pad == "SAME_UPPER" else (*more, *less)
    elif auto_pad not in ("NOTSET", "VALID", ""):
        raise OpError(f"auto_pad is {auto_pad!r}")
    return {"strides": strides, "dilation": dilations, "padding": padding}


@converts("Conv")
def conv(
    node: Node,
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    require_rank("W", weight.tensor_type, x.tensor_type.rank, exactly=True)
    build, (channels, _, *size) = _spatial_operator("conv", x).build, weight.tensor_type.shape
    window = _window(x, size, auto_pad, pads, strides, dilations)
    result = build(x, weight, groups=group, channels=channels, kernel_size=kernel_shape or size, **window)
    return result if bias is None else BiasAdd()(result, bias)


@converts("MaxPool", "AveragePool")
def pool(
    node: Node,
    x: Expr,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,  # Concerns only the indices, which are refused.
    strides: Ints = (),
) -> Expr:
    name, extra = (
        ("max_pool", {}) if node.op_type == "MaxPool" else ("avg_pool", {"count_include_pad": bool(count_include_pad)})
    )
    window = _window(x, kernel_shape, auto_pad, pads, strides, dilations)
    result = _spatial_operator(name, x).build(x, kernel_shape, ceil_mode=bool(ceil_mode), **window, **extra)
    return _without_windows_on_padding(result, x, Window(kernel_shape, **window)) if ceil_mode else result


def _without_windows_on_padding(pooled: Expr, x: Expr, window: Window) -> Expr:
    """With `ceil_mode`, Relay counts a last, partial window even if it starts in the padding. ONNX does not."""
    sizes = x.tensor_type.shape[2:]
    for axis, (size, span, stride) in enumerate(zip(sizes, window.span, window.strides, strict=True)):
        before, after = window.before[axis], window.after[axis]
        if not dims.nonnegative(span - stride - after):
            last = dims.maximum(before + size + after - span, before + size - 1) // stride
            pooled = slice_axis(pooled, axis + 2, 0, last + 1)
    return pooled


@converts("GlobalMaxPool", "GlobalAveragePool")
def global_pool(node: Node, x: Expr) -> Expr:
    return _spatial_operator("global_max_pool" if "Max" in node.op_type else "global_avg_pool", x).build(x)


@converts("BatchNormalization")
def batch_normalization(
    node: Node,
    x: Expr,
    *parameters: Expr,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Expr:
    if training_mode or not spatial:
        raise UnsupportedError("it is in training mode" if training_mode else "it has spatial=0")
    dtype = x.tensor_type.dtype
    wide = [as_type(value, dtypes.accumulator(dtype)) for value in (x, *parameters)]
    return as_type(TupleGetItem(normalization.BatchNorm(1, epsilon)(*wide), 0), dtype)


@converts("InstanceNormalization")
def instance_normalization(node: Node, x: Expr, scale: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    return normalization.InstanceNorm(1, epsilon)(x, scale, bias)


@converts("LayerNormalization", since=17)
def layer_normalization(
    node: Node,
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Expr]:
    shape, rows = x.tensor_type.shape, merge_trailing_axes(x, axis)
    length, bias = rows.tensor_type.shape[-1], like(0, x) if bias is None else bias
    normalized_shape = shape[axis:]
    if all(value.tensor_type.rank <= len(normalized_shape) for value in (scale, bias)):
        gamma, beta = (reshape(_broadcast(value, normalized_shape), [length]) for value in (scale, bias))
        result = reshape(normalization.LayerNorm(-1, epsilon)(rows, gamma, beta), shape)
    else:
        unused = BroadcastTo((length,))(like(0, x))
        result = reshape(normalization.LayerNorm(-1, epsilon, False, False)(rows, unused, unused), shape) * scale + bias
    if not any(node.outputs[1:]):
        return [result]
    wide, mean = x.astype("float32"), Mean(tuple(range(axis_of(axis, len(shape)), len(shape))), keepdims=True)
    centered = wide - mean(wide)
    return [result, mean(wide), unary.Rsqrt()(mean(centered * centered) + epsilon)]


def _broadcast(x: Expr, shape: Shape) -> Expr:
    return x if x.tensor_type.shape == shape else BroadcastTo(shape)(x)


@converts("RMSNormalization", since=23)
def rms_normalization(
    node: Node, x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    rank, wide = x.tensor_type.rank, as_type(x, dtypes.accumulator(x.tensor_type.dtype))
    mean = Mean(tuple(range(axis_of(axis, rank), rank)), keepdims=True)
    return as_type(wide * unary.Rsqrt()(mean(wide * wide) + epsilon), scale.tensor_type.dtype) * scale


@converts("Dropout")
def dropout_with_numeric_mask(node: Node, x: Expr, *, ratio: float = 0.5) -> list[Expr]:
    return [x, BroadcastTo(x.tensor_type.shape)(like(1, x))]


@converts("Dropout", since=10)
def dropout(
    node: Node, x: Expr, rate: Expr | None = None, training: Expr | None = None, *, ratio: float = 0.5, seed: int = 0
) -> list[Expr]:
    if training is not None and np.any(node.value(training, "training mode")):
        raise UnsupportedError("it is in training mode")
    return [x, BroadcastTo(x.tensor_type.shape)(const(True))]
