"""Winograd's F(4, 3) in integers, which is exact: 36 products for 16 pixels, where a direct convolution takes 144.

At the points 0, ±1, ±2 and infinity, the transformed data and weights fit int16. Its fractions are multiplied out, so
the int32 totals come to 576 times the result. They may wrap: dividing by 9 is a multiplication modulo 2**32, and
dividing by 64 leaves 26 bits, which the weights are known not to exceed. The weights stay 8-bit, and each task
transforms those that it is about to use.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from baton import dims, loops, te
from baton.dims import Shape, Size
from baton.kernels.integer.templates import DotTile, neighbours
from baton.kernels.matmul import in_memory
from baton.kernels.registry import template
from baton.kernels.tile import Product, RowTiles, Tile, estimate
from baton.ops.base import type_of
from baton.ops.indexing import read_padded
from baton.ops.integer import DotWinogradConv
from baton.te.autoschedule import with_plain_rows
from baton.te.kernel import Kernel, Sink

TILE, PATCH, _TAPS = 4, 6, 3
_NINTH = pow(9, -1, 2**32)
_TASK_OUTPUTS, _ENOUGH_TASKS = 64, 8
_BLOCK_PATCHES = 56  # Enough to outweigh transforming the weights, with totals that stay in the L2 cache.


def _spread_data(d: Sequence[loops.Expr]) -> list[loops.Expr]:
    even, odd, near, far = d[4] - d[2] * 4, d[3] - d[1] * 4, d[4] - d[2], d[3] - d[1]
    return [(d[0] - d[2]) * 4 + near, even + odd, even - odd, near + far * 2, near - far * 2, d[5] - d[3] - far * 4]


def _spread_weights(g: Sequence[loops.Expr]) -> list[loops.Expr]:
    """24 times the textbook's, except the last, which would not fit: `_collect` doubles it."""
    ends, middle, bent = (g[0] + g[2]) * 4, g[1] * 4, g[0] + g[2] * 4
    return [g[0] * 6, -ends - middle, middle - ends, bent + g[1] * 2, bent - g[1] * 2, g[2] * 12]


def _collect(m: Sequence[loops.Expr]) -> list[loops.Expr]:
    ones, twos = (m[1] + m[2], m[1] - m[2]), (m[3] + m[4], m[3] - m[4])
    return [m[0] + ones[0] + twos[0], ones[1] + twos[1] * 2, ones[0] + twos[0] * 4, ones[1] + twos[1] * 8 + m[5] * 2]


