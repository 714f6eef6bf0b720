"""Attention for one query or a few, as in each step of a decoder. It reads the cache once, in place.

parallel for span in positions:
    for each head of the keys, and query head of its group:
        logits = Q @ K[span]            # The features lie along the vector, and a tree of shuffles adds up the lanes.
        top, e = max(logits), exp(logits - top)
        total, partial = sum(e), e @ V[span]
for each query:
    result = sum(partial * exp(top - max(top))) / sum(total * exp(top - max(top)))
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import reduce
from operator import add, or_

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, Symbol
from baton.compiler.kernels.attention import attention
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.rounded_attention import rounded_attention
from baton.compiler.kernels.work import Range, Work
from baton.ir import Call, loops, te
from baton.ir.loops.shuffles import reduced
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ir.te.rewriting import walk
from baton.ops.attention import HIDDEN, Attention
from baton.ops.base import read_broadcast, type_of, widened

_SPANS = 16  # Enough to share out evenly, and few enough to be merged quickly.
_SHORTEST_SPAN, _LONGEST_SPAN = 32, 256
_AHEAD = 16  # Positions.
_MOST_HEADS = 32  # In one task. A cache keeps the heads of a position side by side.
_MOST_QUERIES = 12  # On any target. Once they fill most of a vector, they are better laid along it.


class _Stream:
    """Fetches the next block of positions in the order of memory, a little in each step of the work on this one.

    The work goes head by head, which the hardware does not foresee; and a burst of prefetches would stall it.
    """

    def __init__(self, decoder: "_Decoder", element: Callable[[Size, Size, Size], loops.Expr], width: Size) -> None:
        self._k, self._block, self._width = decoder.k, decoder.lanes, estimate(width)
        self._axes = head, position, feature = [
            Symbol.fresh("axis", size) for size in (decoder.heads, decoder.positions, width)
        ]
        load = self._k.inline(element(head, position, feature), {})
        while isinstance(load, loops.Apply) and load.operation == "cast":
            [load] = load.args
        self._load, self._heads = None, 1
        if isinstance(load, loops.Load) and isinstance(width, int) and dims.coefficient(load.offset, feature) == 1:
            self._load, self._heads = load, decoder.heads if dims.coefficient(load.offset, head) == width else 1

    def fetch(self, head: Size, first: Size, step: Shape, steps: tuple[int, ...]) -> None:
        """At `step` of the `steps` that a head takes for the block at `first`."""
        if not (load := self._load):
            return
        line, share = self._k.target.line_bytes // dtypes.itemsize(load.dtype), self._block * self._width
        row, least = self._heads * self._width, -(-share // math.prod(steps))
        # A step takes whole rows, or a part of one: another sample's may lie between two.
        parts = max(count for count in range(1, max(row // max(least, line), 1) + 1) if row % count == 0)
        size, rows = row // parts, -(-least // row)
        part = (head % self._heads * share + dims.flatten(step, steps) * share // math.prod(steps)) // size
        for number, skipped in itertools.product(range(rows), range(0, size, line)):
            place = head - head % self._heads, first + _AHEAD + part // parts + number, part % parts * size + skipped
            offset = dims.substitute(load.offset, dict(zip(self._axes, place, strict=True)))
            self._k.prefetch(load.buffer, offset, near=True)


class _Decoder:
    """The batch is cut into the samples, the heads that one task takes, and the group that shares a head's keys."""

    def __init__(self, k: KernelBuilder, attrs: Attention, *inputs: te.Tensor) -> None:
        self.k, self.attrs = k, attrs
        self.query, self.key, self.value, self.bias = inputs
        *self.batch, self.queries, self.outputs = attrs.infer(*map(type_of, inputs)).shape
        self.features, self.positions = self.key.shape[-2:]
        self.dtype = dtypes.accumulator(self.query.dtype)
        self.lanes, self.lowest = k.target.lanes(self.dtype), loops.const(dtypes.lowest(self.dtype), self.dtype)

        self.samples, self.heads, self.group = list(self.batch), 1, 1
        shared = all(x.shape[-3:-2] in ((), (1,)) for x in (self.key, self.value))
        if shared and self.samples and isinstance(self.samples[-1], int):
            self.group = estimate(self.samples.pop())
        if self.samples and isinstance(self.samples[-1], int) and self.samples[-1] <= _MOST_HEADS:
            self.heads = estimate(self.samples.pop())

        even = dims.ceildiv(self.positions, _SPANS * self.lanes) * self.lanes
        self.length = self.named(dims.minimum(dims.maximum(even, _SHORTEST_SPAN), _LONGEST_SPAN))
        # Scratch is sized before the kernel runs, and so by the shapes alone.
        most = dims.maximum(dims.ceildiv(self.positions, _LONGEST_SPAN), _SPANS)
        self.spans = self.named(dims.ceildiv(self.positions, self.length))
        shape = (*self.samples, dims.minimum(self.queries, _MOST_QUERIES), most)
        self.partials = k.scratch((*shape, self.heads, self.group, self.outputs), self.dtype)
        rows = dims.ceildiv(2 * self.heads * self.group, self.lanes) * self.lanes  # Tasks then share no cache line.
        self._statistics = k.scratch((*shape, rows), self.dtype)

    def named(self, size: Size) -> Size:
        return size if isinstance(size, int) else self.k.position(loops.index(size))

    def statistic(self, which: int, place: Shape, head: Size, member: Size) -> loops.Expr:
        """A span's largest logit (0), or the sum of its exponentials (1)."""
        return self._statistics[*place, 2 * (head * self.group + member) + which]

    def index(self, sample: Shape, head: Size, member: Size = 0) -> Shape:
        inner = self.batch[len(sample) :]
        return (*sample, *dims.reshaped((head, member), (self.heads, self.group), inner))

    def read(self, tensor: te.Tensor, index: Shape, row: Size, column: Size) -> loops.Expr:
        return widened(tensor[*dims.broadcast_indices(tensor.shape[:-2], self.batch, index), row, column])

    def read_bias(self, index: Shape, query: Size, position: Size) -> loops.Expr:
        shape = (*self.batch, self.queries, self.positions)
        return widened(read_broadcast(self.bias, shape, (*index, query, position)))

    def has_positions_in_a_row(self) -> bool:
        """Whether the keys lie in memory as [features, positions]."""
        position = Symbol.fresh("position", self.positions)
        nodes = walk(self.k.inline(self.read(self.key, (0,) * len(self.batch), 0, position), {}))
        return any(isinstance(node, loops.Load) and dims.coefficient(node.offset, position) == 1 for node in nodes)

    def products(self, query: Memory, sample: Shape, row: Shape, first: Size, count: Size) -> loops.Expr:
        """Those of `query[row]` with `count` keys, one in each lane."""
        k, zero, index = self.k, loops.const(0, self.dtype), self.index(sample, *row)
        if self.has_positions_in_a_row():
            total = k.variable(zero, self.lanes)
            for feature in k.loop(self.features):
                for lane in k.vector(self.lanes, count):
                    key = self.read(self.key, index, feature, first + lane)
                    k.assign(total, loops.fma(query[*row, feature], key, total))
            return total
        totals = [k.variable(zero, self.lanes) for _ in range(self.lanes)]
        places = [
            first + (j if count == self.lanes else self.named(dims.minimum(j, count - 1))) for j in range(self.lanes)
        ]
        stream = _Stream(self, lambda head, j, i: self.read(self.key, self.index(sample, head), i, j), self.features)
        steps = self.group, -(-estimate(self.features) // self.lanes)
        for feature in k.vectors(self.features, self.lanes):
            stream.fetch(row[0], first, (row[1], feature // self.lanes), steps)
            factor = k.variable(query[*row, feature])
            for total, place in zip(totals, places, strict=True):
                k.assign(total, loops.fma(factor, self.read(self.key, index, feature, place), total))
        return reduced(k, totals, self.lanes, add)

    def score(self, sample: Shape, number: Size, span: Range, logits: Memory) -> None:
        """The lanes past the end of the span get minus infinity."""
        k, lanes = self.k, self.lanes
        query = k.scratch((self.heads, self.group, self.features), self.dtype)
        for head, member in k.grid((self.heads, self.group)):
            for feature in k.vectors(self.features, lanes):
                query[head, member, feature] = self.read(self.query, self.index(sample, head, member), number, feature)
        for block in k.loop(dims.ceildiv(span.count, lanes)):
            first, left = span.first + block * lanes, self.named(span.count - block * lanes)
            for whole in k.either(loops.less(lanes - 1, left)):
                count = lanes if whole else left
                for head in k.loop(self.heads):
                    for member in k.loop(self.group):
                        index = self.index(sample, head, member)
                        products = self.products(query, sample, (head, member), first, count)
                        logit = k.variable(self.lowest, lanes)
                        for lane in k.vector(lanes, count):
                            k.assign(logit, self.attrs.logit(products, self.read_bias(index, number, first + lane)))
                        for lane in k.vector(lanes):
                            logits[head, member, block * lanes + lane] = logit

    def exponentiate(self, place: Shape, span: Range, logits: Memory) -> None:
        k, length = self.k, dims.ceildiv(span.count, self.lanes) * self.lanes
        for head, member in k.grid((self.heads, self.group)):
            tops, totals = k.variable(self.lowest, self.lanes), k.variable(loops.const(0, self.dtype), self.lanes)
            for j in k.vectors(length, self.lanes):  # A NaN passes this by, and spoils the sum instead.
                k.assign(tops, loops.select(logits[head, member, j] > tops, logits[head, member, j], tops))
            top = k.variable(loops.apply("reduce_max", tops))
            shift = k.variable(loops.select(top.equal(self.lowest), 0, top))
            for j in k.vectors(length, self.lanes):
                logits[head, member, j] = weight = k.variable(
                    loops.apply("exp_of_negative", logits[head, member, j] - shift)
                )
                k.assign(totals, totals + weight)
            k.assign_element(self.statistic(0, place, head, member), top)
            k.assign_element(self.statistic(1, place, head, member), loops.apply("reduce_add", totals))

    def weigh(self, sample: Shape, place: Shape, span: Range, weights: Memory) -> None:
        """A register tile is some of a group's queries by some vectors of features."""
        k, registers = self.k, self.k.target.registers
        rows = max(rows for rows in range(1, registers // 4 + 1) if self.group % rows == 0)
        vectors = min((registers - 2) // (rows + 1), -(-estimate(self.outputs) // self.lanes), 8)
        width = self.lanes << vectors.bit_length() - 1
        tiles = (self.group // rows, -(-estimate(self.outputs) // width))
        stream = _Stream(self, lambda head, j, i: self.read(self.value, self.index(sample, head), j, i), self.outputs)
        for block, head, tile in k.grid((dims.ceildiv(span.count, self.lanes), self.heads, tiles[0])):
            first, count = block * self.lanes, self.named(k.piece(span.count, self.lanes, block))
            members = [tile * rows + row for row in range(rows)]
            for output in k.vectors(self.outputs, width):
                totals = [k.variable(self.partials[*place, head, member, output], width) for member in members]
                for j in k.loop(count):
                    stream.fetch(head, span.first + first, (tile, output // width, j), (*tiles, self.lanes))
                    value = k.variable(self.read(self.value, self.index(sample, head), span.first + first + j, output))
                    for total, member in zip(totals, members, strict=True):
                        k.assign(total, loops.fma(weights[head, member, first + j], value, total))
                for total, member in zip(totals, members, strict=True):
                    self.partials[*place, head, member, output] = total

    def sees(self, index: Shape, number: Size, span: Range, floor: float) -> loops.Expr:
        """Whether a query's bias for any of these positions is not `floor` or less."""
        k = self.k
        seen = k.variable(loops.const(False, "bool"), self.lanes)
        for j in k.vectors(span.count, self.lanes):
            k.assign(seen, seen | ~(self.read_bias(index, number, span.first + j) <= floor))
        return k.variable(loops.apply("reduce_or", seen))

    def is_hidden(self, sample: Shape, number: Size, span: Range) -> loops.Expr:
        """Whether the mask leaves the span no weight, as it does before a sliding window or after a valid length."""
        k, inner = self.k, len(self.batch) - len(sample)
        if self.bias.shape[-1:] in ((), (1,)) or any(size != 1 for size in self.bias.shape[:-2][::-1][:inner]):
            return loops.const(False, "bool")
        hidden = k.variable(~self.sees(index := self.index(sample, 0), number, span, HIDDEN))
        for _ in k.when(hidden):  # A query that sees nothing at all may weigh every position alike.
            k.assign(hidden, self.sees(index, number, Range.upto(self.positions), HIDDEN / 2))
        return hidden

    def attend(self, sample: Shape, part: Size) -> None:
        k, first = self.k, self.named(part * self.length)
        span = Range(first, self.named(dims.minimum(self.length, self.positions - first)), 1, _LONGEST_SPAN)
        logits = k.scratch((self.heads, self.group, _LONGEST_SPAN), self.dtype)
        for number in k.loop(self.queries):
            place = (*sample, number, part)
            self.clear(place)
            for _ in k.when(~self.is_hidden(sample, number, span)):
                self.score(sample, number, span, logits)
                self.exponentiate(place, span, logits)
                self.weigh(sample, place, span, logits)

    def clear(self, place: Shape) -> None:
        k = self.k
        for head, member in k.grid((self.heads, self.group)):
            k.assign_element(self.statistic(0, place, head, member), self.lowest)
            k.assign_element(self.statistic(1, place, head, member), loops.const(0, self.dtype))
            for output in k.vectors(self.outputs, self.lanes):
                self.partials[*place, head, member, output] = 0

    def merge(self, sink: Sink, sample: Shape, number: Size, head: Size, member: Size) -> None:
        k, zero, index = self.k, loops.const(0, self.dtype), self.index(sample, head, member)

        def statistic(which: int, part: Size) -> loops.Expr:
            return self.statistic(which, (*sample, number, part), head, member)

        top, total = k.variable(self.lowest), k.variable(zero)
        for part in k.loop(self.spans):
            k.assign(top, loops.select(statistic(0, part) > top, statistic(0, part), top))
        k.assign(top, loops.select(top.equal(self.lowest), 0, top))
        for part in k.loop(self.spans):
            k.assign_element(statistic(0, part), loops.apply("exp_of_negative", statistic(0, part) - top))
            k.assign(total, loops.fma(statistic(0, part), statistic(1, part), total))
        blind = {"": [], "blind": [total.equal(0)], "all": [~(total > 0)]}[self.attrs.zero_rows]
        for zeroed in k.either(reduce(or_, blind, loops.less(self.positions, 1))):
            for output in k.vectors(self.outputs, self.lanes):
                result = k.variable(zero, self.lanes)
                for j in k.loop(self.positions if zeroed else self.spans):
                    if zeroed:  # Weights of zero still pass on a NaN among the values.
                        term = zero, self.read(self.value, index, j, output)
                    else:
                        term = statistic(0, j), self.partials[*sample, number, j, head, member, output]
                    k.assign(result, loops.fma(*term, result))
                sink((*index, number, output), result if zeroed else result * (1 / total))

    def run(self, sink: Sink) -> None:
        k = self.k
        for *sample, part in k.tasks((*self.samples, self.spans)):
            self.attend(tuple(sample), part)
        work = self.group * _SPANS * self.outputs // self.lanes
        for (row,) in k.parallel([dims.product(shape := (*self.samples, self.queries, self.heads))], work):
            *sample, number, head = map(self.named, dims.unflatten(row, shape))
            for member in k.loop(self.group):
                self.merge(sink, tuple(sample), number, head, member)


def _may_be_few(call: Call) -> bool:
    """Queries that attend to themselves alone are little work when they are few."""
    queries, positions = call.tensor_type.shape[-2], call.args[1].tensor_type.shape[-1]
    return queries != positions and not dims.nonnegative(queries - _MOST_QUERIES - 1)


@template(Attention, when=_may_be_few, preferred=True)
def decode_attention(k: KernelBuilder, attrs: Attention, sink: Sink, *inputs: te.Tensor) -> Iterator[Work]:
    """Where the number of queries is open, the kernel has both forms, and chooses as it runs."""
    most = 0 if k.target.scalar else min(k.target.lanes(inputs[0].dtype) * 3 // 4, _MOST_QUERIES)
    for few in k.either(loops.less(inputs[0].shape[-2], most + 1)):
        if few and most:
            _Decoder(k, attrs, *inputs).run(sink)
        elif not few:
            yield from (rounded_attention if attrs.rounded else attention)(k, attrs, sink, *inputs)
