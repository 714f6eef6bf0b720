"""Winograd's inner product, for cores whose adders would otherwise stand idle.

Three steps along the depth take two multiply-adds and two additions instead of three multiply-adds. The tile is one
vector wide, so that each element of the data is used once, and the instruction that uses it also loads it.
"""

from __future__ import annotations

from baton import dims, loops, te
from baton.dims import Size
from baton.kernels.balancing import Rows, private_blocks
from baton.kernels.guard import Spread, count, repair
from baton.kernels.matmul import in_memory
from baton.kernels.registry import template
from baton.kernels.tile import RowTiles, Tile, estimate, halved
from baton.ops.balanced import PairedProduct
from baton.ops.guard import BOUND, ROUNDOFF
from baton.te.kernel import Kernel, Sink

_MOST_ROWS = 16
_SPARE_REGISTERS = 6  # Three rows of the panel, and the sums in flight.
_MOST_PANELS = 4  # That are finished together, so that the result is written several lines at a time.
_SHARED_BLOCK_ROWS = 128
_PEAK_NOISE = 4


@template(PairedProduct)
def paired_product(
    k: Kernel, attrs: PairedProduct, sink: Sink, data: te.Tensor, panels: te.Tensor, scales: te.Tensor
) -> None:
    rows = Rows(k, attrs, sink, data, scales)
    tile = Tile(min(_MOST_ROWS, k.target.registers - _SPARE_REGISTERS), 1, estimate(panels.shape[-1]), data.dtype)
    product = _Product(k, tile, rows, in_memory(k, panels), attrs.channels)
    _schedule(k, attrs, product, rows, tile, 4 * estimate(dims.product(panels.shape)))
    product.repair()


def _schedule(k: Kernel, attrs: PairedProduct, product: _Product, rows: Rows, tile: Tile, weight_bytes: int) -> None:
    if tiles := private_blocks(k, rows.count, tile, 4 * rows.depth, weight_bytes, attrs.block_rows):
        for (block,) in k.tasks([tiles.blocks]):
            product.allocate(tiles.per_block)
            for place in k.loop(tiles.tiles_in(block)):
                product.prepare(tiles, block * tiles.per_block + place, place)
            for group in k.loop(product.groups):
                product.multiply(tiles, block, group, 0)
        return
    tiles = RowTiles(rows.count, tile, attrs.block_rows or halved(rows.count, tile, _SHARED_BLOCK_ROWS))
    product.allocate(tiles.count)
    for (number,) in k.tasks([tiles.count]):
        product.prepare(tiles, number, number)
    for block, group in k.tasks([tiles.blocks, product.groups]):
        product.multiply(tiles, block, group, block * tiles.per_block)


