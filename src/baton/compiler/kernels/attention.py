"""Attention: a task takes a block of queries through both products, so the scores never leave its cache.

The queries lie along the lanes. So the keys are read where they are, and the softmax never adds across a vector.

for each head, and block of NR queries:
    for the positions that the bias does not hide from all of them:
        logits[position, 0:NR] = K[position] @ Q[block].T
    weights = exp(logits - max)
    result[block] = (weights.T @ V) / sum
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, broadcast_indices
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.microkernels.fma import FMA
from baton.compiler.kernels.product.parts import Panel
from baton.compiler.kernels.product.tile import Left, Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.work import Range, Work
from baton.ir import loops, te
from baton.ir.te.autoschedule import materialize, with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ir.te.lines import turn_square
from baton.ops.attention import HIDDEN, Attention
from baton.ops.base import read_broadcast, type_of, widened
from baton.ops.indexing import read_padded

_CHUNK = 48  # Positions whose products wait in the L1 cache. It is whole tiles and whole vectors.
_BLOCK_TERMS = 1024  # A float that adds up many more than this, one by one, drifts.
_KC = 64  # Of the second product, both of whose operands have to stay in the L1 cache.
_FEW_QUERIES = 128  # That read the values too seldom to pay for a copy.

Scaled = Callable[[Size, Size, loops.Expr], loops.Expr]  # A value, from its row, its column and its sum.
Element = Callable[[Size, Size], loops.Expr]


class Heads:
    """The operands of all heads: the keys as rows, and the values as panels."""

    def __init__(self, k: KernelBuilder, attrs: Attention, sink: Sink, *inputs: te.Tensor) -> None:
        self.query, key, value, self.bias = inputs
        self.k, self.attrs, self.sink = k, attrs, sink
        *self.batch, self.queries, self.outputs = attrs.infer(*map(type_of, inputs)).shape
        *outer, self.features, self.positions = key.shape
        self.score_tile = Tile.choose(k.target, FMA, key.dtype, _CHUNK, self.queries)
        self.value_tile = Tile.choose(k.target, FMA, key.dtype, self.score_tile.nr, self.outputs)
        rows = te.compute((*outer, self.positions, self.features), lambda *i: key[*i[:-2], i[-1], i[-2]])
        self.keys, self.values = with_plain_rows(k, rows), self._panels(value)

    def _panels(self, value: te.Tensor) -> te.Tensor:
        k, nr = self.k, self.value_tile.nr
        in_place = k.target.scalar or (self.outputs % nr == 0 and estimate(self.queries) <= _FEW_QUERIES)
        rows = with_plain_rows(k, value) if in_place else value
        shape = (*value.shape[:-2], dims.ceildiv(self.outputs, nr), self.positions, nr)
        panels = te.compute(shape, lambda *i: read_padded(rows, (*i[:-3], i[-2], i[-3] * nr + i[-1]), 0))
        return panels if in_place else materialize(k, panels)

    def work(self, attend: Callable[["Block"], None]) -> Work:
        k, nr = self.k, self.score_tile.nr

        def compute(blocks: Range, *head: Size) -> None:
            for number in blocks.each(k):
                count = k.piece(self.queries, nr, number)
                least, most = (count, count) if isinstance(count, int) else (1, nr)
                attend(Block(self, head, Range(number * nr, count, least, most)))

        return Work(dims.ceildiv(self.queries, nr), 1, compute, tuple(self.batch))


@dataclass(frozen=True)
class Weights:
    """A softmax is `exponentials[position - first, query] * factors[query]`, and zero outside of `count` positions."""

    first: Size
    count: Size
    exponentials: Memory
    factors: Memory


class Block:
    """Some queries of one head. A column past their count repeats the last."""

    def __init__(self, heads: Heads, head: Shape, rows: Range) -> None:
        self.heads, self.k, self._head, self.rows, self.tile = heads, heads.k, head, rows, heads.score_tile
        self._is_bias_shared = heads.bias.shape[-2:-1] in ((), (1,))  # By all the queries.
        self.queries = self.k.scratch((heads.features, self.tile.nr), self.tile.dtype)
        own = self.within(heads.query, 2)
        self._turn(
            lambda column, feature: heads.query[*own, self._query(column), feature], self.queries, heads.features
        )

    def within(self, tensor: te.Tensor, own_axes: int) -> Shape:
        return broadcast_indices(tensor.shape[:-own_axes], self.heads.batch, self._head)

    def columns(self) -> Iterator[tuple[int, Size]]:
        """Vector loops over the queries, written out. Yields the number of the vector, and the column."""
        for vector in self.k.interleaved(self.tile.vectors):
            for lane in self.k.vector(self.tile.lanes):
                yield vector, vector * self.tile.lanes + lane

    def filled(self, value: float) -> list[loops.Var]:
        return [self.k.variable(loops.const(value, self.tile.dtype), self.tile.lanes) for _ in range(self.tile.vectors)]

    def _query(self, column: Size) -> Size:
        return self.rows.first + dims.minimum(column, self.rows.count - 1)

    def _bias(self, column: Size, position: Size) -> loops.Expr:
        heads = self.heads
        shape = (*heads.batch, heads.queries, heads.positions)
        return widened(read_broadcast(heads.bias, shape, (*self._head, self._query(column), position)))

    def _turn(self, element: Element, into: Memory, count: Size) -> None:
        """`into[row, column] = element(column, row)`, for `count` rows."""
        k, lanes = self.k, self.tile.lanes

        def square(top: Size, left: Size, height: Size) -> None:
            def write(place: Shape, value: loops.Expr) -> None:
                into[top + place[0], left + place[1]] = value

            turn_square(k, into.dtype, height, lanes, lambda row, column: element(left + column, top + row), write)

        for vector, part in k.grid((self.tile.vectors, dims.ceildiv(count, lanes))):
            square(part * lanes, vector * lanes, k.piece(count, lanes, part))

    def attend(self) -> None:
        heads, own = self.heads, self.within(self.heads.keys, 2)
        weights = self.softmax(self.tile, lambda row, step: heads.keys[*own, row, *step], self.queries, lambda *i: i[2])
        self.weigh(
            heads.value_tile,
            lambda query, step: weights.exponentials[*step, query],
            heads.values,
            (weights.first, weights.count),
            lambda query, _, total: total * weights.factors[query],
        )

    def softmax(self, tile: Tile, keys: Left, queries: te.Tensor, product: Scaled) -> Weights:
        """`product` takes a position, a query and what `tile` summed for them."""
        k, positions = self.k, self.heads.positions
        logits, tops = k.scratch((positions, tile.nr), self.tile.dtype), self.filled(dtypes.lowest(self.tile.dtype))
        if k.target.scalar or self.heads.bias.shape[-1:] in ((), (1,)):
            self._score(tile, keys, queries, product, Range.upto(positions), logits, tops)
            return Weights(0, positions, logits, self._exponentiate(logits, positions, tops))
        (first, stop), is_pending = self._visible(), k.variable(loops.const(True, "bool"))
        with k.while_(is_pending):
            span = Range(k.position(first), k.position(stop - first), 0, positions)
            self._score(tile, keys, queries, product, span, logits, tops)
            # A query from which all is hidden weighs the hidden positions too.
            is_blind = loops.apply("reduce_or", reduce(or_, (top <= HIDDEN / 2 for top in tops)))
            k.assign(is_pending, is_blind & (stop - first < positions))
            k.assign(first, loops.select(is_pending, 0, first))
            k.assign(stop, loops.select(is_pending, positions, stop))
        count = k.position(stop - first)
        return Weights(k.position(first), count, logits, self._exponentiate(logits, count, tops))

    def _visible(self) -> tuple[loops.Var, loops.Var]:
        """The positions that are left, once the vectors at both ends that no query sees are taken off."""
        k, lanes, positions = self.k, self.tile.lanes, self.heads.positions
        first, stop = k.counter(), k.counter(dims.ceildiv(positions, lanes))
        for end, step in ((stop, -1), (first, 1)):
            is_hidden = k.variable(loops.const(True, "bool"))
            with k.while_(is_hidden & (first < stop)):
                vector, seen = k.position(end + min(step, 0)), k.variable(loops.const(False, "bool"), lanes)
                for column in k.loop(1 if self._is_bias_shared else self.rows.count):
                    for lane in k.vector(lanes, k.piece(positions, lanes, vector)):
                        k.assign(seen, seen | ~(self._bias(column, vector * lanes + lane) <= HIDDEN))
                k.assign(is_hidden, ~loops.apply("reduce_or", seen))
                k.assign(end, loops.select(is_hidden, end + step, end))
        return k.variable(first * lanes), k.variable(loops.minimum(stop * lanes, positions))

    def _score(
        self,
        tile: Tile,
        keys: Left,
        queries: te.Tensor,
        product: Scaled,
        span: Range,
        logits: Memory,
        tops: list[loops.Var],
    ) -> None:
        k, height = self.k, dims.ceildiv(_CHUNK, tile.mr) * tile.mr
        sums, biases = k.scratch((height, tile.nr), tile.dtype), k.scratch((_CHUNK, tile.nr), logits.dtype)

        def chunk(rows: Range) -> None:
            loop = TileLoop(k, tile, queries.shape[:1], resident=True)
            loop.multiply(rows, keys, Panel(PANELS, [queries], ()), lambda row, column: sums[row, column])
            if not self._is_bias_shared:
                self._turn(lambda column, row: self._bias(column, rows.first + row), biases, rows.count)
            for row in k.loop(rows.count):
                for vector, column in self.columns():
                    position, top = rows.first + row, tops[vector]
                    bias = self._bias(0, position) if self._is_bias_shared else biases[row, column]
                    logit = k.variable(self.heads.attrs.logit(product(position, column, sums[row, column]), bias))
                    logits[position - span.first, column] = logit
                    k.assign(top, loops.select(logit > top, logit, top))  # A NaN passes this by, and spoils the sum.

        for number in k.loop(dims.ceildiv(span.count, _CHUNK)):
            count = k.piece(span.count, _CHUNK, number)
            least, most = (count, count) if isinstance(count, int) else (1, _CHUNK)
            chunk(Range(span.first + number * _CHUNK, count, least, most))

    def _exponentiate(self, logits: Memory, count: Size, tops: list[loops.Var]) -> Memory:
        """Leaves `exp(logits - tops)`, and returns the reciprocals of their sums."""
        k, zero_rows, totals = self.k, self.heads.attrs.zero_rows, self.filled(0)
        for top in tops if zero_rows == "blind" else ():
            k.assign(top, loops.select(top.equal(dtypes.lowest(top.dtype)), 0, top))
        for part in k.loop(dims.ceildiv(count, _BLOCK_TERMS)):
            subtotals = self.filled(0)
            for row in k.loop(k.piece(count, _BLOCK_TERMS, part)):
                for vector, column in self.columns():
                    place = part * _BLOCK_TERMS + row, column
                    logits[place] = value = k.variable(loops.apply("exp_of_negative", logits[place] - tops[vector]))
                    k.assign(subtotals[vector], subtotals[vector] + value)
            for total, subtotal in zip(totals, subtotals, strict=True):
                k.assign(total, total + subtotal)
        if zero_rows == "all":
            spoilt = [k.variable(total.not_equal(total)) for total in totals]
            for _ in k.when(loops.apply("reduce_or", reduce(or_, spoilt))):
                for row in k.loop(count):
                    for vector, column in self.columns():
                        logits[row, column] = loops.select(spoilt[vector], 0, logits[row, column])
            totals = [k.variable(loops.select(nan, 0, total)) for nan, total in zip(spoilt, totals, strict=True)]
        factors = k.scratch([self.tile.nr], logits.dtype)
        for vector, column in self.columns():
            factors[column] = loops.select(totals[vector].equal(0), 0, 1 / totals[vector])
        return factors

    def weigh(self, tile: Tile, weights: Left, values: te.Tensor, steps: tuple[Size, Size], scaled: Scaled) -> None:
        """The second product, over the first of `steps` and their count. Its rows are the block's columns."""
        k, rows = self.k, Range(0, self.rows.count, self.rows.least, self.rows.most)
        loop = TileLoop(k, tile, steps[1:], _KC, resident=True)

        def finish(row: Size, column: Size, total: loops.Expr) -> None:
            self.heads.sink((*self._head, self.rows.first + row, column), scaled(row, column, total))

        for number in k.loop(values.shape[-3]):
            panel = Panel(PANELS, [values], (*self.within(values, 3), number), steps[0])
            loop.multiply_into(rows, weights, panel, self.heads.outputs, finish)


@template(Attention, when=lambda call: not call.attrs.rounded)
def attention(k: KernelBuilder, attrs: Attention, sink: Sink, *inputs: te.Tensor) -> Iterator[Work]:
    yield Heads(k, attrs, sink, *inputs).work(Block.attend)
