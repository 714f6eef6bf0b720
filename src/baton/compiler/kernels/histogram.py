"""Adding a tensor to its histograms: one pass for its extremes, which fix the bins, and one to count."""

from collections.abc import Callable, Iterator

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.compiler.kernels.registry import template
from baton.ir import loops, te
from baton.ir.loops import Expr
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.histogram import FIELDS, LEAST_EXPONENT, MASKED, MAX, MIN, NON_FINITE, ZEROS, Histogram, mask_level

_SHARE = 32_768  # Elements that are worth a task with a histogram of its own.
_MOST_SHARES = 32
_BLOCK = 1024  # Elements whose bins are worked out as vectors, before they are counted one by one.
_UNROLLED = 8
_COPIES = 4  # Of a histogram. Neighbours count in different ones, so that equal values do not wait on each other.
_INFINITY = float("inf")


@template(Histogram)
def histogram(k: KernelBuilder, attrs: Histogram, sink: Sink, data: te.Tensor, histograms: te.Tensor) -> None:
    """Three parallel loops. Each task counts into bins of its own, so none needs an atomic.

    parallel for row, share:
        extremes[row, share] = min and max of the share's elements
    parallel for row, share:
        for block in the share's blocks:
            places[:] = bin_of(block[:])            # as vectors, with bins that cover all the extremes
            for place in places:
                counts[row, share, place] += 1
    parallel for row:
        out[row, :] = rebinned(histograms[row, :]) + sum(counts[row, share, :] for each share)
    """
    work = _Counting(k, attrs, data, histograms)
    work.find_extremes()
    work.count()
    work.add_up(sink)


def _exponent(low: Expr, high: Expr) -> Expr:
    reach = loops.maximum(loops.maximum(-low, high), 2.0 ** (LEAST_EXPONENT - 1))
    return (reach.bitcast("int64") >> 52) - 1022


