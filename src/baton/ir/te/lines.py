"""Working on the lines of a tensor side by side, one in each lane, so that no value has to cross the lanes."""

from collections.abc import Callable

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.ir.loops import Expr
from baton.ir.loops.shuffles import transposed
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ir.te.spaces import Space, is_below, positions_in, probes
from baton.ir.te.tensor import Tensor

Element = Callable[[Size, Size], Expr]

WIDE_VECTORS = 4  # Side by side, they keep the core busy, and fetch whole cache lines from rows that lie far apart.


def turn_square(kernel: KernelBuilder, dtype: str, height: Size, width: Size, element: Element, sink: Sink) -> None:
    """Reads `element(row, column)` in vectors down the columns, and hands it to `sink` in vectors along the rows."""
    lanes = kernel.target.lanes(dtype)
    square = kernel.scratch([lanes, lanes], dtype, stack=True)
    for column in kernel.loop(width):
        for row in kernel.vectors(height, lanes):
            square[column, row] = element(row, column)
    transpose_in_place(kernel, square, lanes)
    for row in kernel.loop(height):
        for column in kernel.vectors(width, lanes):
            sink((row, column), square[row, column])


def transpose_in_place(kernel: KernelBuilder, square: Memory, lanes: int) -> None:
    columns = [kernel.variable(square[column, row]) for column in range(lanes) for row in kernel.vector(lanes)]
    for row, turned in enumerate(transposed(kernel, columns)):
        for column in kernel.vector(lanes):
            square[row, column] = turned


def _turn(kernel: KernelBuilder, dtype: str, height: Size, width: Size, element: Element, sink: Sink) -> None:
    """`turn_square`, for a matrix of any size."""
    lanes = kernel.target.lanes(dtype)

    def square(down: Size, across: Size) -> None:
        def shifted(row: Size, column: Size) -> tuple[Size, Size]:
            return down * lanes + row, across * lanes + column

        sizes = kernel.piece(height, lanes, down), kernel.piece(width, lanes, across)
        turn_square(kernel, dtype, *sizes, lambda *i: element(*shifted(*i)), lambda i, x: sink(shifted(*i), x))

    for corner in kernel.grid([dims.ceildiv(height, lanes), dims.ceildiv(width, lanes)]):
        square(*corner)


class Lines:
    """The lines of `data` along `axis`, in blocks of `lanes`. A block is a point of the grid `blocks`."""

    def __init__(self, kernel: KernelBuilder, data: Tensor, axis: int) -> None:
        self._kernel, self._data, self._axis = kernel, data, axis
        axes, indices = probes(data.shape)
        read = positions_in(kernel.inline(data[indices], {}))
        self._space = Space([*axes[:axis], *axes[axis + 1 :]], [*read, dims.flatten(indices, data.shape)])
        along, across = ([dims.coefficient(each, x) for each in read if x] for x in (axes[axis], self._space.last))
        *outer, self._count = self._space.shape
        self.lanes = kernel.target.lanes(data.dtype)
        self._turns_in = self.lanes > 1 and 1 in along and not {0, 1}.issuperset(across)
        self._turns_out = self.lanes > 1 and all(size == 1 for size in data.shape[axis + 1 :])
        is_wide = not (self._turns_in or self._turns_out or is_below(self._count, 2 * WIDE_VECTORS * self.lanes))
        self.lanes *= WIDE_VECTORS if is_wide and self.lanes > 1 else 1
        self.blocks: Shape = (*outer, dims.ceildiv(self._count, self.lanes))

    def _at(self, block: Shape, step: Size, lane: Size) -> Shape:
        others = self._space.indices((*block[:-1], block[-1] * self.lanes + lane))
        return (*others[: self._axis], step, *others[self._axis :])

    def read(self, block: Shape, first: Size, count: Size, into: Memory) -> None:
        """`into[step, lane]` gets element `first + step` of that lane's line. Lanes without one keep what they held."""
        kernel, active = self._kernel, self._kernel.piece(self._count, self.lanes, block[-1])

        def element(step: Size, lane: Size) -> Expr:
            return self._data[self._at(block, first + step, lane)]

        if self._turns_in:
            _turn(kernel, into.dtype, count, active, element, kernel.sink(into))
            return
        for step in kernel.loop(count):
            for lane in kernel.vectors(active, self.lanes):
                into[step, lane] = element(step, lane)

    def write(self, block: Shape, count: Size, dtype: str, element: Element, sink: Sink) -> None:
        """Hand over `element(step, lane)`, for a result whose lines have `count` steps."""
        kernel, active = self._kernel, self._kernel.piece(self._count, self.lanes, block[-1])

        def finish(place: Shape, value: Expr) -> None:
            sink(self._at(block, place[1], place[0]), value)

        if self._turns_out and count != 1:
            _turn(kernel, dtype, active, count, lambda lane, step: element(step, lane), finish)
            return
        for step in kernel.loop(count):
            for lane in kernel.vectors(active, kernel.target.lanes(self._data.dtype)):
                finish((lane, step), element(step, lane))
