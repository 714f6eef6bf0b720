"""Integer matrix products and convolutions, on the register tile with a dot product for its multiply-add."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.kernels.matmul import batched_product, blocked_product, in_memory
from baton.kernels.registry import template
from baton.kernels.sliding import slide
from baton.kernels.tile import Tile, estimate
from baton.ops.base import type_of
from baton.ops.indexing import read_padded
from baton.ops.integer import DotConv, DotMatmul, IntegerDepthwiseConv
from baton.target import Target
from baton.te.autoschedule import materialize, store, with_plain_rows
from baton.te.kernel import Kernel, Memory, Sink

_FEW_CHANNELS = 4


class DotTile(Tile):
    """A step along its depth is a word of the panel, and as many neighbours of the left operand."""

    @classmethod
    def of_width(cls, target: Target, dtype: str, width: int) -> Tile:
        """Leaves two more registers, for products that have yet to be added."""
        tile = super().of_width(target, dtype, width)
        return replace(tile, rows=max(1, min(tile.rows, (target.registers - 3) // tile.vectors - 1)))

    def operand(self, value: loops.Expr) -> loops.Expr:
        return value

    def multiply_add(self, scale: loops.Expr, weight: loops.Expr, total: loops.Expr) -> loops.Expr:
        return loops.dot(scale, weight, total)


class _SmallDotTile(DotTile):
    def multiply_add(self, scale: loops.Expr, weight: loops.Expr, total: loops.Expr) -> loops.Expr:
        return loops.dot(scale, weight, total, small=True)


def neighbours(k: Kernel, data: te.Tensor, indices: Shape) -> loops.Expr:
    """The 32 bits of `data` from `indices` on, as a short vector."""
    return replace(k.inline(data[indices], {}), lanes=4 // dtypes.itemsize(data.dtype))


def _with_slack(k: Kernel, shape: Shape, dtype: str) -> Memory:
    """Memory whose last word may be read whole. Whatever follows a row meets weights of zero."""
    return k.view(k.allocate(dtype, dims.product(shape) + 4), shape)


def _readable(k: Kernel, data: te.Tensor, whole_words: bool) -> te.Tensor:
    if whole_words:
        return with_plain_rows(k, data)
    copy = _with_slack(k, data.shape, data.dtype)
    store(k, data, copy)
    return copy


@template(DotMatmul)
def dot_matmul(k: Kernel, attrs: DotMatmul, sink: Sink, data: te.Tensor, panels: te.Tensor) -> None:
    result, group = attrs.infer(type_of(data), type_of(panels)), dtypes.itemsize(panels.dtype)
    data, words = _readable(k, data, data.shape[-1] % group == 0), (*data.shape[:-1], panels.shape[-2])
    kind = _SmallDotTile if attrs.small_weights else DotTile
    batched_product(k, result, words, lambda i: neighbours(k, data, (*i[:-1], i[-1] * group)), panels, sink, kind)


@template(DotConv, when=lambda call: type(call.attrs) is DotConv)
def dot_conv(k: Kernel, attrs: DotConv, sink: Sink, data: te.Tensor, panels: te.Tensor, zero_point: te.Tensor) -> None:
    pixels, window = attrs.infer(*map(type_of, (data, panels, zero_point))).shape[:-1], attrs.window
    inputs, outputs = data.shape[-1] // attrs.groups, attrs.channels // attrs.groups
    group, panels = dtypes.itemsize(panels.dtype), in_memory(k, panels)
    *taps, run = attrs.depth(inputs, group)
    padded = _padded(k, attrs, data, zero_point, window.reach(pixels[1:]), inputs % group == 0)

    def left(index: Shape, row: Size, step: Shape) -> loops.Expr:
        image, *position = dims.unflatten(row, pixels)
        channel = index[0] * inputs + step[-1] * group
        return neighbours(k, padded, (image, *window.padded_position(position, step[:-1]), channel))

    def finish(index: Shape, row: Size, column: Size, total: loops.Expr) -> None:
        sink((*dims.unflatten(row, pixels), index[0] * outputs + column), total)

    depth, rows = (*taps, dims.ceildiv(run, group)), dims.product(pixels)
    new_words = dims.ceildiv(inputs * dims.product(map(min, window.size, window.strides)), group)
    kind = _SmallDotTile if attrs.small_weights else DotTile
    blocked_product(k, "int32", (attrs.groups,), rows, depth, outputs, left, panels, finish, new_words, kind)


def _padded(
    k: Kernel, attrs: DotConv, data: te.Tensor, zero_point: te.Tensor, reach: Shape, whole_words: bool
) -> te.Tensor:
    """The input with its zero point around it, so that the inner loop tests nothing."""
    images, channels = data.shape[0], data.shape[-1]

    def element(image: Size, *rest: Size) -> loops.Expr:
        inside = [index - before for index, before in zip(rest[:-1], attrs.window.before, strict=True)]
        return read_padded(data, (image, *inside, rest[-1]), zero_point[()])

    if estimate(channels) <= _FEW_CHANNELS and not k.is_stored(data):
        # Probably a channels-first image: it is computed plane by plane, in vectors, and then interleaved.
        planes = materialize(k, te.compute((images, channels, *reach), lambda n, c, *i: element(n, *i, c)))
        copy = _with_slack(k, (images, *reach, channels), data.dtype)
        for image, *outer in k.parallel((images, *reach[:-1]), reach[-1] * channels):
            for x, channel in k.grid((reach[-1], channels), _FEW_CHANNELS):
                k.write(copy, (image, *outer, x, channel), planes[(image, channel, *outer, x)])
        return copy
    return _readable(k, te.compute((images, *reach, channels), element) if any(attrs.padding) else data, whole_words)


@template(IntegerDepthwiseConv)
def integer_depthwise_conv(
    k: Kernel, attrs: IntegerDepthwiseConv, sink: Sink, data: te.Tensor, weight: te.Tensor, zero_point: te.Tensor
) -> None:
    """There is no depth to take dot products along. The sums are below 2**24, so float32 holds them exactly."""
    shape, weight = attrs.infer(*map(type_of, (data, weight, zero_point))).shape, with_plain_rows(k, weight)

    def combiner(y: Size, channel: Size) -> Callable[[loops.Expr, loops.Expr, int], loops.Expr]:
        row = [k.variable(weight[y, x, 0, channel].astype("float32")) for x in range(attrs.kernel_size[1])]
        zero = k.variable(zero_point[()].astype("float32"))
        return lambda total, seen, x: loops.fma(seen - zero, row[x], total)

    slide(k, attrs.window, data, shape, loops.const(0, "float32"), combiner, sink)
