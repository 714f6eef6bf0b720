"""Depthwise convolution and pooling: windows over channels-last images, with a vector of channels in each register."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import and_

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.compiler.kernels.registry import Rowwise, template
from baton.compiler.kernels.work import Work
from baton.ir import Call, loops, te
from baton.ir.loops.shuffles import group_member
from baton.ir.te.autoschedule import with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.base import type_of
from baton.ops.pooling import Pool
from baton.ops.window import Window

WIDEST_WINDOW = 32  # A window's row is written out.
_FEWEST_PIXELS, _MOST_PIXELS = 6, 8  # Of a run. Fewer would wait on their own sums.

# Given a row of the window, a member of a group and a channel, returns how to add what a column sees to a total.
Combiner = Callable[[Shape, int, Size], Callable[[loops.Expr, loops.Expr, int], loops.Expr]]


def by_lines(call: Call) -> Rowwise:
    return Rowwise(dims.product(call.tensor_type.shape[:-2]), is_local=False)


def _pools_channel_vectors(call: Call) -> bool:
    return bool(call.attrs.layout == "NHWC" and call.attrs.pool_size[1] <= WIDEST_WINDOW)


@template(Pool, when=_pools_channel_vectors, rowwise=by_lines)
def pool(k: KernelBuilder, attrs: Pool, sink: Sink, data: te.Tensor) -> Iterator[Work]:
    def finish(indices: Shape, total: loops.Expr) -> None:
        sink(indices, attrs.finish(total, indices[1:3], data.shape[1:3], data.dtype))

    output, identity = attrs.infer(type_of(data)).shape, attrs.identity(data.dtype)
    yield slide(
        k, attrs.window, data, output, identity, lambda *_: lambda total, seen, _: attrs.combine(total, seen), finish
    )


def slide(
    k: KernelBuilder,
    window: Window,
    data: te.Tensor,
    output: Shape,
    identity: loops.Expr,
    combiner: Combiner,
    sink: Sink,
    group: int = 1,
) -> Work:
    """A run of neighbouring pixels is computed at once, so that each input is loaded once for all that see it.

    A channel sees each member of its `group` of neighbouring channels, which lie in one vector.

    for each line of the result, run of pixels, and vector of channels:
        acc[0:pixels] = identity
        for each row of the window, and column that the run sees:
            acc[pixel] = combine(acc[pixel], data[row, column])     # for each pixel that sees it
    """
    data, lanes = with_plain_rows(k, data), k.target.lanes(identity.dtype)
    *lines, width, channels = output

    def add_row(accumulators: list[loops.Var], row: Shape, left: Size, tap: Shape, channel: Size, inside: bool) -> None:
        uses: dict[int, list[tuple[loops.Var, int]]] = {}
        for pixel, total in enumerate(accumulators):
            for x in range(window.size[-1]):
                uses.setdefault(pixel * window.strides[-1] + x * window.dilation[-1], []).append((total, x))
        for member in range(group):
            combine = combiner(tap, member, channel)
            for column in sorted(uses):
                for _ in k.when(loops.within(left + column, data.shape[-2]) | inside):
                    loaded = k.variable(data[(*row, left + column, channel)].astype(identity.dtype))
                    seen = k.variable(group_member(loaded, group, member)) if group > 1 else loaded
                    for total, x in uses[column]:
                        k.assign(total, combine(total, seen, x))

    def line(number: Size) -> None:
        image, *place = dims.unflatten(number, lines)
        for first, pixels, inside in _runs(k, window, width, data.shape[-2]):
            for channel in k.vectors(channels, lanes):
                accumulators = [k.variable(identity, lanes) for _ in range(pixels)]
                for tap in k.grid(window.size[:-1]):
                    *row, left = window.position((*place, first), (*tap, 0))
                    for _ in k.when(reduce(and_, map(loops.within, row, data.shape[1:]))):
                        add_row(accumulators, (image, *row), left, tap, channel, inside)
                for pixel, total in enumerate(accumulators):
                    for _ in k.when(loops.less(first + pixel, width) | inside):
                        sink((image, *place, first + pixel, channel), total)

    return Work.by_row(k, dims.product(lines), width * channels * dims.product(window.size) * group // lanes, line)


def _runs(k: KernelBuilder, window: Window, outputs: Size, inputs: Size) -> Iterator[tuple[Size, int, bool]]:
    """The first pixel and the length of each run in a row, and whether a test has found it to lie inside the data.

    In a row of fixed width, the runs at the two ends get code of their own, and none needs a test.
    """
    spare = k.target.registers - window.size[-1] - 2  # Beside a row of weights. One that is too wide stays in memory.
    most = spare if _FEWEST_PIXELS <= spare < _MOST_PIXELS else _MOST_PIXELS
    if not isinstance(outputs, int):
        for first in (run * most for run in k.loop(dims.ceildiv(outputs, most))):
            left = first * window.strides[-1] - window.before[-1]
            stop = left + (most - 1) * window.strides[-1] + window.span[-1]
            fits = loops.less(-1, left) & loops.less(stop - 1, inputs) & loops.less(first + most - 1, outputs)
            yield from ((first, most, inside) for inside in k.either(fits))
        return
    count = -(-outputs // most)
    length = -(-outputs // count)
    yield 0, length, False
    yield from ((length + run * length, length, False) for run in k.loop(max(count - 2, 0)))
    if count > 1:
        yield (count - 1) * length, outputs - (count - 1) * length, False
