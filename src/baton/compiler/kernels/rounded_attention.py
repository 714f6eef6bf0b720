"""Attention with both products in int16, scaled by lengths as in `product/algorithms/rounded.py`.

round each key, and each channel of the values
for each head, and block of queries:
    round each query
    if the logits would be too noisy, or a few values outweigh the rest:  attend in floats
    logits = K16 @ Q16[block].T
    P16 = round(exp(logits - max) + dither)
    result[block] = P16.T @ V16
"""

import math
from collections.abc import Callable, Iterator

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.target import Target
from baton.compiler.kernels.attention import Block, Heads
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.algorithms.rounded import is_in_range, step_size, to_int16
from baton.compiler.kernels.product.algorithms.rounded_weights import DATA_LENGTH
from baton.compiler.kernels.product.microkernels.int16 import INT16
from baton.compiler.kernels.product.tile import Tile
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.work import Work
from baton.ir import Call, Expr, loops, te
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ops.attention import Attention

_FEWEST_QUERIES, _FEWEST_FEATURES = 48, 32  # That pay for rounding the keys, the values and the weights.
_LARGEST_LOGIT = 200  # As the lengths of query and key bound it. Four standard deviations of its noise are then 1e-2.
_TYPICAL_STEPS = 128  # That half of a channel's values must have, for the noise to be 1e-2 of them.
_GOLDEN = 40503  # Over 2**16, the fraction whose multiples are spread the most evenly.


def choose(call: Call, target: Target) -> Expr | None:
    *_, queries, features = map(estimate, call.args[0].tensor_type.shape)
    gains = queries >= _FEWEST_QUERIES and features >= _FEWEST_FEATURES
    suits = target.arch == "x86_64" and not target.scalar and call.tensor_type.dtype == "float32"
    return call.attrs.replace(rounded=True)(*call.args) if gains and suits and not call.attrs.rounded else None


def _squares(k: KernelBuilder, values: Iterator[loops.Expr]) -> loops.Expr:
    total = k.variable(loops.const(0, "float32"), k.target.lanes("float32"))
    for value in map(k.variable, values):
        k.assign(total, loops.fma(value, value, total))
    return total


