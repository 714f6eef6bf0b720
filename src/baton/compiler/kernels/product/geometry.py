"""Which elements of a layer's tensors are the rows, the steps along K and the columns of its matrices."""

import copy
from collections.abc import Iterator
from typing import Protocol

from baton.base import dims
from baton.base.dims import Shape, Size, broadcast_indices
from baton.compiler.kernels.estimates import estimate, typical_size
from baton.compiler.kernels.work import Range, named
from baton.ir import loops
from baton.ir.te.kernel import KernelBuilder
from baton.ops.window import Window

_SHORT_DEPTH, _LONG_LINE = 80, 48


class Geometry(Protocol):
    """For each index into `batch`, a product of `rows` by `depth` by `columns`."""

    batch: Shape
    rows: Size
    depth: Shape
    columns: Size
    fresh: Size  # The steps of a row that the row before it did not read.

    def source(self, index: Shape, row: Size, step: Shape) -> Shape:
        """Where a step starts in the data."""

    def weights(self, index: Shape) -> Shape:
        """Which matrix of the weights it is."""

    def result(self, index: Shape, row: Size, column: Size) -> Shape: ...


class Matmul:
    """`group` values of K make a step. Leading axes that share their weights count as more rows."""

    def __init__(self, data: Shape, weight_batch: Shape, result: Shape, group: int = 1) -> None:
        self._data, self._weight_batch, self._result, self._group = data, weight_batch, result, group
        own = [axis for axis, size in enumerate(weight_batch, len(result) - 2 - len(weight_batch)) if size != 1]
        self.batch, self._rows = result[: own[-1] + 1 if own else 0], result[own[-1] + 1 if own else 0 : -1]
        self.rows, self.fresh, self.columns = dims.product(self._rows), dims.ceildiv(data[-1], group), result[-1]
        self.depth: Shape = (self.fresh,)

    def source(self, index: Shape, row: Size, step: Shape) -> Shape:
        position = broadcast_indices(self._data[:-1], self._result[:-1], self.result(index, row, 0)[:-1])
        return (*position, step[0] * self._group)

    def weights(self, index: Shape) -> Shape:
        return broadcast_indices(self._weight_batch, self._result[:-2], (*index, *[0] * (len(self._rows) - 1)))

    def result(self, index: Shape, row: Size, column: Size) -> Shape:
        return (*index, *dims.unflatten(row, self._rows), column)


class Convolution:
    """A row for each output pixel, whose window in the padded data is K. Each group has a matrix of its own."""

    def __init__(self, window: Window, groups: int, channels: Size, result: Shape, group: int = 1) -> None:
        self._window, self._pixels, self._inputs, self._group = window, result[:-1], channels // groups, group
        self._line: Shape = ()
        *taps, run = runs(window, groups, self._inputs, group)
        self.batch: Shape = (groups,)
        self.rows, self.columns = dims.product(self._pixels), result[-1] // groups
        self.depth: Shape = (*taps, dims.ceildiv(run, group))
        self.fresh = dims.ceildiv(self._inputs * dims.product(map(min, window.size, window.strides)), group)

    def source(self, index: Shape, row: Size, step: Shape) -> Shape:
        image, *pixel = self._pixel(row)
        return (
            image,
            *self._window.padded_position(pixel, step[:-1]),
            index[0] * self._inputs + step[-1] * self._group,
        )

    def weights(self, index: Shape) -> Shape:
        return index

    def result(self, index: Shape, row: Size, column: Size) -> Shape:
        return (*self._pixel(row), index[0] * self.columns + column)

    def _pixel(self, row: Size) -> Shape:
        return (*self._line, row) if self._line else dims.unflatten(row, self._pixels)

    def by_lines(self, k: KernelBuilder, rows: Range) -> Iterator[tuple[Geometry, Range]]:
        """Where K is short, finding each row's pixel would cost as much as its sum. Along a line, a row is its x."""
        *lines, width = self._pixels
        if estimate(dims.product(self.depth)) > _SHORT_DEPTH or typical_size(self._pixels[1:])[-1] < _LONG_LINE:
            yield self, rows
            return
        stop = rows.first + rows.count
        for line in k.between(loops.index(rows.first // width), loops.index(dims.ceildiv(stop, width))):
            along = copy.copy(self)
            along._line = tuple(named(k, each) for each in dims.unflatten(line, lines))
            first = named(k, dims.maximum(rows.first - line * width, 0))
            yield along, Range(first, named(k, dims.minimum(stop - line * width, width) - first), 0, rows.most)


def runs(window: Window, groups: int, inputs: Size, group: int) -> Shape:
    """A window and the inputs of a group, as runs of neighbours in memory. Each run starts a step."""
    if inputs % group != 0 and groups == window.dilation[-1] == 1:
        return (*window.size[:-1], 1, window.size[-1] * inputs)
    return (*window.size, inputs)