@template(DotWinogradConv)
def dot_winograd_conv(
    k: Kernel, attrs: DotWinogradConv, sink: Sink, data: te.Tensor, panels: te.Tensor, zero_point: te.Tensor
) -> None:
    output = attrs.infer(*map(type_of, (data, panels, zero_point))).shape
    grid = (output[0], *(dims.ceildiv(size, TILE) for size in output[1:3]))
    data, panels, inputs = with_plain_rows(k, data), in_memory(k, panels), data.shape[-1]
    tile, count = DotTile.of_width(k.target, "int32", estimate(panels.shape[-1])), panels.shape[-3]
    tiles = RowTiles(dims.product(grid), tile, _BLOCK_PATCHES)
    # A task transforms its own patches, as others may too: that costs less than passing them between cores.
    share = min(max(_TASK_OUTPUTS // tile.width, estimate(tiles.blocks * count) // _ENOUGH_TASKS, 1), estimate(count))

    def padded(image: Size, y: Size, x: Size, channel: Size) -> loops.Expr:
        return read_padded(data, (image, y - attrs.padding[0], x - attrs.padding[1], channel), zero_point[()])

    for block, part in k.tasks([tiles.blocks, dims.ceildiv(count, share)]):
        conv = _Convolution(k, tile, tiles, grid, _planes(k, "int16", (PATCH, PATCH), tiles.block_rows, inputs), panels)
        for row in k.loop(tiles.rows_in(block)):
            conv.transform_input(padded, block, row)
        for panel in k.loop(k.piece(count, share, part)):
            totals = conv.multiply(block, part * share + panel)
            for row in k.loop(tiles.rows_in(block)):
                conv.transform_output(totals, block, row, part * share + panel, output, sink)


def _planes(k: Kernel, dtype: str, outer: Shape, rows: Size, columns: Size) -> te.Tensor:
    """Matrices that lie an odd number of cache lines apart, so that they share no set."""
    line = k.target.line_bytes // (2 if dtype == "int16" else 4)
    stride = (dims.ceildiv(rows * columns, 2 * line) * 2 + 1) * line
    strides = [stride * dims.product(outer[axis + 1 :]) for axis in range(len(outer))]
    return k.view(k.allocate(dtype, dims.product(outer) * stride), (*outer, rows, columns), (*strides, columns, 1))


@dataclass(frozen=True)
class _Convolution:
    k: Kernel
    tile: Tile
    tiles: RowTiles
    grid: Shape
    planes: te.Tensor
    panels: te.Tensor

    @property
    def _words(self) -> Size:
        return self.planes.shape[-1] // 2

    def transform_input(self, padded: Callable[..., loops.Expr], block: Size, row: Size) -> None:
        k, lanes = self.k, 2 * self.tile.lanes
        image, top, left = dims.unflatten(self.tiles.first_row(block) + row, self.grid)
        half = k.scratch((PATCH, PATCH, self.planes.shape[-1]), "int16")
        x: Size
        y: Size
        for y in k.loop(PATCH):
            for c in k.vectors(half.shape[-1], lanes):
                seen = [
                    k.variable(padded(image, top * TILE + y, left * TILE + x, c).astype("int16")) for x in range(PATCH)
                ]
                for x, value in enumerate(_spread_data(seen)):
                    k.write(half, (y, x, c), value)
        for x in k.loop(PATCH):
            for c in k.vectors(half.shape[-1], lanes):
                for y, value in enumerate(_spread_data([k.variable(half[y, x, c]) for y in range(PATCH)])):
                    k.write(self.planes, (y, x, row, c), value)

    def multiply(self, block: Size, panel: Size) -> te.Tensor:
        k, product = self.k, Product(self.k, self.tile, self.tiles, (self._words,))
        totals = _planes(k, "int32", (PATCH, PATCH), self.tiles.block_rows, self.tile.width)
        weights = _planes(k, "int32", (PATCH,), self._words, self.tile.width)

        def plane(y: Size, x: Size) -> None:
            product.multiply(
                block,
                lambda row, step: neighbours(k, self.planes, (y, x, row - self.tiles.first_row(block), 2 * step[0])),
                k.address(weights, (x, 0, 0)),
                lambda row, column: k.address(totals, (y, x, row, column)),
            )

        for y in k.loop(PATCH):
            for known in range(PATCH):
                for _ in k.when(loops.within(y - known, 1)):
                    self._transform_weights(panel, known, weights)
            for x in k.loop(PATCH):
                plane(y, x)
        return totals

    def _transform_weights(self, panel: Size, y: int, weights: te.Tensor) -> None:
        """Row `y` of the planes. Both halves of each word are worked on at once."""
        k, lanes = self.k, self.tile.lanes
        for word, vector in k.grid((self._words, self.tile.vectors)):
            taps = [
                k.variable(self.panels[0, panel, tap * self._words + word, vector * lanes + lane])
                for tap in range(_TAPS**2)
                for lane in k.vector(lanes)
            ]
            halves = [tap.bitcast("int8").astype("int16") for tap in taps]
            row = [k.variable(_spread_weights(halves[x::_TAPS])[y]) for x in range(_TAPS)]
            for x, value in enumerate(_spread_weights(row)):
                whole = k.variable(value.bitcast("int32"))
                for lane in k.vector(lanes):
                    k.write(weights, (x, word, vector * lanes + lane), whole)

    def transform_output(
        self, totals: te.Tensor, block: Size, row: Size, panel: Size, shape: Shape, sink: Sink
    ) -> None:
        k, tile = self.k, self.tile
        image, top, left = dims.unflatten(self.tiles.first_row(block) + row, self.grid)
        half = k.scratch((TILE, PATCH, tile.width), "int32", stack=True)
        y: Size
        x: Size
        for x in k.loop(PATCH):
            for c in k.vectors(tile.width, tile.lanes, tile.vectors):
                for y, value in enumerate(_collect([k.variable(totals[y, x, row, c]) for y in range(PATCH)])):
                    k.write(half, (y, x, c), value)
        for y in k.loop(k.piece(shape[1], TILE, top)):
            for c in k.vectors(k.piece(shape[3], tile.width, panel, tile.lanes), tile.lanes):
                for x, value in enumerate(_collect([k.variable(half[y, x, c]) for x in range(PATCH)])):
                    for _ in k.when(loops.less(left * TILE + x, shape[2])):
                        sink((image, top * TILE + y, left * TILE + x, panel * tile.width + c), value * _NINTH >> 6)
