"""What the templates of the balanced products share: reading the rows of the data, and scaling each to length 1."""

from collections.abc import Iterator
from dataclasses import dataclass

from baton import dims, loops, te
from baton.dims import Size
from baton.kernels.matmul import in_memory
from baton.kernels.tile import RowTiles, Tile, estimate, typical
from baton.ops.balanced import BalancedProduct
from baton.ops.indexing import read_padded
from baton.te.autoschedule import with_plain_rows
from baton.te.kernel import Kernel, Sink

_EXPONENT = 0x7F800000  # The bits of a float32.
_LARGEST_SCALE = 0x7E000000  # It still has a reciprocal.
_ENOUGH_TASKS = 12


@dataclass(frozen=True)
class Row:
    """`values * inverse` has a length of about 1. `scale` undoes that, and is NaN if a value is not finite."""

    values: te.Tensor
    scale: loops.Expr
    inverse: loops.Expr


class Rows:
    """The left operand as a matrix: a row for each output pixel, which holds its window."""

    def __init__(self, k: Kernel, attrs: BalancedProduct, sink: Sink, data: te.Tensor, scales: te.Tensor) -> None:
        self._k, self._attrs, self._sink, self._data = k, attrs, sink, with_plain_rows(k, data)
        self._scales, self._lanes = in_memory(k, scales), k.target.lanes(data.dtype)
        self._pixels = (data.shape[0], *attrs.window.output_shape(data.shape[1:-1]))
        self.count, self.depth = dims.product(self._pixels), estimate(scales.shape[0] - attrs.channels)

    def read(self, row: Size, length: int) -> Row:
        """The row, times the depth's scales, with zeros to fill `length`."""
        k, lanes, zero = self._k, self._lanes, loops.const(0, "float32")
        values = k.scratch([length], "float32")
        for step in k.vectors(length - self.depth // lanes * lanes, lanes):
            values[self.depth // lanes * lanes + step] = zero
        totals, tops = k.variable(zero, lanes), k.variable(zero, lanes)
        for step, element in self._window(row):
            values[step] = value = k.variable(element * self._scales[step])
            size = k.variable(loops.apply("abs", value))
            k.assign(totals, totals + size)
            k.assign(tops, loops.select(size > tops, size, tops))
        # The geometric mean of the sum and the largest is near the length, and unlike squares it stays in range.
        total, top = k.variable(loops.apply("reduce_add", totals)), loops.apply("reduce_max", tops.bitcast("int32"))
        bits = k.variable(loops.minimum(((total.bitcast("int32") >> 1) + (top >> 1)) & _EXPONENT, _LARGEST_SCALE))
        spoiled = total.not_equal(total) | top.equal(_EXPONENT)
        scale = loops.select(spoiled, float("nan"), bits.bitcast("float32"))
        return Row(values, k.variable(scale), k.variable((0x7F000000 - bits).bitcast("float32")))

    def _window(self, row: Size) -> Iterator[tuple[Size, loops.Expr]]:
        k, window, channels = self._k, self._attrs.window, self._data.shape[-1]
        image, *position = dims.unflatten(row, self._pixels)
        for tap in k.grid(window.size):
            for channel in k.vectors(channels, self._lanes):
                index = (image, *window.position(position, tap), channel)
                element = read_padded(self._data, index, 0) if any(window.padding) else self._data[index]
                yield dims.flatten((*tap, channel), (*window.size, channels)), element

    def finish(self, row: Size, column: Size, total: loops.Expr, scale: loops.Expr) -> None:
        self._sink((*dims.unflatten(row, self._pixels), column), total * self._scales[self.depth + column] * scale)


def private_blocks(k: Kernel, rows: Size, tile: Tile, row_bytes: int, weight_bytes: int, tuned: int) -> RowTiles | None:
    """Blocks that a task can take from start to finish, if they have enough rows to pay for reading all the weights.

    Otherwise all the rows are prepared first, and the tasks share out the weights.
    """
    share, cache = typical(rows) // _ENOUGH_TASKS, k.target.l2_bytes
    if weight_bytes <= cache // 2 and share >= tile.rows // 2:
        return RowTiles(rows, tile, tuned or min(max(k.target.l1_bytes // 2 // row_bytes, tile.rows), share))
    if share >= 3 * tile.rows:
        return RowTiles(rows, tile, tuned or min(max(cache // 4 // row_bytes, 4 * tile.rows), share + tile.rows - 1))
    return None
