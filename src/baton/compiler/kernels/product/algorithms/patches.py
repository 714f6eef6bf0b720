"""Products and convolutions of int8 on a Cortex-M. Only the rows of one register tile are ever copied.

for each tile of MR rows:
    gather their windows, and split them as the instruction takes them
    for each panel of NR columns:
        acc[0:MR, 0:NR] = 0                 # in registers
        for step in range(K / group):       # partly written out
            acc[i, j] += dot(A[i, step], B[step, j])
        finish the tile
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product

from baton.base import dims
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.algorithms.unrolling import Epilogue, unrolled
from baton.compiler.kernels.product.algorithms.windows import Rows, element
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.microkernels.cortex_m import CORTEX_M, CortexM
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import Algorithm
from baton.compiler.kernels.product.weight_formats.steps import STEPS
from baton.ir import Constant, Expr, loops, te
from baton.ir.te.kernel import KernelBuilder, Sink

_MOST_WIDENED = 5 << 10  # Bytes of the arena.
_LONGEST_LOOP = 128  # Instructions.
_EPILOGUE = 4  # The instructions that a sum saves by being finished beside another.
_TILE_OVERHEAD, _ROW_OVERHEAD = 16, 12  # Instructions that start and end the loops, and that find a row.

Reader = Callable[[int, int], loops.Expr]  # The operand of a row or a column, for a part of a step.
Left = Callable[[Size], Reader]  # That of the rows, for a step.


class Patches(Algorithm):
    name, knobs, is_scalar = "patches", (), True

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        for microkernel in (each for each in CORTEX_M.values() if each.suits(layer)):
            tiles = [
                (mr, nr)
                for mr, nr in microkernel.tiles
                if not microkernel.widens(mr) or 2 * mr * estimate(layer.depth) <= _MOST_WIDENED
            ]
            cycles, tile = min((_instructions(layer, microkernel, *tile), tile) for tile in tiles)
            build = partial(self._build, layer, microkernel, tile)
            yield Candidate(self.name, cycles, build, microkernel.name, STEPS.name)

    def _build(self, layer: Layer, microkernel: CortexM, tile: tuple[int, int], _: Knobs) -> Expr | None:
        def build(layer: Layer) -> Expr:
            assert layer.values is not None
            matrices = Constant(layer.values.reshape(estimate(layer.depth), layer.groups, -1).swapaxes(0, 1).copy())
            attrs = layer.attrs(self.name, microkernel=microkernel.name, weight_format=STEPS.name, tile=tile)
            return layer.call(attrs, STEPS.pack(matrices, tile[1], microkernel))

        return microkernel.adapt(layer, build)

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        matrices = STEPS.unpack(arrays, attrs.channels // attrs.groups)[:, :depth]
        return matrices if attrs.kernel_size else matrices[0]

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> None:
        _Template(k, attrs, sink, data, fill, weights[0]).emit()


def _instructions(layer: Layer, microkernel: CortexM, mr: int, nr: int) -> float:
    """For the whole layer. Vectors save some of the epilogue, which is not counted otherwise."""
    rows, columns = estimate(dims.product(layer.result.shape[:-1])), estimate(layer.columns)
    steps = -(-estimate(layer.depth) // microkernel.group)
    tile = steps * microkernel.instructions(mr, nr) + mr * nr + _TILE_OVERHEAD
    gathering = 4 * estimate(dims.product(layer.window.size)) if layer.window and layer.groups > 1 else 0
    row = _ROW_OVERHEAD + gathering + 5 * steps * microkernel.widens(mr)
    saving = rows * (columns // microkernel.lanes) * (microkernel.lanes - 1) * _EPILOGUE
    return layer.groups * (-(-rows // mr) * (-(-columns // nr) * tile + mr * row) - saving)


class _Template:
    def __init__(
        self, k: KernelBuilder, attrs: Product, sink: Sink, data: te.Tensor, fill: te.Tensor, weight: te.Tensor
    ) -> None:
        self.k, self.sink, self.weight, self.microkernel = k, sink, weight, CORTEX_M[attrs.microkernel]
        (self.mr, self.nr), self.pixels = attrs.tile, attrs.result_shape(data.shape)[:-1]
        self.groups, self.panels, self.steps = map(estimate, weight.shape[:3])
        self.count, self.columns = estimate(dims.product(self.pixels)), estimate(attrs.channels) // attrs.groups
        slots = 1 if self.microkernel.widens(self.mr) else self.mr
        self.rows = Rows(k, attrs, data, fill, self.microkernel.group, slots)
        self.epilogue = Epilogue.of(k, partial(sink, (0,) * (len(self.pixels) + 1)))
        self.overlaps = self.epilogue.may_repeat and self.count >= self.mr

    def emit(self) -> None:
        k, microkernel = self.k, self.microkernel
        copies = max(1, _LONGEST_LOOP // microkernel.instructions(self.mr, self.nr))
        for group, tile in k.grid([self.groups, dims.ceildiv(self.count, self.mr)]):
            first = dims.minimum(tile * self.mr, self.count - self.mr) if self.overlaps else tile * self.mr
            left = (self._widened if microkernel.widens(self.mr) else self._as_bytes)(group, first)
            for panel in k.loop(self.panels):
                sums = [[k.variable(loops.const(0, "int32")) for _ in range(self.nr)] for _ in range(self.mr)]
                for step in unrolled(k, self.steps, copies):
                    self._step(sums, left(step), (group, panel, step))
                self._finish(sums, group, first, panel)

    def _row(self, row: Size) -> Size:
        """The last tile overlaps the one before it, or else repeats its last row."""
        return row if self.overlaps else dims.minimum(row, self.count - 1)

    def _read(self, group: Size, row: Size, slot: Size, step: Size) -> loops.Var:
        first = self.rows.at(group, self._row(row), slot, step * self.microkernel.group)
        return self.k.variable(self.microkernel.read(first))

    def _as_bytes(self, group: Size, first: Size) -> Left:
        for i in self.k.loop(self.mr):
            self.rows.fetch(group, self._row(first + i), i)

        def left(step: Size) -> Reader:
            loaded = cache(lambda i: self._read(group, first + i, i, step))
            return lambda i, part: self.microkernel.part(loaded(i), part)

        return left

    def _widened(self, group: Size, first: Size) -> Left:
        k, parts = self.k, self.microkernel.parts
        patches = k.scratch([self.steps, parts, self.mr], "int32")
        for i in k.loop(self.mr):
            self.rows.fetch(group, self._row(first + i), 0)
            for step in unrolled(k, self.steps, 8):
                loaded = self._read(group, first + i, 0, step)
                for part in range(parts):
                    patches[step, part, i] = self.microkernel.part(loaded, part)
        return lambda step: lambda i, part: patches[step, part, i]

    def _step(self, sums: list[list[loops.Var]], left: Reader, place: tuple[Size, Size, Size]) -> None:
        """Each operand is read when it is first needed, and the longer side passes by the shorter."""
        k, microkernel, parts = self.k, self.microkernel, self.microkernel.parts
        cells = sorted(product(range(self.mr), range(self.nr)), key=lambda cell: cell[self.mr <= self.nr])

        @cache
        def loaded(number: int, part: int) -> loops.Var:
            return k.variable(microkernel.read(element(k, self.weight, (*place, part, number, 0))))

        def held(value: loops.Expr) -> loops.Expr:
            return value if isinstance(value, loops.Var) else k.variable(value)

        a = cache(lambda i, part: held(left(i, part)))
        b = cache(lambda j, part: held(microkernel.part(loaded(j // parts, part), j % parts)))
        for part, (i, j) in product(range(parts), cells):
            early: list[tuple[Reader, int]] = []  # Two loads become one only if nothing stands between them.
            if microkernel.pairs_loads(self.mr):
                early = [(b, j), (b, j | 1), (a, i), (a, i | 1)]
            elif microkernel.pairs_loads(self.nr // parts):
                early = [(a, i), (loaded, j // parts), (loaded, j // parts | 1)]
            for read, number in early:
                read(number, part)
            k.assign(sums[i][j], microkernel.multiply_add(a(i, part), b(j, part), sums[i][j]))

    def _finish(self, sums: list[list[loops.Var]], group: Size, first: Size, panel: Size) -> None:
        k, lanes = self.k, self.microkernel.lanes
        memory = k.scratch([self.mr, self.nr], "int32", stack=True)
        for row, column in product(range(self.mr), range(self.nr)):
            memory[row, column] = sums[row][column]

        def give(i: Size, j: Size, total: loops.Expr) -> None:
            self.sink((*dims.unflatten(first + i, self.pixels), group * self.columns + panel * self.nr + j), total)

        def each_row(copies: int) -> Iterator[Size]:
            for (i,) in k.grid([self.mr], copies):
                yield from [i] if self.overlaps else (i for _ in k.when(loops.less(first + i, self.count)))

        copies = self.mr * self.nr if self.epilogue.is_short else 0
        for (vector,) in k.grid([self.nr // lanes], copies):
            start = panel * self.nr + vector * lanes
            for _ in k.when(loops.less(start + lanes - 1, self.columns)):
                for i in each_row(copies):
                    for lane in k.vector(lanes):
                        give(i, vector * lanes + lane, memory[i, vector * lanes + lane])
        if rest := self.columns % lanes:
            for _ in k.when(loops.less(self.panels - 2, panel)):
                for i in each_row(0):
                    for j in k.between(self.columns % self.nr - rest, self.columns % self.nr):
                        give(i, j, memory[i, j])