def _pairs(k: KernelBuilder, count: Size) -> Iterator[tuple[Size, list[Size]]]:
    """The number of each word, and the one or two steps in it."""
    for pair in k.loop(count // 2):
        yield pair, [2 * pair, 2 * pair + 1]
    for _ in k.when(loops.less(0, count % 2)):
        yield count // 2, [count - 1]


def _word(steps: list[loops.Expr]) -> loops.Expr:
    low, *high = (each.astype("int32") for each in steps)
    return low & 0xFFFF | high[0] << 16 if high else low & 0xFFFF


def _worst(k: KernelBuilder, count: Size, risk: Callable[[Size], loops.Expr]) -> loops.Expr:
    lanes = k.target.lanes("float32")
    worst = k.variable(loops.const(0, "float32"), lanes)
    for i in k.vectors(count, lanes):
        k.assign(worst, loops.maximum(worst, risk(i)))
    return k.variable(loops.apply("reduce_max", worst))


class _Rounded:
    """The step size of a key or of a channel of the values is infinite if it must not be rounded."""

    def __init__(self, heads: Heads) -> None:
        k = self._k = heads.k
        (*outer, positions, features), (*matrices, panels, _, nr) = heads.keys.shape, heads.values.shape
        self._heads, self._lanes = heads, k.target.lanes("float32")
        self._keys = k.scratch((*outer, positions, features + features % 2), "int16")
        self._values = k.scratch((*matrices, panels, dims.ceildiv(positions, 2), nr), "int32")
        self._key_units = k.scratch((*outer, positions), "float32")
        self._value_units = k.scratch((*matrices, panels * nr), "float32")
        self._dither = k.scratch([positions], "float32")  # Else a long tail of small weights is all rounded down.
        self._pays = loops.less(_FEWEST_QUERIES - 1, heads.queries)
        for _ in k.when(self._pays):
            for place in k.parallel((*outer, positions), features):
                self._round_key(place)
            for *matrix, panel, vector in k.parallel((*matrices, panels, nr // self._lanes), positions * self._lanes):
                self._round_values(tuple(matrix), panel, vector * self._lanes)
            for j in k.vectors(positions, self._lanes):
                fraction = (loops.index(j) * _GOLDEN & 0xFFFF).astype("int32").astype("float32")
                self._dither[j] = fraction * 2.0**-16 - 0.5

    def _round_key(self, place: Shape) -> None:
        k, keys, features = self._k, self._heads.keys, self._heads.features
        squares = _squares(k, (keys[*place, j] for j in k.vectors(features, self._lanes)))
        total = k.variable(loops.apply("reduce_add", squares))
        unit = k.variable(step_size(total))
        self._key_units[place], inverse = loops.select(is_in_range(total), unit, math.inf), k.variable(1 / unit)
        for j in k.vectors(features, self._lanes):
            self._keys[*place, j] = to_int16(keys[*place, j], inverse)

    def _round_values(self, matrix: Shape, panel: Size, first: Size) -> None:
        k, lanes, values, positions = self._k, self._lanes, self._heads.values, self._heads.positions

        def columns(rows: Iterator[Size]) -> Iterator[loops.Expr]:
            return (values[*matrix, panel, row, first + lane] for row in rows for lane in k.vector(lanes))

        squares = _squares(k, columns(k.loop(positions)))
        unit = k.variable(step_size(squares))
        inverse, faint = k.variable(1 / unit), k.variable(loops.const(0, "int32"), lanes)
        sizes = k.variable(loops.const(0, "float32"), lanes)  # Its squares may underflow.
        for pair, rows in _pairs(k, positions):
            loaded = list(map(k.variable, columns(iter(rows))))
            for lane in k.vector(lanes):
                self._values[*matrix, panel, pair, first + lane] = _word([to_int16(x, inverse) for x in loaded])
            for size in (k.variable(loops.apply("abs", value)) for value in loaded):
                k.assign(sizes, sizes + size)
                k.assign(faint, faint + (size < unit * _TYPICAL_STEPS).astype("int32"))
        is_spread = (2 * faint <= loops.index(positions).astype("int32")) | sizes.equal(0)
        for lane in k.vector(lanes):
            place = (*matrix, panel * values.shape[-1] + first + lane)
            self._value_units[place] = loops.select(is_in_range(squares) & is_spread, unit, math.inf)

    def attend(self, block: Block) -> None:
        k, heads, nr = self._k, self._heads, block.tile.nr
        words, units = k.scratch((dims.ceildiv(heads.features, 2), nr), "int32"), k.scratch([nr], "float32")
        is_safe = k.variable(self._pays)
        for _ in k.when(self._pays):
            self._round_queries(block, words, units)
            k.assign(is_safe, self._is_safe(block, units))
        for rounded in k.either(is_safe):
            if rounded:
                self._multiply(block, words, units)
            else:
                block.attend()

    def _is_safe(self, block: Block, units: Memory) -> loops.Expr:
        k, heads, keys, values = self._k, self._heads, block.within(self._keys, 2), block.within(self._values, 3)
        query = _worst(k, block.tile.nr, lambda j: units[j])
        key = _worst(k, heads.positions, lambda j: self._key_units[*keys, j])
        is_spread = _worst(k, heads.outputs, lambda j: self._value_units[*values, j]) < math.inf
        return is_spread & (query * key * (abs(heads.attrs.scale) * DATA_LENGTH**2) <= _LARGEST_LOGIT)

    def _round_queries(self, block: Block, words: Memory, units: Memory) -> None:
        k, features, squares = self._k, self._heads.features, block.filled(0)
        for row in k.loop(features):
            for vector, column in block.columns():
                value = k.variable(block.queries[row, column])
                k.assign(squares[vector], loops.fma(value, value, squares[vector]))
        for vector, column in block.columns():
            units[column] = step_size(squares[vector])
        inverses = [k.variable(1 / units[column]) for _, column in block.columns()]
        for pair, rows in _pairs(k, features):
            for vector, column in block.columns():
                words[pair, column] = _word([to_int16(block.queries[row, column], inverses[vector]) for row in rows])

    def _multiply(self, block: Block, queries: Memory, units: Memory) -> None:
        k, nr = self._k, block.tile.nr
        keys, values = block.within(self._keys, 2), block.within(self._values, 3)
        weights = block.softmax(
            Tile.of_width(k.target, INT16, "int32", nr),
            lambda row, step: INT16.left(k, self._keys, (*keys, row, 2 * step[0])),
            queries,
            lambda row, query, total: total.astype("float32") * self._key_units[*keys, row] * units[query],
        )
        # No weight is over 1, so their length is at most the root of their sum.
        roots = [k.variable(loops.apply("sqrt", weights.factors[column])) for _, column in block.columns()]
        words, one = k.scratch((dims.ceildiv(self._heads.positions, 2), nr), "int32"), loops.const(1, "float32")
        for pair, rows in _pairs(k, weights.count):
            for vector, column in block.columns():
                scale = roots[vector] * DATA_LENGTH
                dithered = (loops.fma(weights.exponentials[row, column], scale, self._dither[row]) for row in rows)
                words[pair, column] = _word([to_int16(each, one) for each in dithered])
        for vector, column in block.columns():
            weights.factors[column] = roots[vector] * (1 / DATA_LENGTH)
        block.weigh(
            Tile.of_width(k.target, INT16, "int32", self._values.shape[-1]),
            lambda query, step: k.variable(words[*step, query]).bitcast("int16"),
            self._values,
            (weights.first // 2, dims.ceildiv(weights.count, 2)),
            lambda query, j, total: total.astype("float32") * self._value_units[*values, j] * weights.factors[query],
        )


@template(Attention, when=lambda call: call.attrs.rounded)
def rounded_attention(k: KernelBuilder, attrs: Attention, sink: Sink, *inputs: te.Tensor) -> Iterator[Work]:
    heads = Heads(k, attrs, sink, *inputs)
    yield heads.work(_Rounded(heads).attend)