class _Product:
    def __init__(self, k: Kernel, tile: Tile, rows: Rows, panels: te.Tensor, columns: Size) -> None:
        self._k, self._tile, self._rows = k, tile, rows
        self._panels, self._columns = panels, columns
        self._runs, self._triples = -(-rows.depth // tile.lanes), rows.depth // (3 * tile.lanes)
        fitting = k.target.l2_bytes // 8 // (4 * rows.depth * tile.lanes)
        self._group = max(1, min(fitting, _MOST_PANELS, estimate(panels.shape[0])))
        self.groups = dims.ceildiv(panels.shape[0], self._group)
        self._drowned = k.scratch([rows.count], "int32")

    def allocate(self, count: Size) -> None:
        """Memory for `count` tiles of the data, each stored in the order in which it is read."""
        k, tile = self._k, self._tile
        self._data = k.scratch((count, self._runs, tile.rows, tile.lanes), "float32")
        self._scales, self._offsets = (k.scratch((count, tile.rows), "float32") for _ in range(2))

    def prepare(self, tiles: RowTiles, number: Size, place: Size) -> None:
        k, lanes = self._k, self._tile.lanes
        # A typical weight is 1 / sqrt(K), and each of the K steps rounds a total of about 1.
        worth = BOUND / ROUNDOFF / _PEAK_NOISE / self._rows.depth
        for slot in k.loop(tiles.height(number)):
            row = self._rows.read(tiles.start(number) + slot, self._runs * lanes)
            offset = k.variable(loops.const(0, "float32"), lanes)
            spread = Spread(k, self._rows.scales[self._rows.depth + self._columns])
            for triple in k.loop(self._triples):
                for lane in k.vector(lanes):
                    runs = [k.variable(row.values[(3 * triple + i) * lanes + lane] * row.inverse) for i in range(3)]
                    for i, run in enumerate(runs):
                        self._data[place, 3 * triple + i, slot, lane] = run
                        spread.add(run * worth)
                    k.assign(offset, loops.fma(runs[0], runs[1], offset))
            for rest in range(3 * self._triples, self._runs):
                for lane in k.vector(lanes):
                    self._data[place, rest, slot, lane] = run = k.variable(
                        row.values[rest * lanes + lane] * row.inverse
                    )
                    spread.add(run * worth)
            is_safe = (spread.suffices & row.scale.equal(row.scale)) | row.scale.equal(0)
            self._drowned[tiles.start(number) + slot] = (~is_safe).astype("int32")
            self._scales[place, slot], self._offsets[place, slot] = row.scale, -loops.apply("reduce_add", offset)

    def multiply(self, tiles: RowTiles, block: Size, group: Size, first_place: Size) -> None:
        """Finish one group of panels for one block of rows, whose data starts at `first_place`."""
        k, lanes, width = self._k, self._tile.lanes, self._group * self._tile.lanes
        totals = k.scratch((self._tile.rows, width), "float32", stack=True)
        for in_block in k.loop(tiles.tiles_in(block)):
            number, place = block * tiles.per_block + in_block, first_place + in_block
            for in_group in k.loop(k.piece(self._panels.shape[0], self._group, group)):
                for rows in tiles.variants(k, number):
                    sums = self._tile_product(place, len(rows), group * self._group + in_group, in_block, tiles)
                    for slot, total in enumerate(sums):
                        for lane in k.vector(lanes):
                            totals[slot, in_group * lanes + lane] = total
            for done in k.loop(tiles.height(number)):
                scale = k.variable(self._scales[place, done])
                for column in k.vectors(k.piece(self._columns, width, group, lanes), lanes, self._group):
                    self._rows.finish(tiles.start(number) + done, group * width + column, totals[done, column], scale)

    def repair(self) -> None:
        """The scales are powers of two, so the panels give back the plain weights exactly."""
        k, rows, lanes = self._k, self._rows, self._tile.lanes

        def weight(step: Size, column: Size) -> loops.Expr:
            balanced = self._panels[column // lanes, step, column % lanes]
            return balanced * rows.scales[step] * rows.scales[rows.depth + column]

        def is_drowned(row: Size) -> loops.Expr:
            return self._drowned[row].equal(1)

        for _ in k.when(count(k, rows.count, is_drowned) > 0):
            repair(k, rows.patches, is_drowned, weight, rows.sink)

    def _tile_product(self, place: Size, height: int, panel: Size, in_block: Size, tiles: RowTiles) -> list[loops.Var]:
        k, lanes, data, depth = self._k, self._tile.lanes, self._data, self._rows.depth

        def weight(step: Size) -> loops.Expr:
            [row] = [k.variable(self._panels[panel, step, lane]) for lane in k.vector(lanes)]
            return row

        offsets = weight(depth)
        sums = [k.variable(self._offsets[place, slot] - offsets) for slot in range(height)]
        for triple in k.loop(self._triples):
            for step in k.loop(lanes):
                self._prefetch(place, panel, 3 * (triple * lanes + step), 3, in_block, tiles.per_block)
                first, second, third = (weight((3 * triple + i) * lanes + step) for i in range(3))
                for slot, total in enumerate(sums):
                    a, b, c = (data[place, 3 * triple + i, slot, step] for i in range(3))
                    k.assign(total, loops.fma(c, third, loops.fma(a + second, b + first, total)))
        for rest in range(3 * self._triples, self._runs):
            for step in k.loop(min(lanes, depth - rest * lanes)):
                self._prefetch(place, panel, rest * lanes + step, 1, in_block, tiles.per_block)
                row = weight(rest * lanes + step)
                for slot, total in enumerate(sums):
                    k.assign(total, loops.fma(data[place, rest, slot, step], row, total))
        return sums

    def _prefetch(self, place: Size, panel: Size, done: Size, steps: int, in_block: Size, per_block: int) -> None:
        """The next triple of both operands comes near, and each tile of a block fetches its share of the next group."""
        k, tile, ahead = self._k, self._tile, 3 * self._tile.lanes
        (data, start), (panels, first) = k.address(self._data, (place, 0, 0, 0)), k.address(self._panels, (panel, 0, 0))
        line, share = k.target.line_bytes // 4, -(-tile.lanes // per_block)
        for offset in range(0, steps * tile.rows, line):
            k.prefetch(data, start + (done + ahead) * tile.rows + offset, near=True)
        for offset in range(0, steps * tile.lanes, line):
            k.prefetch(panels, first + (done + ahead) * tile.lanes + offset, near=True)
        later = first + self._panels.shape[1] * (self._group * tile.lanes + in_block * share)
        for offset in range(0, steps * share, line):
            k.prefetch(panels, later + done * share + offset)
