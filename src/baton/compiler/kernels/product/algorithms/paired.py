"""Winograd's inner product, for cores whose adders would otherwise stand idle.

It uses `a * b + c * d = (a + d) * (c + b) - a * c - b * d` for two of every three steps along K, which is cut into
triples of runs, each as long as a vector. The tile is one vector wide, so that each element of the data is used once,
and the instruction that uses it also loads it.

    acc[i, :] = -sum(a * c) - sum(b * d)
    for each triple, for p in range(lanes), for i in range(MR):
        acc[i, :] += (A0[i, p] + B1[p, :]) * (A1[i, p] + B0[p, :]) + A2[i, p] * B2[p, :]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from baton.base import dims
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate, typical
from baton.compiler.kernels.product.algorithms.balancing import Rows
from baton.compiler.kernels.product.algorithms.bound import BOUND, ROUNDOFF
from baton.compiler.kernels.product.algorithms.guard import Spread, count, repairing
from baton.compiler.kernels.product.algorithms.paired_weights import balance, paired_operands
from baton.compiler.kernels.product.blocking import halved
from baton.compiler.kernels.product.layer import FEWEST_ROWS, Candidate, Knobs, Layer
from baton.compiler.kernels.product.microkernels.fma import FMA
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import Algorithm
from baton.compiler.kernels.product.tile import Tile
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.work import Pieces, Range, Work
from baton.ir import Constant, Expr, loops, te
from baton.ir.te.autoschedule import in_memory
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.matmul import exact

_MOST_ROWS = 16
_SPARE_REGISTERS = 6  # Three rows of the panel, and the sums in flight.
_MOST_PANELS = 4  # That are finished together, so that the result is written several lines at a time.
_SHARED_BLOCK_ROWS = 128
_ENOUGH_TASKS = 12
_PEAK_NOISE = 4
_DEEPEST = 16_384  # Its error grows with K.
_OVERHEAD = 1.12  # Measured: it moves more data than the plain product.
_BALANCING_CYCLES = 30  # For a row, besides the work on its elements.


class Paired(Algorithm):
    name, precision = "paired", "float32"

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        target, core, lanes = layer.target, layer.target.core, layer.target.lanes("float32")
        rows, depth, columns = map(estimate, (layer.rows, layer.depth, layer.columns))
        if not (
            layer.has_float_matrix and 3 * lanes <= depth <= _DEEPEST and columns >= 2 * lanes and rows >= FEWEST_ROWS
        ):
            return
        arithmetic = max(2, 4 * core.fma_ports / (core.fma_ports + core.add_ports)) * target.fma_cycles
        triple, triples = max(arithmetic, 3 / core.loads), depth // (3 * lanes) * lanes
        step, inputs = max(target.fma_cycles, 1 / core.loads), estimate(layer.data.tensor_type.shape[-1])
        computing = _OVERHEAD * rows * -(-columns // lanes) * (triples * triple + (depth - 3 * triples + 4) * step)
        balancing = rows * (_BALANCING_CYCLES + 6 * (depth // inputs) * -(-inputs // lanes) + depth)
        cycles = layer.overlapped(computing, 4 * depth * columns) + balancing
        yield Candidate(self.name, cycles, partial(self._build, layer))

    def _build(self, layer: Layer, knobs: Knobs) -> Expr | None:
        weights, lanes = layer.float_weights, layer.target.lanes("float32")
        if not (balanced := balance(weights.reshape(-1, weights.shape[-1]))):
            return None
        matrix, scales = map(Constant, paired_operands(balanced, lanes))
        attrs = layer.attrs(self.name, block_rows=knobs.block_rows)
        return layer.call(attrs, [*PANELS.pack(matrix, lanes, FMA), scales])

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        scales = arrays[1]
        matrix: Array = exact(PANELS.unpack(arrays, attrs.channels)[:depth]) * scales[:depth, None] * scales[depth:-1]
        return matrix[None] if attrs.kernel_size else matrix

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> Iterator[Work]:
        (panels, scales), mr = weights, min(_MOST_ROWS, k.target.registers - _SPARE_REGISTERS)
        tile = Tile(mr, 1, estimate(panels.shape[-1]), data.dtype, FMA)
        product = _Product(k, tile, Rows(k, attrs, sink, data, scales), in_memory(k, panels), attrs.channels)
        yield from product.work(attrs.block_rows)
        yield from product.repair()


class _Product:
    def __init__(self, k: KernelBuilder, tile: Tile, rows: Rows, panels: te.Tensor, columns: Size) -> None:
        self._k, self._tile, self._rows = k, tile, rows
        self._panels, self._columns = panels, columns
        self._runs, self._triples = -(-rows.depth // tile.lanes), rows.depth // (3 * tile.lanes)
        fitting = k.target.l2_bytes // 8 // (4 * rows.depth * tile.lanes)
        self._group = max(1, min(fitting, _MOST_PANELS, estimate(panels.shape[0])))
        self._drowned = k.scratch([rows.count], "int32")

    def work(self, block_rows: int) -> Iterator[Work]:
        k, mr, count = self._k, self._tile.mr, self._rows.count
        groups = dims.ceildiv(self._panels.shape[0], self._group)

        def whole(rows: Range) -> None:
            tiles = Pieces(rows, mr)
            self._allocate(tiles.most_count)
            for tile in tiles.each(k):
                self._prepare(tile, tile.number)
            for group in k.loop(groups):
                self._multiply(rows, group, 0)

        if private := self._private_block():
            yield Work(count, block_rows or private // mr * mr or mr, whole)
            return
        # All the rows are prepared first, and the tasks share out the weights.
        block = block_rows or halved(count, mr, _SHARED_BLOCK_ROWS)
        places = -(-block // mr)

        def prepare(rows: Range, number: Size) -> None:
            for _ in k.when(loops.less(number, (tiles := Pieces(rows, mr)).count)):
                self._prepare(tiles.at(k, number), rows.number * places + number)

        preparing = Work(count, block, prepare, parts=(places,))
        self._allocate(preparing.blocks.count * places)
        yield preparing
        yield Work(count, block, lambda rows, group: self._multiply(rows, group, rows.number * places), parts=(groups,))

    def _private_block(self) -> int | None:
        """Rows that a task can take from start to finish, if there are enough to pay for reading all the weights."""
        target, mr, row_bytes = self._k.target, self._tile.mr, 4 * self._rows.depth
        share = typical(self._rows.count) // _ENOUGH_TASKS
        if 4 * estimate(dims.product(self._panels.shape)) <= target.l2_bytes // 2 and share >= mr // 2:
            return min(max(target.l1_bytes // 2 // row_bytes, mr), share)
        return min(max(target.l2_bytes // 4 // row_bytes, 4 * mr), share + mr - 1) if share >= 3 * mr else None

    def _allocate(self, count: Size) -> None:
        """Memory for `count` tiles of the data, each stored in the order in which it is read."""
        k, tile = self._k, self._tile
        self._data = k.scratch((count, self._runs, tile.mr, tile.lanes), "float32")
        self._scales, self._offsets = (k.scratch((count, tile.mr), "float32") for _ in range(2))

    def _prepare(self, tile: Range, place: Size) -> None:
        k, lanes = self._k, self._tile.lanes
        # A typical weight is 1 / sqrt(K), and each of the K steps rounds a sum of about 1.
        worth = BOUND / ROUNDOFF / _PEAK_NOISE / self._rows.depth
        for slot in k.loop(tile.count):
            row = self._rows.read(tile.first + slot, self._runs * lanes)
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
                    run = k.variable(row.values[rest * lanes + lane] * row.inverse)
                    self._data[place, rest, slot, lane] = run
                    spread.add(run * worth)
            is_safe = (spread.suffices & row.scale.equal(row.scale)) | row.scale.equal(0)
            self._drowned[tile.first + slot] = (~is_safe).astype("int32")
            self._scales[place, slot], self._offsets[place, slot] = row.scale, -loops.apply("reduce_add", offset)

    def _multiply(self, rows: Range, group: Size, first_place: Size) -> None:
        """Finish one group of panels for a range of rows, whose data starts at `first_place`."""
        k, lanes, width = self._k, self._tile.lanes, self._group * self._tile.lanes
        sums, tiles = k.scratch((self._tile.mr, width), "float32", stack=True), Pieces(rows, self._tile.mr)
        for tile in tiles.each(k):
            place = first_place + tile.number
            for in_group in k.loop(k.piece(self._panels.shape[0], self._group, group)):
                for members in tile.written_out(k):
                    found = self._tile_product(place, len(members), group * self._group + in_group, tile.number, tiles)
                    for slot, accumulator in enumerate(found):
                        for lane in k.vector(lanes):
                            sums[slot, in_group * lanes + lane] = accumulator
            for done in k.loop(tile.count):
                scale = k.variable(self._scales[place, done])
                for column in k.vectors(k.piece(self._columns, width, group, lanes), lanes, self._group):
                    self._rows.finish(tile.first + done, group * width + column, sums[done, column], scale)

    def repair(self) -> Iterator[Work]:
        """The scales are powers of two, so the panels give back the plain weights exactly."""
        k, rows, lanes = self._k, self._rows, self._tile.lanes

        def weight(step: Size, column: Size) -> loops.Expr:
            balanced = self._panels[column // lanes, step, column % lanes]
            return balanced * rows.scales[step] * rows.scales[rows.depth + column]

        def is_drowned(row: Size) -> loops.Expr:
            return self._drowned[row].equal(1)

        for _ in k.when(count(k, rows.count, is_drowned) > 0):
            yield repairing(k, rows.patches, is_drowned, weight, rows.sink)

    def _tile_product(self, place: Size, height: int, panel: Size, in_block: Size, tiles: Pieces) -> list[loops.Var]:
        k, lanes, data, depth = self._k, self._tile.lanes, self._data, self._rows.depth

        def weight(step: Size) -> loops.Expr:
            [row] = [k.variable(self._panels[panel, step, lane]) for lane in k.vector(lanes)]
            return row

        offsets = weight(depth)
        accumulators = [k.variable(self._offsets[place, slot] - offsets) for slot in range(height)]
        for triple in k.loop(self._triples):
            for step in k.loop(lanes):
                self._prefetch(place, panel, 3 * (triple * lanes + step), 3, in_block, tiles.most_count)
                first, second, third = (weight((3 * triple + i) * lanes + step) for i in range(3))
                for slot, accumulator in enumerate(accumulators):
                    a, b, c = (data[place, 3 * triple + i, slot, step] for i in range(3))
                    k.assign(accumulator, loops.fma(c, third, loops.fma(a + second, b + first, accumulator)))
        for rest in range(3 * self._triples, self._runs):
            for step in k.loop(min(lanes, depth - rest * lanes)):
                self._prefetch(place, panel, rest * lanes + step, 1, in_block, tiles.most_count)
                row = weight(rest * lanes + step)
                for slot, accumulator in enumerate(accumulators):
                    k.assign(accumulator, loops.fma(data[place, rest, slot, step], row, accumulator))
        return accumulators

    def _prefetch(self, place: Size, panel: Size, done: Size, steps: int, in_block: Size, per_block: int) -> None:
        """The next triple of both operands comes near, and each tile of a block fetches its share of the next group."""
        k, tile, ahead = self._k, self._tile, 3 * self._tile.lanes
        (data, start), (panels, first) = k.address(self._data, (place, 0, 0, 0)), k.address(self._panels, (panel, 0, 0))
        line, share = k.target.line_bytes // 4, -(-tile.lanes // per_block)
        for offset in range(0, steps * tile.mr, line):
            k.prefetch(data, start + (done + ahead) * tile.mr + offset, near=True)
        for offset in range(0, steps * tile.lanes, line):
            k.prefetch(panels, first + (done + ahead) * tile.lanes + offset, near=True)
        later = first + self._panels.shape[1] * (self._group * tile.lanes + in_block * share)
        for offset in range(0, steps * share, line):
            k.prefetch(panels, later + done * share + offset)
