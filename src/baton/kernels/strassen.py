"""One level of Strassen's scheme: seven products of half the size, where the textbook has eight."""

from baton import dims, loops, te
from baton.dims import Size
from baton.kernels.balancing import Rows, private_blocks
from baton.kernels.matmul import in_memory
from baton.kernels.registry import template
from baton.kernels.tile import Product, RowTiles, Tile, estimate, halved
from baton.kernels.winograd import weighted_sum
from baton.ops.balanced import STRASSEN_LEFT, STRASSEN_RESULT, StrassenProduct
from baton.te.kernel import Kernel, Sink

_PRODUCTS = len(STRASSEN_LEFT)
_SHARED_BLOCK_PAIRS = 128


@template(StrassenProduct)
def strassen_product(
    k: Kernel, attrs: StrassenProduct, sink: Sink, data: te.Tensor, planes: te.Tensor, scales: te.Tensor
) -> None:
    rows, tile = Rows(k, attrs, sink, data, scales), Tile.of_width(k.target, "float32", estimate(planes.shape[-1]))
    product, pairs = _Product(k, tile, rows, in_memory(k, planes), attrs.channels), dims.ceildiv(rows.count, 2)
    pair_bytes, weight_bytes = 4 * _PRODUCTS * estimate(planes.shape[2]), 4 * estimate(dims.product(planes.shape))
    if tiles := private_blocks(k, pairs, tile, pair_bytes, weight_bytes, attrs.block_rows // 2):
        for (block,) in k.tasks([tiles.blocks]):
            product.allocate(tiles.block_rows)
            for place in k.loop(tiles.rows_in(block)):
                product.prepare(tiles.first_row(block) + place, place)
            for panel in k.loop(planes.shape[0]):
                product.multiply(tiles, block, panel, tiles.first_row(block))
        return
    tiles = RowTiles(pairs, tile, attrs.block_rows // 2 or halved(pairs, tile, _SHARED_BLOCK_PAIRS))
    product.allocate(pairs)
    for (part,) in k.tasks([dims.ceildiv(pairs, tile.rows)]):
        for place in k.loop(k.piece(pairs, tile.rows, part)):
            product.prepare(part * tile.rows + place, part * tile.rows + place)
    for block, panel in k.tasks([tiles.blocks, planes.shape[0]]):
        product.multiply(tiles, block, panel, 0)


class _Product:
    def __init__(self, k: Kernel, tile: Tile, rows: Rows, planes: te.Tensor, columns: Size) -> None:
        self._k, self._tile, self._rows, self._planes, self._columns = k, tile, rows, planes, columns
        self._half = estimate(planes.shape[2])

    def allocate(self, pairs: Size) -> None:
        """Memory for the factors on the left. Rows lie an odd number of lines apart, to share no cache set."""
        line = self._k.target.line_bytes // 4
        self._factors = self._k.scratch((_PRODUCTS, pairs, (-(-self._half // line) | 1) * line), "float32")
        self._scales = self._k.scratch((pairs, 2), "float32")

    def prepare(self, pair: Size, place: Size) -> None:
        k, half = self._k, self._half
        rows = [self._rows.read(dims.minimum(2 * pair + i, self._rows.count - 1), 2 * half) for i in range(2)]
        for i, row in enumerate(rows):
            self._scales[place, i] = row.scale
            for _ in k.when(row.scale.not_equal(row.scale)):  # What is not finite must not reach the other row.
                for step in k.vectors(2 * half, self._tile.lanes):
                    k.write(row.values, [step], loops.const(0, "float32"))
        for step in k.vectors(half, self._tile.lanes):
            quarters = [k.variable(row.values[start + step] * row.inverse) for row in rows for start in (0, half)]
            for number, factors in enumerate(STRASSEN_LEFT):
                self._factors[number, place, step] = weighted_sum(factors, quarters)

    def multiply(self, tiles: RowTiles, block: Size, panel: Size, skipped: Size) -> None:
        """Finish a pair of panels for one block. The factors start at pair number `skipped`."""
        k, tile, first = self._k, self._tile, tiles.first_row(block)
        totals = k.scratch((_PRODUCTS, tiles.block_rows, tile.width), "float32")

        def product(number: Size) -> None:
            Product(k, tile, tiles, (self._half,)).multiply(
                block,
                lambda pair, step: self._factors[number, pair - skipped, step[0]],
                k.address(self._planes, (panel, number, 0, 0)),
                lambda place, column: k.address(totals, (number, place, column)),
            )

        for number in k.loop(_PRODUCTS):
            product(number)
        for place in k.loop(tiles.rows_in(block)):
            results = k.scratch((2, 2 * tile.width), "float32", stack=True)
            for column in k.vectors(tile.width, tile.lanes, tile.vectors):
                products = [k.variable(totals[number, place, column]) for number in range(_PRODUCTS)]
                for quarter, factors in enumerate(STRASSEN_RESULT):
                    results[quarter // 2, quarter % 2 * tile.width + column] = weighted_sum(factors, products)
            for i in k.loop(k.piece(self._rows.count, 2, first + place)):
                scale, start = k.variable(self._scales[first + place - skipped, i]), 2 * panel * tile.width
                for column in k.vectors(k.piece(self._columns, 2 * tile.width, panel, tile.lanes), tile.lanes):
                    self._rows.finish(2 * (first + place) + i, start + column, results[i, column], scale)
