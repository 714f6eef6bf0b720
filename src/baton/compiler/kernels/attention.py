"""Attention: a task takes a block of queries through both products, so the scores never leave its cache.

for each head, and block of queries:
    scores = Q[block] @ K
    scores = exp(logits - max), row by row
    result[block] = (scores @ V) / sum
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, broadcast_indices
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.microkernels.fma import FMA
from baton.compiler.kernels.product.parts import Panel
from baton.compiler.kernels.product.tile import Left, Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.rows import exponentiate
from baton.compiler.kernels.work import Range, Work
from baton.ir import loops, te
from baton.ir.te.autoschedule import with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ops.attention import HIDDEN, Attention
from baton.ops.base import read_broadcast, type_of, widened

Scaled = Callable[[Size, Size, loops.Expr], loops.Expr]  # A result, from its row, its column and its sum.


def _logit(attrs: Attention, product: loops.Expr, bias: loops.Expr) -> loops.Expr:
    if attrs.softcap:
        logit = loops.fma(loops.apply("tanh", product * (attrs.scale / attrs.softcap)), attrs.softcap, bias)
    else:
        logit = loops.fma(product, attrs.scale, bias)
    return loops.select(bias <= HIDDEN, bias, logit) if attrs.masking else logit


def _packed(k: KernelBuilder, matrices: te.Tensor, tile: Tile) -> te.Tensor:
    """As `PackPanels`, but with no test on each element, which would make a slow gather of a transposed operand."""
    *batch, depth, columns = matrices.shape
    panels = k.scratch((*batch, dims.ceildiv(columns, tile.nr), depth, tile.nr), matrices.dtype)
    for *index, panel in k.parallel(panels.shape[:-2], depth * tile.nr):
        filled = k.piece(columns, tile.nr, panel, tile.lanes)
        for whole in k.either(loops.less(tile.nr - 1, filled)):
            for step in k.loop(depth):
                for column in k.vectors(0 if whole else tile.nr, tile.lanes):
                    panels[(*index, panel, step, column)] = 0
                for column in k.vectors(tile.nr if whole else columns % tile.nr, tile.lanes):
                    panels[(*index, panel, step, column)] = matrices[(*index, step, panel * tile.nr + column)]
    return panels


class Heads:
    """The operands of all heads, with the keys and the values in panels."""

    def __init__(self, k: KernelBuilder, attrs: Attention, sink: Sink, *inputs: te.Tensor) -> None:
        query, key, value, self._bias = inputs
        self.k, self.attrs, self.sink = k, attrs, sink
        *self._batch, self.queries, self.outputs = attrs.infer(*map(type_of, inputs)).shape
        self.features, self.positions = key.shape[-2:]
        self._tile = tile = Tile.choose(k.target, FMA, query.dtype, self.queries, self.outputs)
        self.query = with_plain_rows(k, query)
        narrower = (replace(tile, vectors=vectors) for vectors in range(tile.vectors, 0, -1))
        sizes = estimate(self.queries), estimate(self.positions)
        self._score_tile = min(narrower, key=lambda each: each.cycles(k.target, *sizes))
        self.keys, self.values = _packed(k, key, self._score_tile), _packed(k, value, tile)

    def work(self, attend: Callable[[Range, Shape], None]) -> Work:
        tile = self._tile
        fitting = self.k.target.l1_bytes // 2 // (estimate(self.positions) * dtypes.itemsize(tile.dtype))
        block = min(max(fitting // tile.mr, 4), 8) * tile.mr
        return Work(self.queries, block, lambda rows, *head: attend(rows, head), tuple(self._batch))

    def within(self, tensor: te.Tensor, own_axes: int, head: Shape) -> Shape:
        return broadcast_indices(tensor.shape[:-own_axes], self._batch, head)

    def score(self, tile: Tile, rows: Range, left: Left, keys: te.Tensor, head: Shape) -> Memory:
        k, height = self.k, dims.ceildiv(rows.most, tile.mr) * tile.mr
        scores = k.scratch([height, keys.shape[-3] * tile.nr + tile.lanes], tile.dtype)

        def multiply(panel: Size) -> None:
            TileLoop(k, tile, keys.shape[-2:-1]).multiply(
                rows,
                left,
                Panel(PANELS, [keys], (*self.within(keys, 3, head), panel)),
                lambda row, column: scores[row, panel * tile.nr + column],
            )

        for panel in k.loop(keys.shape[-3]):
            multiply(panel)
        return scores

    def normalize(self, query: Shape, product: Callable[[Size], loops.Expr], weights: Memory, row: Shape) -> loops.Expr:
        """Leave a query's softmax in `weights[row]`, all but for the factor that is returned."""
        k, attrs, shape = self.k, self.attrs, (*self._batch, self.queries, self.positions)

        def logit(j: Size) -> loops.Expr:
            return _logit(attrs, product(j), widened(read_broadcast(self._bias, shape, (*query, j))))

        factor = k.variable(exponentiate(k, weights, row, self.positions, logit, attrs.zero_rows == "blind"))
        for _ in k.when(factor.not_equal(factor)) if attrs.zero_rows == "all" else ():
            k.assign(factor, 0)
            for j in k.loop(self.positions):
                weights[*row, j] = 0
        return factor

    def weigh(self, tile: Tile, rows: Range, left: Left, values: te.Tensor, head: Shape, scaled: Scaled) -> None:
        def finish(row: Size, column: Size, total: loops.Expr) -> None:
            self.sink(
                (*head, row, column), te.if_then_else(loops.less(0, self.positions), scaled(row, column, total), 0)
            )

        for number in self.k.loop(values.shape[-3]):
            panel = Panel(PANELS, [values], (*self.within(values, 3, head), number))
            TileLoop(self.k, tile, values.shape[-2:-1]).multiply_into(rows, left, panel, self.outputs, finish)

    def attend(self, rows: Range, head: Shape) -> None:
        k, first, own = self.k, rows.first, self.within(self.query, 2, head)
        scores = self.score(self._score_tile, rows, lambda row, step: self.query[*own, row, *step], self.keys, head)
        factors = k.scratch([rows.most], self._tile.dtype)

        def normalize(row: Size) -> None:
            factors[row] = self.normalize((*head, first + row), lambda j: scores[row, j], scores, (row,))

        def scaled(row: Size, column: Size, total: loops.Expr) -> loops.Expr:
            return total * factors[row - first]

        for row in k.loop(rows.count):
            normalize(row)
        self.weigh(self._tile, rows, lambda row, step: scores[row - first, *step], self.values, head, scaled)


@template(Attention, when=lambda call: not call.attrs.rounded)
def attention(k: KernelBuilder, attrs: Attention, sink: Sink, *inputs: te.Tensor) -> Iterator[Work]:
    heads = Heads(k, attrs, sink, *inputs)
    yield heads.work(heads.attend)
