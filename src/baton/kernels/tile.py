"""The register tile: the inner loop of every matrix product, convolution and attention.

A tile keeps `rows` by `vectors` totals in registers. Each step along the depth loads one row of a packed panel, and
adds it to every row of totals, scaled by one element of the left operand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.target import Target
from baton.te.kernel import Kernel

_ISSUE_WIDTH = 2  # Multiply-adds, and also loads, that a core starts in a cycle.
_LATENCY = 4  # Cycles before a total can be added to again.
_MOST_ROWS = 8  # Each row takes an address register.
_UNROLL = 4
_SHORT_DEPTH = 32  # Inner axes of the depth that are this short together are written out.
_TYPICAL_SIZE = 128
_FULL_ENOUGH = 0.8  # The share of its rows that a tile has to use, to run at full speed.
_FEWEST_OWN_ROWS = 20  # That pay for a thread's fetching all the weights.


def estimate(size: Size) -> int:
    """A number to plan with, for a size that may be symbolic."""
    return max(1, dims.evaluate(size, dict.fromkeys(dims.symbols(size), _TYPICAL_SIZE)))


def typical(rows: Size) -> int:
    """A number of rows to plan with. Of the symbols in `batch * length` or `batch * 49`, the batch is most often 1."""
    fewest = max(1, dims.evaluate(rows, dict.fromkeys(dims.symbols(rows), 1)))
    return fewest if isinstance(rows, int) or fewest >= _TYPICAL_SIZE // 4 else _TYPICAL_SIZE


def typical_pixels(shape: Shape) -> int:
    """The same for `[images, *size]`."""
    return (max(shape[0], 1) if isinstance(shape[0], int) else 1) * estimate(dims.product(shape[1:]))


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int
    dtype: str

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @classmethod
    def of_width(cls, target: Target, dtype: str, width: int) -> Tile:
        """The tallest tile that leaves registers for a row of the panel and for one scale."""
        lanes = target.lanes(dtype)
        vectors = width // lanes
        rows = max(1, min((target.registers - 1) // vectors - 1, _MOST_ROWS))
        return cls(rows, vectors, lanes, dtypes.accumulator(dtype))

    @classmethod
    def choose(cls, target: Target, dtype: str, rows: Size, columns: Size) -> Tile:
        tiles = [cls.of_width(target, dtype, vectors * target.lanes(dtype)) for vectors in (2, 4, 3, 1)]
        return min(tiles, key=lambda tile: tile.cycles(estimate(rows), estimate(columns)))

    def operand(self, value: loops.Expr) -> loops.Expr:
        """What is read of either side, as `multiply_add` takes it."""
        return value.astype(self.dtype)

    def multiply_add(self, scale: loops.Expr, weight: loops.Expr, total: loops.Expr) -> loops.Expr:
        return loops.fma(scale, weight, total)

    def cycles(self, rows: int, columns: int) -> float:
        """For one step along the depth of a whole product."""
        count = -(-rows // self.rows)
        height = rows / count
        loads = height + self.vectors
        step = max(height * self.vectors / _ISSUE_WIDTH, loads / _ISSUE_WIDTH, _LATENCY)
        # A panel's row comes from further away than a scale, and rows of whole cache lines are cheaper to store.
        ragged = self.width * dtypes.itemsize(self.dtype) % 64 != 0
        return count * -(-columns // self.width) * (step + loads / 20 + self.vectors / 10 + ragged / 4)


def halved(rows: Size, tile: Tile, most: int) -> int:
    """Rows for a block: at most `most`, and half of them if that leaves enough.

    A thread that keeps to the same rows in every layer finds its input in its own cache. Reading it from another's is
    slower than streaming the weights twice, above all where the cores share no cache.
    """
    half = -(-typical(rows) // (2 * tile.rows)) * tile.rows
    return min(most, half) if typical(rows) >= 2 * _FEWEST_OWN_ROWS else most


class RowTiles:
    """`rows` cut into tiles, and the tiles grouped in blocks of about `block_rows`.

    A known number of rows is cut evenly, into tiles of two heights, since a short tile would wait on its own totals.
    """

    def __init__(self, rows: Size, tile: Tile, block_rows: int) -> None:
        self._rows, self._tallest = rows, tile.rows
        self.count = dims.ceildiv(rows, tile.rows)
        self.per_block = max(1, block_rows // tile.rows)
        if isinstance(rows, int) and isinstance(self.count, int) and self.count:
            blocks = -(-self.count // self.per_block)
            blocks += blocks > 1 and blocks % 2  # Equal halves, so that two threads need not take from each other.
            self.per_block = -(-self.count // blocks)
            if rows >= _FULL_ENOUGH * blocks * self.per_block * tile.rows:
                self.count = min(blocks * self.per_block, rows)
        self.blocks = dims.ceildiv(self.count, self.per_block)
        self.block_rows = self.per_block * tile.rows

    def start(self, number: Size) -> Size:
        if isinstance(self._rows, int):
            return number * (self._rows // self.count) + dims.minimum(number, self._rows % self.count)
        return number * self._tallest

    def height(self, number: Size) -> Size:
        if isinstance(self._rows, int):
            return self.start(number + 1) - self.start(number)
        return dims.minimum(self._tallest, self._rows - self.start(number))

    def first_row(self, block: Size) -> Size:
        return self.start(block * self.per_block)

    def rows_in(self, block: Size) -> Size:
        return dims.minimum(self.first_row(block + 1), self._rows) - self.first_row(block)

    def tiles_in(self, block: Size) -> Size:
        return Kernel.piece(self.count, self.per_block, block)

    def variants(self, k: Kernel, number: Size) -> Iterator[list[Size]]:
        """Branch on the height of a tile, and yield the rows that each branch works on. Spare rows repeat the last."""
        start = self.start(number)
        if isinstance(self._rows, int) and isinstance(self.count, int):
            short, tall_tiles = divmod(self._rows, self.count)
            for _ in k.when(loops.less(number, tall_tiles)):
                yield [number * (short + 1) + row for row in range(short + 1)]
            for _ in k.when(loops.less(tall_tiles - 1, number)):
                yield [number * short + tall_tiles + row for row in range(short)]
            return
        left, previous = self._rows - start, 0
        for height in sorted({1, -(-self._tallest // 2), self._tallest}):
            fits = loops.less(left, height + 1) if height < self._tallest else loops.const(True, "bool")
            for _ in k.when(loops.less(previous, left) & fits):
                yield [start + (row if row <= previous else dims.minimum(row, left - 1)) for row in range(height)]
            previous = height


@dataclass(frozen=True)
class Product:
    """A matrix product, one block of rows by one panel at a time. Its depth may have several axes."""

    k: Kernel
    tile: Tile
    tiles: RowTiles
    depth: Shape
    chunk: int = 0  # Steps of the depth that are taken at a time. Zero is what suits the L1 cache.
    resident: bool = False  # Whether the panels stay in the L2 cache, where prefetching only gets in the way.

    def multiply(
        self,
        block: Size,
        left: Callable[[Size, Shape], loops.Expr],
        panel: tuple[loops.Buffer, Size],
        totals: Callable[[Size, Size], tuple[loops.Buffer, Size]],
        finish: Callable[[Size, Size], None] | None = None,
    ) -> None:
        """`left(row, step)` is an element of the left operand, and `panel` is where the panel starts.

        Results go to `totals(row within the block, column within the panel)`. Once a tile's are complete,
        `finish(first row, number of rows)` may use them.
        """
        k, tile, tiles = self.k, self.tile, self.tiles
        chunks, inner, length = self._chunks()
        for chunk in k.grid(chunks):  # A chunk of the panel stays in the L1 cache for all tiles of the block.
            position, count = dims.flatten(chunk, chunks), dims.product(chunks)
            for in_block in k.loop(tiles.tiles_in(block)):
                number = block * tiles.per_block + in_block
                for rows in tiles.variants(k, number):
                    first = rows[0] - tiles.first_row(block)
                    sums = [
                        [k.variable(loops.const(0, tile.dtype), tile.lanes) for _ in range(tile.vectors)] for _ in rows
                    ]
                    self._accumulate(sums, rows, left, panel, chunk, inner, length, in_block)
                    # Each chunk starts from zero. Added one by one, the terms of a long sum would lose their digits.
                    for _ in k.when(loops.less(0, position)):
                        for total, row, column in self._cells(sums):
                            k.assign(total, total + k.load(*totals(first + row, column)))
                    for total, row, column in self._cells(sums):
                        k.store(*totals(first + row, column), total)
                if finish:
                    for _ in k.when(loops.less(count - 2, position)):
                        finish(tiles.start(number), tiles.height(number))

    def _cells(self, sums: list[list[loops.Var]]) -> Iterator[tuple[loops.Var, int, Size]]:
        for row, totals in enumerate(sums):
            for vector, total in enumerate(totals):
                for lane in self.k.vector(self.tile.lanes):
                    yield total, row, vector * self.tile.lanes + lane

    def _chunks(self) -> tuple[Shape, Shape, int]:
        """The depth as `(chunks, the whole axes inside a chunk, a chunk's length along the last axis)`."""
        *outer, last = self.depth
        fitting = self.k.target.l1_bytes // 2 // (self.tile.width * dtypes.itemsize(self.tile.dtype))
        limit = self.chunk or max(fitting, 128)
        if not isinstance(last, int):
            return (*outer, dims.maximum(dims.ceildiv(last, limit), 1)), (), limit
        if last > limit * 3 // 2:
            pieces = -(-last // limit)
            length = -(-last // (pieces * _UNROLL)) * _UNROLL
            return (*outer, -(-last // length)), (), length
        split = next(i for i in range(len(self.depth)) if estimate(dims.product(self.depth[i:])) <= limit * 3 // 2)
        return (*outer[:split], 1), tuple(outer[split:]), max(last, 1)

    def _accumulate(
        self,
        sums: list[list[loops.Var]],
        rows: Sequence[Size],
        left: Callable[[Size, Shape], loops.Expr],
        panel: tuple[loops.Buffer, Size],
        chunk: Shape,
        inner: Shape,
        length: int,
        in_block: Size,
    ) -> None:
        k, tile, (buffer, base) = self.k, self.tile, panel
        *outer, piece = chunk
        begin = dims.flatten((*outer, *[0] * len(inner), piece * length), self.depth)
        # While they work on this chunk, the block's tiles each fetch their share of the next.
        steps, share = dims.product(inner) * length, -(-tile.width // self.tiles.per_block)
        ahead = base + (begin + steps) * tile.width + in_block * steps * share
        line, fetched = k.target.line_bytes // dtypes.itemsize(buffer.dtype), 0
        count = k.piece(self.depth[-1], length, piece, _UNROLL)
        if count == length:  # An empty depth still has one chunk, which stores the zeros.
            count *= dims.minimum(self.depth[-1], 1)
        for turn, position in self._steps(inner, count):
            step = (*outer, *position[:-1], piece * length + position[-1])
            offset = dims.flatten(step, self.depth)
            fetched = fetched if turn else 0
            while not self.resident and fetched < (turn + 1) * share:
                k.prefetch(buffer, ahead + (offset - turn - begin) * share + fetched)
                fetched += line
            weights = [
                k.variable(tile.operand(k.load(buffer, base + offset * tile.width + vector * tile.lanes + lane)))
                for vector in range(tile.vectors)
                for lane in k.vector(tile.lanes)
            ]
            for row, totals in zip(rows, sums, strict=True):
                scale = k.variable(tile.operand(left(row, step)))
                for total, weight in zip(totals, weights, strict=True):
                    k.assign(total, tile.multiply_add(scale, weight, total))

    def _steps(self, inner: Shape, length: Size) -> Iterator[tuple[int, Shape]]:
        """Loops over a chunk. Yields each step's position, after its number among those that are written out."""
        k = self.k
        if isinstance(length, int) and length < 2 * _UNROLL:
            written = (
                (*inner[-1:], length) if estimate(dims.product(inner[-1:]) * length) <= _SHORT_DEPTH else (length,)
            )
            for outer in k.grid(inner[: len(inner) + 1 - len(written)]):
                for turn, rest in enumerate(k.grid(written, _SHORT_DEPTH)):
                    yield turn, (*outer, *rest)
            return
        for outer in k.grid(inner):
            for group in k.loop(length // _UNROLL):
                for turn in range(_UNROLL):
                    yield turn, (*outer, group * _UNROLL + turn)
            for rest_step in k.loop(length % _UNROLL):
                yield 0, (*outer, length // _UNROLL * _UNROLL + rest_step)

    def multiply_into(
        self,
        block: Size,
        left: Callable[[Size, Shape], loops.Expr],
        panels: te.Tensor,
        which: Shape,
        columns: Size,
        sink: Callable[[Size, Size, loops.Expr], None],
    ) -> None:
        """Multiply by the panel `panels[which]`, of a matrix of `columns`, and call `sink(row, column, total)`."""
        k, tile, tiles = self.k, self.tile, self.tiles
        totals = k.scratch([tiles.block_rows, tile.width], tile.dtype)

        def finish(first: Size, height: Size) -> None:
            for row in k.loop(height):
                for column in k.vectors(k.piece(columns, tile.width, which[-1], tile.lanes), tile.lanes, tile.vectors):
                    total = totals[first + row - tiles.first_row(block), column]
                    sink(first + row, which[-1] * tile.width + column, total)

        self.multiply(block, left, k.address(panels, (*which, 0, 0)), lambda *cell: k.address(totals, cell), finish)
