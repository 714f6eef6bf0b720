"""The register tile: the inner loop of every matrix product, convolution and attention.

for each chunk of KC steps:                 # KC x NR of the panel stays in the L1 cache
    for each tile of MR rows:
        acc[0:MR, 0:NR] = 0                 # in registers
        for p in range(KC):
            b = B[p, 0:NR]                  # NR / lanes vector loads
            for i in range(MR):             # written out
                acc[i, :] += A[i, p] * b    # one broadcast
        C[tile] += acc
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.target import Target
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.parts import MicroKernel, Panel, WeightFormat
from baton.compiler.kernels.work import Pieces, Range
from baton.ir import loops, te
from baton.ir.te.kernel import KernelBuilder

_MOST_ROWS = 8  # Each row takes an address register.
_SHORT_DEPTH = 32  # Inner axes of K that are this short together are written out.
_SIDE_BY_SIDE = 4  # Vectors of an epilogue.
_SEVERAL_TILES = 4
_LARGE_STEP = 256  # Accumulators, counting each lane, beside which a loop's own instructions are lost.
_FEWEST_STEPS = 128  # In a chunk.
_FEWEST_SHARING = 3  # Tiles that pay for widening a chunk in memory.
# In multiply-adds, for each step: a load; a vector of B, which comes from further away than A; a row of part lines.
_LOAD_COST, _VECTOR_COST, _RAGGED_COST = 0.1, 0.2, 0.5

Left = Callable[[Size, Shape], loops.Expr]  # `A[row, step]`. K may have several axes.
Right = Callable[[Size, Size], loops.Expr]  # `B[step, column]`.


@dataclass(frozen=True)
class Tile:
    mr: int
    vectors: int
    lanes: int
    dtype: str  # Of the accumulators.
    microkernel: MicroKernel

    @property
    def nr(self) -> int:
        return self.vectors * self.lanes

    @staticmethod
    def of_width(target: Target, microkernel: MicroKernel, dtype: str, nr: Size) -> Tile:
        """The tallest tile that leaves registers for a row of B."""
        lanes = target.lanes(dtype)
        vectors = estimate(nr) // lanes
        height = microkernel.height
        fitting = min((target.registers - microkernel.spare_registers) // vectors - height, _MOST_ROWS)
        mr = max(fitting // height, 1) * height
        return Tile(mr, vectors, lanes, dtypes.accumulator(dtype), microkernel)

    @staticmethod
    def choose(target: Target, microkernel: MicroKernel, dtype: str, rows: Size, columns: Size) -> Tile:
        tiles = [Tile.of_width(target, microkernel, dtype, vectors * target.lanes(dtype)) for vectors in (2, 4, 3, 1)]
        return min(tiles, key=lambda tile: tile.cycles(target, estimate(rows), estimate(columns)))

    def cycles(self, target: Target, rows: int, columns: int) -> float:
        """For one step along K of a whole product."""
        count, interval = -(-rows // self.mr), self.microkernel.cycles(target, self.dtype)
        height = rows / count
        loads = height + self.vectors
        step = max(height * self.vectors * interval, loads / target.core.loads, target.core.fma_latency)
        is_ragged = self.nr * dtypes.itemsize(self.dtype) % target.line_bytes != 0
        extra = loads * _LOAD_COST + self.vectors * _VECTOR_COST + (_RAGGED_COST if is_ragged else 0)
        return count * -(-columns // self.nr) * (step + extra * target.fma_cycles)


@dataclass(frozen=True)
class TileLoop:
    """A range of rows times one panel."""

    k: KernelBuilder
    tile: Tile
    depth: Shape
    kc: int = 0  # Zero is what suits the L1 cache.
    resident: bool = False  # Whether the panels stay in the L2 cache, where prefetching only gets in the way.
    fetching: int = 0  # The tiles that share the prefetching, for a range that may have fewer than its most.
    unroll: int = WeightFormat.unroll

    def multiply(
        self,
        rows: Range,
        left: Left,
        panel: Panel,
        sums: Callable[[Size, Size], loops.Expr],
        finish: Callable[[Range], None] | None = None,
    ) -> None:
        """The results go to `sums(row within the range, column within the panel)`, an element of a tensor in memory.

        Once those of a tile are complete, `finish` may use them.
        """
        k, tiles = self.k, Pieces(rows, self.tile.mr)
        chunks, inner, length = self._chunks()
        if not inner and len(chunks) > 1 and length < _SHORT_DEPTH and estimate(dims.product(chunks)) > 1:
            # A long window over a few channels. Cut only at its taps, each chunk would be a few steps.
            joined = replace(self, depth=(*self.depth[:-2], dims.product(run := self.depth[-2:])))
            joined.multiply(
                rows, lambda row, step: left(row, (*step[:-1], *dims.unflatten(step[-1], run))), panel, sums, finish
            )
            return
        for chunk in k.grid(chunks):
            position = dims.flatten(chunk, chunks)
            right = self._right(panel, (chunk, inner, length), tiles)
            for tile in tiles.each(k):
                for members in tile.written_out(k):
                    zero, lanes = loops.const(0, self.tile.dtype), self.tile.lanes
                    count = len(members) + -len(members) % self.tile.microkernel.height
                    accumulators = [[k.variable(zero, lanes) for _ in range(self.tile.vectors)] for _ in range(count)]
                    self._accumulate(
                        accumulators, members, left, right, panel, (chunk, inner, length), tile.number, tiles
                    )
                    accumulators = self.tile.microkernel.by_rows(k, accumulators)[: len(members)]
                    # Each chunk starts from zero. Added one by one, the terms of a long sum would lose their digits.
                    for _ in k.when(loops.less(0, position)):
                        for accumulator, row, column in self._cells(accumulators):
                            k.assign(accumulator, accumulator + sums(tile.first - rows.first + row, column))
                    for accumulator, row, column in self._cells(accumulators):
                        k.assign_element(sums(tile.first - rows.first + row, column), accumulator)
                if finish:
                    for _ in k.when(loops.less(dims.product(chunks) - 2, position)):
                        finish(tile)

    def multiply_into(
        self, rows: Range, left: Left, panel: Panel, columns: Size, sink: Callable[[Size, Size, loops.Expr], None]
    ) -> None:
        """Call `sink(row, column, sum)` for one panel of a matrix of `columns`."""
        k, tile, number = self.k, self.tile, panel.index[-1]
        sums = k.scratch([dims.ceildiv(rows.most, tile.mr) * tile.mr, tile.nr], tile.dtype)

        def finish(done: Range) -> None:
            width = k.piece(columns, tile.nr, number, tile.lanes)
            ragged = ((row, column) for row in done.each(k) for column in k.vectors(width, tile.lanes, tile.vectors))
            for row, column in self._side_by_side(done) if width == tile.nr else ragged:
                sink(row, number * tile.nr + column, sums[row - rows.first, column])

        self.multiply(rows, left, panel, sums, finish)

    def _side_by_side(self, rows: Range) -> Iterator[tuple[Size, Size]]:
        """Vector loops over a tile's rows and columns, several at a time, since an epilogue is one long chain."""
        k, tile = self.k, self.tile
        height = next(n for n in range(max(_SIDE_BY_SIDE // tile.vectors, 1), 0, -1) if rows.count % n == 0)
        for group in k.loop(rows.count // height):
            for row, vector in (divmod(i, tile.vectors) for i in k.interleaved(height * tile.vectors)):
                for lane in k.vector(tile.lanes):
                    yield rows.first + group * height + row, vector * tile.lanes + lane

    def widens_ahead(self, weight_format: WeightFormat, weights: Sequence[te.Tensor]) -> bool:
        """Whether tiles should share the widening of narrow floats. Ports that do not multiply may do it for free."""
        is_narrow = self.tile.dtype in dtypes.FLOATS and weights[0].dtype != self.tile.dtype
        return is_narrow and weight_format.decoding > self.k.target.core.add_ports

    def _cells(self, accumulators: list[list[loops.Var]]) -> Iterator[tuple[loops.Var, int, Size]]:
        for row, vectors in enumerate(accumulators):
            for vector, accumulator in enumerate(vectors):
                for lane in self.k.vector(self.tile.lanes):
                    yield accumulator, row, vector * self.tile.lanes + lane

    def _chunks(self) -> tuple[Shape, Shape, int]:
        """K as `(chunks, the whole axes inside a chunk, a chunk's length along the last axis)`."""
        *outer, last = self.depth
        step_bytes = self.tile.nr * dtypes.itemsize(self.tile.dtype) * self.tile.microkernel.height
        fitting = self.k.target.l1_bytes // 2 // step_bytes
        limit = self.kc or max(fitting, _FEWEST_STEPS)
        if not isinstance(last, int):
            return (*outer, dims.maximum(dims.ceildiv(last, limit), 1)), (), limit
        if last > limit * 3 // 2:
            pieces = -(-last // limit)
            length = -(-last // (pieces * self.unroll)) * self.unroll
            return (*outer, -(-last // length)), (), length
        split = next(i for i in range(len(self.depth)) if estimate(dims.product(self.depth[i:])) <= limit * 3 // 2)
        return (*outer[:split], 1), tuple(outer[split:]), max(last, 1)

    def _extent(self, chunk: tuple[Shape, Shape, int]) -> tuple[Size, Size]:
        """A chunk's first step, and how far it reaches along the last axis."""
        (*outer, piece), inner, length = chunk
        count = self.k.piece(self.depth[-1], length, piece, self.unroll)
        if count == length:  # An empty K still has one chunk, which stores the zeros.
            count *= dims.minimum(self.depth[-1], 1)
        return dims.flatten((*outer, *[0] * len(inner), piece * length), self.depth), count

    def _right(self, panel: Panel, chunk: tuple[Shape, Shape, int], tiles: Pieces) -> Right:
        """What the tiles read: the panel, or a chunk of it that has been widened into the L1 cache."""
        k, tile, (_, inner, length) = self.k, self.tile, chunk

        def stored(step: Size, column: Size) -> loops.Expr:
            return panel.format.load(panel, panel.first + step, column)

        if tiles.most_count < _FEWEST_SHARING or not self.widens_ahead(panel.format, panel.tensors):
            return stored
        (begin, count), wide = self._extent(chunk), k.scratch([dims.product(inner) * length, tile.nr], tile.dtype)
        for _, (step,) in self._steps((), dims.product(inner) * count, self.unroll):
            for column in k.vectors(tile.nr, tile.lanes, tile.vectors):
                wide[step, column] = stored(begin + step, column)
        return lambda step, column: wide[step - begin, column]

    def _accumulate(
        self,
        accumulators: list[list[loops.Var]],
        rows: Sequence[Size],
        left: Left,
        right: Right,
        panel: Panel,
        chunk: tuple[Shape, Shape, int],
        number: Size,
        tiles: Pieces,
    ) -> None:
        k, tile, microkernel = self.k, self.tile, self.tile.microkernel
        (*outer, piece), inner, length = chunk
        begin, count = self._extent(chunk)
        steps = dims.product(inner) * length
        share = (number % self.fetching, self.fetching) if self.fetching else (number, tiles.likely_count)
        prefetcher = None if self.resident else _Prefetcher(k, panel, begin, steps, *share)
        for copy, position in self._steps(inner, count, self._unroll_for(len(rows), tiles)):
            step = (*outer, *position[:-1], piece * length + position[-1])
            offset = dims.flatten(step, self.depth)
            if prefetcher:
                prefetcher.fetch(offset - begin - copy, copy)
            loaded = (
                right(offset, vector * tile.lanes + lane)
                for vector in range(tile.vectors)
                for lane in k.vector(tile.lanes)
            )
            b = [k.variable(microkernel.operand(value, tile.dtype)) for value in loaded]
            for first in range(0, len(rows), microkernel.height):
                together = slice(first, first + microkernel.height)
                a = [k.variable(microkernel.operand(left(row, step), tile.dtype)) for row in rows[together]]
                microkernel.update(k, a, b, accumulators[together])

    def _unroll_for(self, height: int, tiles: Pieces) -> int:
        """Copies of a step take time to compile. Large steps gain nothing by them, nor the last of several tiles."""
        is_large = height * self.tile.nr >= _LARGE_STEP
        is_rare = height < tiles.most - 1 and tiles.likely_count >= _SEVERAL_TILES
        is_for_decoding = self.unroll != WeightFormat.unroll
        return 1 if (is_large or is_rare) and not is_for_decoding else self.unroll

    def _steps(self, inner: Shape, length: Size, unroll: int) -> Iterator[tuple[int, Shape]]:
        """Loops over a chunk. Yields each step's position, after its number among those that are written out."""
        k = self.k
        if isinstance(length, int) and length < 2 * self.unroll:
            is_short = estimate(dims.product(inner[-1:]) * length) <= _SHORT_DEPTH
            written = (*inner[-1:], length) if is_short else (length,)
            for outer in k.grid(inner[: len(inner) + 1 - len(written)]):
                for copy, rest in enumerate(k.grid(written, _SHORT_DEPTH)):
                    yield copy, (*outer, *rest)
            return
        for outer in k.grid(inner):
            for group in k.loop(length // unroll):
                for copy in range(unroll):
                    yield copy, (*outer, group * unroll + copy)
            for rest_step in k.loop(length % unroll):
                yield 0, (*outer, length // unroll * unroll + rest_step)


class _Prefetcher:
    """While the tiles of a range work on one chunk of a panel, each fetches its share of the next."""

    def __init__(self, k: KernelBuilder, panel: Panel, begin: Size, steps: Size, number: Size, tiles: int) -> None:
        stored: te.Tensor = panel.tensors[0]
        self._k, self._fetched = k, 0
        self._buffer, following = k.address(stored, (*panel.index, panel.format.row(panel.first + begin + steps), 0))
        self._share = -(-estimate(stored.shape[-1] * panel.format.row(_FEWEST_STEPS)) // (_FEWEST_STEPS * tiles))
        self._start = following + number * steps * self._share
        self._line = k.target.line_bytes // dtypes.itemsize(stored.dtype)

    def fetch(self, done: Size, copy: int) -> None:
        """For the step that is `copy` after the first of those that are written out, which has `done` before it."""
        self._fetched = self._fetched if copy else 0
        while self._fetched < (copy + 1) * self._share:
            self._k.prefetch(self._buffer, self._start + done * self._share + self._fetched)
            self._fetched += self._line
