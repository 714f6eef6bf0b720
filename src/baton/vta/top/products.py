"""Convolutions and dense layers on packed tensors, whose last two axes are one block of the matrix unit.

Data is [N/n, C/c, H, W, n, c] and a kernel [O/o, I/i, H, W, o, i]. A dense layer has no H and W.
"""

import math
from collections.abc import Sequence
from typing import Any

from baton import BatonError, autotvm, relay, te, topi

TAG = "vta_product"

Pair = int | Sequence[int]


@autotvm.register_topi_compute("conv2d_packed.vta")
def conv2d_packed(
    cfg: Any, data: Any, kernel: Any, strides: Pair, padding: Pair, dilation: Pair, layout: str, out_dtype: str
) -> Any:
    if not topi.utils.nchw_pack_layout(layout):
        raise BatonError(f"conv2d_packed takes a layout such as NCHW1n16c, not {layout}")
    return _convolution(cfg, _staged(data, kernel, 1, padding), kernel, strides, dilation, 1, out_dtype)


@autotvm.register_topi_compute("group_conv2d_packed.vta")
def group_conv2d_packed(
    cfg: Any, data: Any, kernel: Any, strides: Pair, padding: Pair, dilation: Pair, group: int, out_dtype: str
) -> Any:
    """Each group has whole blocks of channels."""
    return _convolution(cfg, _staged(data, kernel, group, padding), kernel, strides, dilation, group, out_dtype)


@autotvm.register_topi_compute("conv2d_transpose_packed.vta")
def conv2d_transpose_packed(
    cfg: Any, data: Any, kernel: Any, strides: Pair, padding: Pair, out_dtype: str, output_padding: Pair = (0, 0)
) -> Any:
    """The kernel comes with its output channels first, and with its rows and columns already reversed."""
    sides = zip(relay.nn.get_pad_tuple2d(padding), kernel.shape[2:4] * 2, (0, 0, *_pair(output_padding)), strict=False)
    margins = [size - 1 - cut + more for cut, size, more in sides]
    return _convolution(cfg, _staged(data, kernel, 1, margins, strides), kernel, 1, 1, 1, out_dtype)


@autotvm.register_topi_compute("dense_packed.vta")
def dense_packed(cfg: Any, data: Any, weight: Any, bias: Any = None, out_dtype: str | None = None) -> Any:
    """A `bias` is [1, O/o, n, o], or has the shape of the result."""
    _check(data, weight, 4, 1)
    staged, wide = te.compute(data.shape, lambda *at: data(*at), "staged"), out_dtype or "int32"
    block, lane = te.reduce_axis((0, weight.shape[1]), "block"), te.reduce_axis((0, weight.shape[3]), "lane")

    def total(b: Any, o: Any, bi: Any, oi: Any) -> Any:
        product = staged[b, block, bi, lane].astype(wide) * weight[o, block, oi, lane].astype(wide)
        return te.sum(product, axis=[block, lane])

    shape = data.shape[0], weight.shape[0], data.shape[2], weight.shape[2]
    cfg.add_flop(2 * math.prod(shape) * weight.shape[1] * weight.shape[3])
    sums = te.compute(shape, total, "sums", attrs={TAG: ((1, 1), (1, 1), 1)})
    return sums if bias is None else topi.add(sums, bias)


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _check(data: Any, kernel: Any, rank: int, groups: int) -> None:
    shapes = f"the data is {list(data.shape)} and the weight {list(kernel.shape)}"
    if (data.ndim, kernel.ndim) != (rank, rank) or not all(isinstance(n, int) for n in (*data.shape, *kernel.shape)):
        raise BatonError(f"packed operands have {rank} axes of fixed sizes, and {shapes}")
    if (data.shape[1], data.shape[-1]) != (kernel.shape[1] * groups, kernel.shape[-1]) or kernel.shape[0] % groups:
        raise BatonError(f"the channels do not match{f' in {groups} groups' if groups > 1 else ''}: {shapes}")


def _staged(data: Any, kernel: Any, groups: int, padding: Pair, spacing: Pair = 1) -> Any:
    """The data as the input buffer holds it: with zeros around its pixels, and between them."""
    _check(data, kernel, 6, groups)
    top, left, bottom, right = relay.nn.get_pad_tuple2d(padding)
    (down, across), (height, width) = _pair(spacing), data.shape[2:4]
    rows, columns = (height - 1) * down + 1, (width - 1) * across + 1

    def pixel(b: Any, c: Any, h: Any, w: Any, *lanes: Any) -> Any:
        y, x = h - top, w - left
        inside = te.all(y >= 0, y < rows, x >= 0, x < columns, y % down < 1, x % across < 1)
        return te.if_then_else(inside, data(b, c, y // down, x // across, *lanes), te.const(0, data.dtype))

    return te.compute((*data.shape[:2], top + rows + bottom, left + columns + right, *data.shape[4:]), pixel, "staged")


def _convolution(cfg: Any, staged: Any, kernel: Any, strides: Pair, dilation: Pair, groups: int, wide: str) -> Any:
    (down, across), (taller, wider) = _pair(strides), _pair(dilation)
    outputs, inputs, rows, columns, output_lanes, input_lanes = kernel.shape
    height = (staged.shape[2] - (rows - 1) * taller - 1) // down + 1
    width = (staged.shape[3] - (columns - 1) * wider - 1) // across + 1
    if min(height, width) < 1:
        raise BatonError(f"a kernel of {rows} x {columns} does not fit in {staged.shape[2]} x {staged.shape[3]} pixels")
    extents = {"block": inputs, "row": rows, "column": columns, "lane": input_lanes}
    axes = block, row, column, lane = [te.reduce_axis((0, extent), name) for name, extent in extents.items()]

    def total(b: Any, o: Any, h: Any, w: Any, bi: Any, oi: Any) -> Any:
        channel = block if groups == 1 else o // (outputs // groups) * inputs + block
        pixel = staged[b, channel, h * down + row * taller, w * across + column * wider, bi, lane]
        return te.sum(pixel.astype(wide) * kernel[o, block, row, column, oi, lane].astype(wide), axis=axes)

    shape = staged.shape[0], outputs, height, width, staged.shape[4], output_lanes
    cfg.add_flop(2 * math.prod(shape) * math.prod(extents.values()))
    return te.compute(shape, total, "sums", attrs={TAG: ((down, across), (taller, wider), groups)})