class _Counting:
    """A task has a channel, or a share of the elements if there are no channels."""

    def __init__(self, k: KernelBuilder, attrs: Histogram, data: te.Tensor, histograms: te.Tensor) -> None:
        self._k, self._attrs, self._data, self._old = k, attrs, data, histograms
        self._outer, self._rows, self._inner = attrs.extents(data.shape)
        self._width = dims.evaluate(histograms.shape[1], {})
        self._half = (self._width - FIELDS) // 2
        self._dtype = "float64" if data.dtype != "float32" and dtypes.itemsize(data.dtype) > 2 else "float32"
        self._lanes = k.target.lanes(self._dtype)
        self._floor = mask_level(data.dtype) if attrs.masks else -_INFINITY
        whole = attrs.axis is None
        self._shares = dims.maximum(dims.minimum(dims.ceildiv(self._inner, _SHARE), _MOST_SHARES), 1) if whole else 1
        self._copies = _COPIES if whole else 1
        self._extremes = k.scratch([self._rows, self._shares, 2], "float64")
        self._counts = k.scratch([self._rows, self._shares, self._width], "uint32")

    def _tasks(self) -> Iterator[tuple[Size, ...]]:
        return self._k.parallel([self._rows, self._shares], self._outer * self._inner + self._width)

    def _blocks(self, row: Size, share: Size) -> Iterator[tuple[Size, Callable[[Size], Expr]]]:
        """The length of each block of a task's elements, and a function that reads one of them."""
        k, extents = self._k, (self._outer, self._rows, self._inner)
        across = self._attrs.axis is not None and self._inner == 1
        length = self._outer if across else self._inner
        blocks = dims.ceildiv(length, _BLOCK)
        first = k.position(loops.index(share * blocks // self._shares))
        count = k.position(loops.index((share + 1) * blocks // self._shares - first))
        for line, block in k.grid([1 if across else self._outer, count]):
            start = (first + block) * _BLOCK

            def element(i: Size, line: Size = line, start: Size = start) -> Expr:
                before, after = (start + i, 0) if across else (line, start + i)
                position = (before * extents[1] + row) * extents[2] + after
                return k.variable(self._data[dims.unflatten(position, self._data.shape)].astype(self._dtype))

            yield k.position(loops.index(dims.minimum(length - start, _BLOCK))), element

    def _is_kept(self, value: Expr) -> Expr:
        return (value > self._floor) & (value < _INFINITY)

    def find_extremes(self) -> None:
        k, wide = self._k, 2 * self._lanes
        for row, share in self._tasks():
            lows, highs = (k.variable(loops.const(end, self._dtype), wide) for end in (_INFINITY, -_INFINITY))
            for length, element in self._blocks(row, share):
                for i in k.vectors(length, wide):
                    kept = k.variable(self._is_kept(value := element(i)))
                    low, high = loops.select(kept, value, _INFINITY), loops.select(kept, value, -_INFINITY)
                    k.assign(lows, loops.select(low < lows, low, lows))
                    k.assign(highs, loops.select(high > highs, high, highs))
            self._extremes[row, share, MIN] = loops.apply("reduce_min", lows) + 0.0  # No zero keeps its sign.
            self._extremes[row, share, MAX] = loops.apply("reduce_max", highs) + 0.0

    def _range(self, row: Size) -> tuple[Expr, Expr]:
        """Of the old values and the new."""
        k = self._k
        low, high = k.variable(self._old[row, MIN]), k.variable(self._old[row, MAX])
        for share in k.loop(self._shares):
            k.assign(low, loops.minimum(low, self._extremes[row, share, MIN]))
            k.assign(high, loops.maximum(high, self._extremes[row, share, MAX]))
        return low, high

    def _place(self, value: Expr, scale: Expr) -> Expr:
        """Where in a histogram `value` counts."""
        kept = self._is_kept(value)
        steps = loops.apply("floor", loops.select(kept, value, 0) * scale).astype("int32")
        steps = loops.select(value < 0, loops.minimum(steps, -1), steps)  # The product may have underflowed.
        masked = value <= self._floor if self._attrs.masks else loops.const(False, "bool")
        left_out = loops.select(masked, loops.const(MASKED, "int32"), NON_FINITE)
        return loops.select(kept, loops.select(value.equal(0), ZEROS, steps + (FIELDS + self._half)), left_out)

    def count(self) -> None:
        k, copies, lanes = self._k, self._copies, self._k.target.lanes("uint32")
        stride = dims.ceildiv(self._width, lanes) * lanes
        for row, share in self._tasks():
            power = 1022 + self._half.bit_length() - _exponent(*self._range(row))
            scale = k.variable((power << 52).bitcast("float64").astype(self._dtype))
            counts, places = k.scratch([copies * stride], "uint32"), k.scratch([_BLOCK + _UNROLLED], "uint32")
            for i in k.vectors(copies * stride, lanes):
                counts[i] = 0
            for length, element in self._blocks(row, share):
                for i in k.vectors(length, self._lanes):
                    places[i] = self._place(element(i), scale)
                for i in k.vector(_UNROLLED):
                    places[length + i] = MIN  # Which is no count, so that the loop below needs no tail.
                for group in k.loop(dims.ceildiv(length, _UNROLLED)):
                    for i in range(_UNROLLED):
                        place = k.position(places[group * _UNROLLED + i]) + i % copies * stride
                        counts[place] = counts[place] + 1
            for i in k.vectors(self._width, lanes):
                self._counts[row, share, i] = sum((counts[c * stride + i] for c in range(1, copies)), counts[i])

    def add_up(self, sink: Sink) -> None:
        k, old, half, lanes = self._k, self._old, self._half, self._k.target.lanes("float64")
        for (row,) in k.parallel([self._rows], self._width):
            low, high = self._range(row)
            shift = k.variable(loops.minimum(_exponent(low, high) - _exponent(old[row, MIN], old[row, MAX]), 31))
            total = k.scratch([self._width], "float64")
            for i in k.vectors(self._width, lanes):
                total[i] = loops.select(shift.equal(0) | loops.less(i, FIELDS), old[row, i], 0)
            for _ in k.when(shift > 0):
                for i in k.loop(2 * half):
                    place = k.position((loops.index(i - half) >> shift) + (FIELDS + half))
                    total[place] = total[place] + old[row, FIELDS + i]
            for share in k.loop(self._shares):
                for i in k.vectors(self._width, lanes):
                    total[i] = total[i] + self._counts[row, share, i].astype("float64")
            total[MIN], total[MAX] = low, high
            for i in k.vectors(self._width, lanes):
                sink((row, i), total[i])
