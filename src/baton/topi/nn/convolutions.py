"""Convolutions of other ranks and layouts, and the transposed ones, which are convolutions of spread-out data."""

from baton import te
from baton.base.errors import OpError
from baton.ir.te.tensor import Tensor
from baton.ops.base import as_tuple
from baton.ops.window import spatial_letters
from baton.topi import tag
from baton.topi.derive import derive, scalar
from baton.topi.nn.layers import dilate
from baton.topi.nn.products import Pair, convolution
from baton.topi.nn.utils import Padding, sides_of


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Pair = 1,
    padding: Padding = "VALID",
    dilation: Pair = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    layouts = data_layout, kernel_layout or ("OIW" if data_layout == "NCW" else "WIO")
    return convolution(data, kernel, (strides, padding, dilation), layouts, groups, out_dtype)


def conv1d_ncw(
    data: Tensor,
    kernel: Tensor,
    strides: Pair = 1,
    padding: Padding = "VALID",
    dilation: Pair = 1,
    out_dtype: str | None = None,
) -> Tensor:
    return conv1d(data, kernel, strides, padding, dilation, out_dtype=out_dtype)


def conv1d_nwc(
    data: Tensor,
    kernel: Tensor,
    strides: Pair = 1,
    padding: Padding = "VALID",
    dilation: Pair = 1,
    out_dtype: str | None = None,
) -> Tensor:
    return conv1d(data, kernel, strides, padding, dilation, data_layout="NWC", out_dtype=out_dtype)


def conv2d_hwcn(
    Input: Tensor, Filter: Tensor, stride: Pair, padding: Padding, dilation: Pair, out_dtype: str | None = None
) -> Tensor:
    return convolution(Input, Filter, (stride, padding, dilation), ("HWCN", "HWIO"), 1, out_dtype)


def group_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
    out_dtype: str | None = None,
) -> Tensor:
    return convolution(Input, Filter, (stride, padding, dilation), ("NHWC", "HWIO"), groups, out_dtype)


def conv3d_ncdhw(
    Input: Tensor,
    Filter: Tensor,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
    out_dtype: str | None = None,
) -> Tensor:
    return convolution(Input, Filter, (stride, padding, dilation), ("NCDHW", "OIDHW"), groups, out_dtype)


def conv3d_ndhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
    out_dtype: str | None = "float32",
) -> Tensor:
    return convolution(Input, Filter, (stride, padding, dilation), ("NDHWC", "DHWIO"), groups, out_dtype)


def _transposed(
    rank: int, data: Tensor, weight: Tensor, options: tuple[Pair, Padding, Pair], groups: int, dtype: str | None
) -> Tensor:
    """The data is channels-first, and the weight is laid out [inputs, outputs of a group, window...]."""
    strides, extra = (as_tuple(x if isinstance(x, int) else tuple(x), rank) for x in options[::2])
    sides = sides_of(options[1], weight.shape[2:], rank)  # type: ignore[arg-type]
    if data.ndim != rank + 2 or weight.ndim != rank + 2 or data.shape[1] != weight.shape[0] or data.shape[1] % groups:
        raise OpError(
            f"data {data.shape} and weight {weight.shape} do not suit a transposed convolution in {groups} groups"
        )
    inputs, outputs, size = weight.shape[0] // groups, weight.shape[1], weight.shape[2:]
    turned = te.compute(
        (groups * outputs, inputs, *size),
        lambda *i: weight[
            (i[0] // outputs * inputs + i[1], i[0] % outputs, *(n - 1 - at for n, at in zip(size, i[2:], strict=True)))
        ],
        "kernel_transform",
        tag.own(tag.INJECTIVE),
    )
    widths = [(n - 1 - sides[axis], n - 1 - sides[rank + axis] + extra[axis]) for axis, n in enumerate(size)]
    spread = dilate(data, (1, 1, *strides))
    padded = derive("nn.pad", spread, scalar(0, data.dtype), pad_width=[(0, 0), (0, 0), *widths], name="data_pad")
    space = spatial_letters(rank)
    return convolution(padded, turned, (1, 0, 1), (f"NC{space}", f"OI{space}"), groups, dtype)


def conv1d_transpose_ncw(
    data: Tensor, kernel: Tensor, stride: Pair, padding: Padding, out_dtype: str | None, output_padding: Pair
) -> Tensor:
    return _transposed(1, data, kernel, (stride, padding, output_padding), 1, out_dtype)


def conv2d_transpose_nchw(
    Input: Tensor, Filter: Tensor, strides: Pair, padding: Padding, out_dtype: str | None, output_padding: Pair
) -> Tensor:
    return _transposed(2, Input, Filter, (strides, padding, output_padding), 1, out_dtype)


def group_conv2d_transpose_nchw(
    data: Tensor,
    kernel: Tensor,
    stride: Pair,
    padding: Padding,
    out_dtype: str | None,
    output_padding: Pair,
    groups: int,
) -> Tensor:
    return _transposed(2, data, kernel, (stride, padding, output_padding), groups, out_dtype)


def conv3d_transpose_ncdhw(
    Input: Tensor, Filter: Tensor, strides: Pair, padding: Padding, out_dtype: str | None, output_padding: Pair
) -> Tensor:
    return _transposed(3, Input, Filter, (strides, padding, output_padding), 1, out_dtype)
