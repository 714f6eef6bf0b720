"""Pooling one axis at a time: a window of 13 x 13 takes 26 steps, not 169. It suits any number of channels."""

from collections.abc import Iterator
from functools import reduce
from operator import and_

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.registry import Rowwise, template
from baton.compiler.kernels.sliding import WIDEST_WINDOW, by_lines
from baton.compiler.kernels.work import TASK_OPERATIONS, Pieces, Range, Work
from baton.ir import Call, loops, te
from baton.ir.te.autoschedule import in_memory, produce, with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ir.te.spaces import is_below
from baton.ops.base import type_of
from baton.ops.pooling import Pool

_LINE_STEPS = 4  # What it costs to keep a pixel of the line in between.
_FEWEST_CHANNELS = 5  # That are worth a vector of their own.
_KEPT_ELEMENTS = 1024  # Loads that straddle a recent store would wait for it, so short lines go several at a time.
_UNROLLED_TAPS = 4


def _is_worth_separating(call: Call) -> bool:
    attrs, shape = call.attrs, call.tensor_type.shape
    first, window = attrs.axes[0], attrs.window
    is_plain = attrs.axes == list(range(first, first + attrs.rank)) and first + attrs.rank >= len(shape) - 1
    if attrs.rank == 1 or not is_plain:
        return False
    height, width = dims.product(window.size[:-1]), window.size[-1]
    saves = is_below(height * window.strides[-1] + width + _LINE_STEPS, estimate(height * width))
    return saves or attrs.layout != "NHWC" or is_below(shape[-1], _FEWEST_CHANNELS)


def _rowwise(call: Call) -> Rowwise | None:
    return by_lines(call) if call.attrs.layout == "NHWC" else None


@template(Pool, when=_is_worth_separating, rowwise=_rowwise, preferred=True)
def pool(k: KernelBuilder, attrs: Pool, sink: Sink, data: te.Tensor) -> Iterator[Work]:
    """
    parallel for each line of the result:
        line[x, :] = combine(data[row, x, :] for each row of the window)        # with the identity as its padding
        sink(combine(line[x * stride + tap, :] for each tap))
    """
    if k.target.scalar:  # Memory comes first.
        produce(k, attrs.compute(data), sink)
    else:
        yield _Pooling(k, attrs, sink, data).work()


class _Pooling:
    def __init__(self, k: KernelBuilder, attrs: Pool, sink: Sink, data: te.Tensor) -> None:
        self.k, self.attrs, self.sink, self.window = k, attrs, sink, attrs.window
        self.identity, self.axis = attrs.identity(data.dtype), attrs.axes[-1]
        self.lanes, output = k.target.lanes(self.identity.dtype), attrs.infer(type_of(data)).shape
        self.lines, self.width, self.inner = output[: self.axis], output[self.axis], output[self.axis + 1 :]
        self.channels = dims.product(self.inner)
        self.is_flat = is_below(self.channels, self.lanes)  # A vector then runs across the pixels.
        self.data = in_memory(k, data) if self.is_flat and self.channels != 1 else with_plain_rows(k, data)
        self.start, self.stop = self.window.before[-1], self.window.before[-1] + data.shape[self.axis]
        self.padded = dims.maximum(self.window.reach(attrs.spatial(output))[-1], self.stop)

    def work(self) -> Work:
        k, size = self.k, estimate(self.padded * self.channels)

        def compute(rows: Range) -> None:
            pieces = Pieces(rows, max(_KEPT_ELEMENTS // size, 1))
            kept = k.scratch([pieces.most, self.padded, self.channels], self.identity.dtype)
            for piece in pieces.each(k):
                for phase in (self._combine_rows, self._combine_columns):
                    for row in k.loop(piece.count):
                        phase(dims.unflatten(piece.first + row, self.lines), kept, row)

        steps = estimate(dims.product(self.window.size[:-1])) + self.window.size[-1]
        return Work(dims.product(self.lines), max(TASK_OPERATIONS * 2 // (size * steps), 1), compute)

    def _pixels(self, count: Size) -> Iterator[tuple[Size, Size]]:
        """Each pixel and channel, in vectors."""
        k = self.k
        if self.is_flat:
            yield from ((i // self.channels, i % self.channels) for i in k.vectors(count * self.channels, self.lanes))
        else:
            yield from ((x, channel) for x in k.loop(count) for channel in k.vectors(self.channels, self.lanes))

    def _combine_rows(self, line: Shape, kept: Memory, row: Size) -> None:
        k, window, first = self.k, self.window, self.attrs.axes[0]
        for begin, end in ((0, self.start), (self.stop, self.padded)):
            for x, channel in self._pixels(end - begin):
                kept[row, begin + x, channel] = self.identity
        for x, channel in self._pixels(self.stop - self.start):
            total = k.variable(self.identity, self.lanes)
            for tap in k.grid(window.size[:-1], _UNROLLED_TAPS):
                place = window.position((*line[first:], 0), (*tap, 0))[:-1]
                for _ in k.when(reduce(and_, map(loops.within, place, self.data.shape[first:]))):
                    seen = self.data[*line[:first], *place, x, *[channel] * len(self.inner)]
                    k.assign(total, self.attrs.combine(total, seen.astype(total.dtype)))
            kept[row, self.start + x, channel] = total

    def _combine_columns(self, line: Shape, kept: Memory, row: Size) -> None:
        k, attrs, window = self.k, self.attrs, self.window
        for x, channel in self._pixels(self.width):
            total = k.variable(kept[row, x * window.strides[-1], channel], self.lanes)
            for (tap,) in k.grid([window.size[-1] - 1], WIDEST_WINDOW):
                seen = kept[row, x * window.strides[-1] + (tap + 1) * window.dilation[-1], channel]
                k.assign(total, attrs.combine(total, seen))
            indices = (*line, x, *[channel] * len(self.inner))
            place, size = attrs.spatial(indices), attrs.spatial(self.data.shape)
            self.sink(indices, attrs.finish(total, place, size, self.data.dtype))
