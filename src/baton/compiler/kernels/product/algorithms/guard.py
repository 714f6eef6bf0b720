"""The guard of the fast algorithms: it finds the outputs that may have drowned, and gives them the plain sum."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_

from baton.base import dims
from baton.base.dims import Size
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.work import Pieces, Range, Work
from baton.ir import loops, te
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.indexing import read_padded
from baton.ops.window import Window

_ROWS = 8  # That are summed together, so that they share the loads of the weights.
BLOCK_ROWS = 32
ENOUGH = 2  # Of a `Spread`: 1 for the inputs that an output ignores, and 1 for the rest.
_EXPONENT_AND_MORE = range(30, 20, -1)  # The bits of a float32 that give it to within a quarter.

# Takes the windows, how many there are, a loop over the places along K that count, and memory for the sums.
Multiply = Callable[[te.Tensor, Size, Callable[[], Iterator[Size]], te.Tensor], None]


class Patches:
    """A convolution's data as the left operand of a matrix product: a row for each output pixel, with its window."""

    def __init__(self, k: KernelBuilder, attrs: Product, data: te.Tensor) -> None:
        ones = (1,) * (data.ndim - 2)
        self._k, self._data, self.pixels = k, data, attrs.result_shape(data.shape)[:-1]
        self._window = attrs.window if attrs.kernel_size else Window(ones, ones, ones, (0, 0) * len(ones))
        self.count, self.depth = dims.product(self.pixels), dims.product(attrs.kernel_size) * data.shape[-1]
        self.columns = attrs.channels

    def elements(self, row: Size) -> Iterator[tuple[Size, Size, loops.Expr]]:
        """A vector loop over a row. Yields the place along the depth, the channel and the value."""
        k, window, data = self._k, self._window, self._data
        image, *position = dims.unflatten(row, self.pixels)
        for tap in k.grid(window.size):
            for channel in k.vectors(data.shape[-1], k.target.lanes(data.dtype)):
                index = (image, *window.position(position, tap), channel)
                element = read_padded(data, index, 0) if any(window.padding) else data[index]
                yield dims.flatten((*tap, channel), (*window.size, data.shape[-1])), channel, element


class Spread:
    """Whether a row's mass exceeds 1 for every output, whichever inputs that output ignores.

    No term counts for more than `share`, the reciprocal of `blind_spots`. Then the ignored ones add up to 1 at most.
    """

    def __init__(self, k: KernelBuilder, share: loops.Expr) -> None:
        self._k, self._share = k, k.variable(share)
        self.totals = k.variable(loops.const(0, "float32"), k.target.lanes("float32"))

    def add(self, term: loops.Expr) -> None:
        size = self._k.variable(loops.apply("abs", term))
        self._k.assign(self.totals, self.totals + loops.select(size > self._share, self._share, size))

    @property
    def suffices(self) -> loops.Expr:
        return loops.apply("reduce_add", self.totals) >= ENOUGH


def count(k: KernelBuilder, length: Size, holds: Callable[[Size], loops.Expr]) -> loops.Expr:
    """How many of the numbers below `length` a condition holds for."""
    lanes = k.target.lanes("int32")
    counts = k.variable(loops.const(0, "int32"), lanes)
    for i in k.vectors(length, lanes):
        k.assign(counts, counts + holds(i).astype("int32"))
    return k.variable(loops.apply("reduce_add", counts).astype("int64"))


def quantile(k: KernelBuilder, sizes: te.Tensor, share: loops.Expr) -> loops.Expr:
    """About the largest finite number that more than `share` of the `sizes` exceed, found bit by bit."""
    [length], found = sizes.shape, k.variable(loops.const(0, "int32"))
    for number in k.loop(len(_EXPONENT_AND_MORE)):
        trial = k.variable(found | (1 << _EXPONENT_AND_MORE[0]) >> loops.index(number).astype("int32"))
        larger = count(k, length, lambda i, trial=trial: sizes[i] > trial.bitcast("float32"))  # type: ignore[misc]
        k.assign(found, loops.select(larger.astype("float32") > share * length, trial, found))
    return k.variable(found.bitcast("float32"))


def repair(
    k: KernelBuilder,
    patches: Patches,
    rows: Range,
    is_drowned: Callable[[Size], loops.Expr],
    multiply: Multiply,
    sink: Sink,
) -> None:
    """Overwrite each of the `rows` that `is_drowned` with the plain sum.

    for each few rows:
        copy the windows of the drowned ones
        list the places along K where any has more than a zero      # sparse rows are the likeliest to drown
        sums = windows[:, places] @ weights[places]
    """
    lanes, groups = k.target.lanes("float32"), Pieces(rows, _ROWS)
    windows = k.scratch((_ROWS, patches.depth), "float32")
    sums = k.scratch((_ROWS, dims.ceildiv(patches.columns, lanes) * lanes), "float32")
    drowned, found = k.scratch([_ROWS], "int64"), k.counter()
    places, listed = k.scratch([patches.depth], "int64"), k.counter()

    def steps() -> Iterator[Size]:
        for number in k.loop(k.position(listed)):
            yield k.position(places[number])

    for group in groups.each(k):
        k.assign(found, 0)
        for row in group.each(k):
            for _ in k.when(is_drowned(row)):
                drowned[slot := k.position(found)] = row
                k.assign(found, found + 1)
                for step, _channel, element in patches.elements(row):
                    windows[slot, step] = element
        height = k.position(found)
        for _ in k.when(loops.less(0, height)):
            k.assign(listed, 0)
            for step in k.loop(patches.depth):
                k.write(places, (k.position(listed),), loops.index(step))
                values = (windows[dims.minimum(slot, height - 1), step] for slot in range(_ROWS))
                k.assign(listed, listed + reduce(or_, (value.not_equal(0) for value in values)).astype("int64"))
            multiply(windows, height, steps, sums)
            for slot in k.loop(height):
                pixel = dims.unflatten(k.position(drowned[slot]), patches.pixels)
                for column in k.vectors(patches.columns, lanes):
                    sink((*pixel, column), sums[slot, column])


def repairing(
    k: KernelBuilder,
    patches: Patches,
    is_drowned: Callable[[Size], loops.Expr],
    weight: Callable[[Size, Size], loops.Expr],
    sink: Sink,
) -> Work:
    """`repair` of all rows. `weight` takes a place along K and a column."""
    lanes, columns = k.target.lanes("float32"), patches.columns

    def multiply(windows: te.Tensor, height: Size, steps: Callable[[], Iterator[Size]], sums: te.Tensor) -> None:
        for vector in k.loop(dims.ceildiv(columns, lanes)):
            accumulators = [k.variable(loops.const(0, "float32"), lanes) for _ in range(_ROWS)]
            for step in steps():
                active = k.vector(lanes, k.piece(columns, lanes, vector))
                [weights] = [k.variable(weight(step, vector * lanes + lane).astype("float32")) for lane in active]
                for slot, accumulator in enumerate(accumulators):
                    k.assign(
                        accumulator, loops.fma(windows[dims.minimum(slot, height - 1), step], weights, accumulator)
                    )
            for slot, accumulator in enumerate(accumulators):
                for lane in k.vector(lanes):
                    k.write(sums, (slot, vector * lanes + lane), accumulator)

    return Work(patches.count, BLOCK_ROWS, lambda rows: repair(k, patches, rows, is_drowned, multiply, sink))
