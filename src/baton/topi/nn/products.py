"""Matrix products and convolutions as sums, for users to schedule. The operators supply the shapes and the checks."""

from collections.abc import Sequence
from typing import Any

from baton import te
from baton.base.dims import Size, Symbol, broadcast_indices
from baton.base.errors import OpError
from baton.ir.loops import Expr
from baton.ir.te.tensor import Tensor
from baton.ops.base import as_tuple, require_shape, type_of
from baton.ops.convolution import Conv1D, Conv2D, Conv3D
from baton.ops.matmul import BatchMatmul
from baton.ops.window import reorder, spatial_letters
from baton.topi import tag
from baton.topi.nn.layers import pad
from baton.topi.nn.utils import Padding, sides_of

Pair = int | Sequence[int]


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    auto_scheduler_rewritten_layout: str = "",
    meta_schedule_original_shape: None = None,
) -> Tensor:
    """Products of the matrices in the last two axes, plus a `bias` for each column. The axes before them broadcast."""
    result = BatchMatmul(out_dtype or "", transpose_a, transpose_b).infer(type_of(tensor_a), type_of(tensor_b))
    a_depth, b_depth = tensor_a.shape[-1 - transpose_a], tensor_b.shape[-2 + transpose_b]
    if a_depth != b_depth:
        raise OpError(f"the inner dimension is {a_depth} in tensor_a and {b_depth} in tensor_b")
    k = te.reduce_axis((0, a_depth), "k")

    def element(*i: Size) -> Expr:
        def factor(x: Tensor, *last: Size) -> Expr:
            return x[(*broadcast_indices(x.shape[:-2], result.shape[:-2], i[:-2]), *last)].astype(result.dtype)

        a = factor(tensor_a, *(i[-2], k)[:: -1 if transpose_a else 1])
        return te.sum(a * factor(tensor_b, *(k, i[-1])[:: -1 if transpose_b else 1]), k)

    kind = "dense" if transpose_b and not transpose_a else "matmul"
    product = te.compute(result.shape, element, f"T_{kind}", tag.own(kind))
    if bias is None:
        return product
    require_shape("bias", type_of(bias), result.shape[-1:])
    return te.compute(
        result.shape, lambda *i: product[i] + bias[i[-1]].astype(result.dtype), "T_bias", tag.own(tag.BROADCAST)
    )


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None) -> Tensor:
    """`weight` is laid out [units, features]."""
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: object = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    return matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)


def convolution(
    data: Tensor, weight: Tensor, options: tuple[Pair, Padding, Pair], layouts: tuple[str, str], groups: Any, dtype: Any
) -> Tensor:
    """With `groups` None it is depthwise, and the weight has the channels on its axis O and their multiplier on I."""
    (strides, padding, dilation), (layout, kernel_layout) = options, layouts
    space = spatial_letters(len(layout) - 2)
    rank, first, outputs_first = len(space), f"NC{space}", f"OI{space}"
    if (sorted(layout), sorted(kernel_layout)) != (sorted(first), sorted(outputs_first)):
        raise OpError(f"data and weight need layouts such as NCHW and OIHW, not {layouts}")
    channels = reorder(data.shape, layout, first)[1]
    outputs, inputs, *size = reorder(weight.shape, kernel_layout, outputs_first)
    strides, dilation = as_tuple(_frozen(strides), rank), as_tuple(_frozen(dilation), rank)
    sides = sides_of(padding, [(taps - 1) * step + 1 for taps, step in zip(size, dilation, strict=False)], rank)
    if groups is None and channels != outputs:
        raise OpError(f"data has {channels} channels, and the weight has {outputs}")
    definition: Any = (Conv1D, Conv2D, Conv3D)[rank - 1]
    attrs = definition(strides, sides, dilation, groups or channels, None, None, layout, kernel_layout, "", dtype or "")
    shape = weight.shape if groups else reorder((outputs * inputs, 1, *size), outputs_first, kernel_layout)
    result = attrs.infer(type_of(data), type_of(te.placeholder(shape, weight.dtype)))
    before, after = (reorder((0, 0, *part), first, layout) for part in (sides[:rank], sides[rank:]))
    padded = pad(data, before, after, name="pad_temp")
    rc = te.reduce_axis((0, inputs), "rc")
    window: list[Symbol] = [te.reduce_axis((0, n), f"r{name}") for n, name in zip(size, "zyx"[-rank:], strict=True)]

    def element(*i: Size) -> Expr:
        n, f, *place = reorder(i, layout, first)
        if groups:
            channel, tap = (f // (outputs // groups) * inputs if groups > 1 else 0) + rc, (f, rc, *window)
        else:
            channel, tap = f // inputs, (f // inputs, f % inputs, *window)
        at = n, channel, *(place[axis] * strides[axis] + window[axis] * dilation[axis] for axis in range(rank))
        a, b = padded[reorder(at, first, layout)], weight[reorder(tap, outputs_first, kernel_layout)]
        over = window if not groups else [*window, rc] if layout.endswith("C") else [rc, *window]
        term: Expr = a.astype(result.dtype) * b.astype(result.dtype)
        return te.sum(term, over)

    kind = f"{'depthwise_' if not groups else 'group_' if groups > 1 else ''}conv{rank}d_{layout.lower()}"
    return te.compute(result.shape, element, kind, tag.own(kind))


def _frozen(pair: Pair) -> Any:
    return pair if isinstance(pair, int) else tuple(pair)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Pair,
    padding: Padding,
    dilation: Pair,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    layouts = data_layout, kernel_layout or ("OIHW" if data_layout == "NCHW" else "HWIO")
    return convolution(input, filter, (strides, padding, dilation), layouts, 1, out_dtype)


def conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Pair, padding: Padding, dilation: Pair, out_dtype: str | None = None
) -> Tensor:
    return conv2d(Input, Filter, stride, padding, dilation, "NCHW", "OIHW", out_dtype)


def conv2d_nhwc(
    Input: Tensor, Filter: Tensor, stride: Pair, padding: Padding, dilation: Pair, out_dtype: str | None = "float32"
) -> Tensor:
    return conv2d(Input, Filter, stride, padding, dilation, "NHWC", "HWIO", out_dtype)


def group_conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
    out_dtype: str | None = None,
) -> Tensor:
    return convolution(Input, Filter, (stride, padding, dilation), ("NCHW", "OIHW"), groups, out_dtype)


def depthwise_conv2d_nchw(
    Input: Tensor, Filter: Tensor, stride: Pair, padding: Padding, dilation: Pair, out_dtype: str | None = None
) -> Tensor:
    """`Filter` is laid out [channels, multiplier, height, width]."""
    return convolution(Input, Filter, (stride, padding, dilation), ("NCHW", "OIHW"), None, out_dtype)


def depthwise_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    kernel_layout: str = "HWOI",
    out_dtype: str | None = None,
) -> Tensor:
    return convolution(Input, Filter, (stride, padding, dilation), ("NHWC", kernel_layout), None, out_dtype)
