"""Depthwise convolution and pooling: windows over channels-last images, with a vector of channels in each register."""

from collections.abc import Callable, Iterator

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.compiler.kernels.registry import Rowwise, template
from baton.compiler.kernels.work import Work
from baton.ir import Call, loops, te
from baton.ir.te.autoschedule import with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.base import type_of
from baton.ops.pooling import Pool
from baton.ops.window import Window

WIDEST_WINDOW = 32  # A window's row is written out.
_MOST_PIXELS = 8

# Given a row of the window and a channel, returns how to add to a total what is seen at a column of that row.
Combiner = Callable[[Size, Size], Callable[[loops.Expr, loops.Expr, int], loops.Expr]]


def by_lines(call: Call) -> Rowwise:
    return Rowwise(dims.product(call.tensor_type.shape[:2]), is_local=False)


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
) -> Work:
    """A run of neighbouring pixels is computed at once, so that each input is loaded once for all that see it.

    for each line of the result, run of pixels, and vector of channels:
        acc[0:pixels] = identity
        for each row of the window, and column that the run sees:
            acc[pixel] = combine(acc[pixel], data[row, column])     # for each pixel that sees it
    """
    data, lanes = with_plain_rows(k, data), k.target.lanes(identity.dtype)
    images, height, width, channels = output

    def line(number: Size) -> None:
        image, y = dims.unflatten(number, (images, height))
        for first, pixels in _runs(k, window, width):
            top, left = window.position((y, first), (0, 0))
            uses: dict[int, list[tuple[int, int]]] = {}
            for pixel in range(pixels):
                for x in range(window.size[1]):
                    uses.setdefault(pixel * window.strides[1] + x * window.dilation[1], []).append((pixel, x))
            for channel in k.vectors(channels, lanes):
                accumulators = [k.variable(identity, lanes) for _ in range(pixels)]
                for tap in k.loop(window.size[0]):
                    row = top + tap * window.dilation[0]
                    for _ in k.when(loops.within(row, data.shape[1])):
                        combine = combiner(tap, channel)
                        for column in sorted(uses):
                            for _ in k.when(loops.within(left + column, data.shape[2])):
                                seen = k.variable(data[image, row, left + column, channel].astype(identity.dtype))
                                for pixel, x in uses[column]:
                                    k.assign(accumulators[pixel], combine(accumulators[pixel], seen, x))
                for pixel, total in enumerate(accumulators):
                    for _ in k.when(loops.less(first + pixel, width)):
                        sink((image, y, first + pixel, channel), total)

    return Work.by_row(k, images * height, width * channels * dims.product(window.size) // lanes, line)


def _runs(k: KernelBuilder, window: Window, outputs: Size) -> Iterator[tuple[Size, int]]:
    """`(first pixel, length)` of each run in a row. The runs at the two ends get code of their own, without tests."""
    most = max(1, min(_MOST_PIXELS, k.target.registers - window.size[1] - 2))
    if not isinstance(outputs, int):
        yield from ((run * most, most) for run in k.loop(dims.ceildiv(outputs, most)))
        return
    count = -(-outputs // most)
    length = -(-outputs // count)
    yield 0, length
    yield from ((length + run * length, length) for run in k.loop(max(count - 2, 0)))
    if count > 1:
        yield (count - 1) * length, outputs - (count - 1) * length
