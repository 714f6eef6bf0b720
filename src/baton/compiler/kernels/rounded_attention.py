"""Attention with both products in int16, scaled by lengths as in `product/algorithms/rounded.py`.

round each key, and each channel of the values
for each head, and block of queries:
    round each query
    if the logits would be too noisy, or a few values outweigh the rest:  attend in floats
    scores = Q16[block] @ K16
    P16 = round(exp(logits - max) + dither), row by row
    result[block] = P16 @ V16
"""

import math
from collections.abc import Callable, Iterator

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.target import Target
from baton.compiler.kernels.attention import Heads
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.algorithms.rounded import is_in_range, step_size, to_int16
from baton.compiler.kernels.product.algorithms.rounded_weights import DATA_LENGTH
from baton.compiler.kernels.product.microkernels.int16 import INT16
from baton.compiler.kernels.product.tile import Tile
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.work import Range, Work
from baton.ir import Call, Expr, loops, te
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ops.attention import Attention

_FEWEST_QUERIES, _FEWEST_FEATURES = 192, 48  # That pay for rounding the keys, the values and the weights.
_LARGEST_LOGIT = 200  # As the lengths of query and key bound it. Four standard deviations of its noise are then 1e-2.
_TYPICAL_STEPS = 128  # That half of a channel's values must have, for the noise to be 1e-2 of them.
_GOLDEN = 40503  # Over 2**16, the fraction whose multiples are spread the most evenly.


def choose(call: Call, target: Target) -> Expr | None:
    *_, queries, features = call.args[0].tensor_type.shape
    gains = isinstance(queries, int) and queries >= _FEWEST_QUERIES and estimate(features) >= _FEWEST_FEATURES
    suits = target.arch == "x86_64" and not target.scalar and call.tensor_type.dtype == "float32"
    return call.attrs.replace(rounded=True)(*call.args) if gains and suits and not call.attrs.rounded else None


def _squares(k: KernelBuilder, steps: Iterator[Size], element: Callable[[Size], loops.Expr]) -> loops.Expr:
    total = k.variable(loops.const(0, "float32"), k.target.lanes("float32"))
    for step in steps:
        value = k.variable(element(step))
        k.assign(total, loops.fma(value, value, total))
    return total


class _RoundedPanels:
    """Float panels as words of two steps. `risk` judges a column by its step size, and whether it is spread."""

    def __init__(self, k: KernelBuilder, panels: te.Tensor, risk: Callable[[loops.Expr, loops.Expr], loops.Expr]):
        *outer, depth, nr = panels.shape
        self._k, self._panels, self.tile = k, panels, Tile.of_width(k.target, INT16, "int32", nr)
        self.words = k.scratch((*outer, dims.ceildiv(depth, 2), nr), "int32")
        self.step_sizes, self._risks = (k.scratch((*outer[:-1], outer[-1] * nr), "float32") for _ in range(2))
        for *matrix, panel in k.parallel(outer, 4 * depth * nr):
            for vector in k.loop(self.tile.vectors):
                self._round(tuple(matrix), panel, vector * self.tile.lanes, risk)

    def _round(
        self, matrix: Shape, panel: Size, first: Size, risk: Callable[[loops.Expr, loops.Expr], loops.Expr]
    ) -> None:
        k, lanes, depth = self._k, self.tile.lanes, self._panels.shape[-2]

        def load(step: Size) -> loops.Expr:
            [value] = [k.variable(self._panels[*matrix, panel, step, first + lane]) for lane in k.vector(lanes)]
            return value

        squares = _squares(k, k.loop(depth), load)
        unit = k.variable(step_size(squares))
        inverse, faint = k.variable(1 / unit), k.variable(loops.const(0, "int32"), lanes)
        sizes = k.variable(loops.const(0, "float32"), lanes)  # Its squares may underflow.
        for pair in k.loop(dims.ceildiv(depth, 2)):
            values = load(2 * pair), load(dims.minimum(2 * pair + 1, depth - 1))
            low, high = (k.variable(to_int16(value, inverse).astype("int32")) for value in values)
            word = low & 0xFFFF | loops.select(loops.less(2 * pair + 1, depth), high << 16, 0)
            for lane in k.vector(lanes):
                self.words[*matrix, panel, pair, first + lane] = word
            for steps, value in zip((low, high), values, strict=True):
                k.assign(sizes, sizes + loops.apply("abs", value))
                k.assign(faint, faint + (loops.apply("abs", steps) < _TYPICAL_STEPS).astype("int32"))
        is_spread = (2 * faint <= loops.index(depth).astype("int32")) | sizes.equal(0)
        for lane in k.vector(lanes):
            place = (*matrix, panel * self.tile.nr + first + lane)
            self.step_sizes[place] = unit
            self._risks[place] = loops.select(is_in_range(squares), risk(unit, is_spread), math.inf)

    def risk(self, matrix: Shape) -> loops.Expr:
        k, worst = self._k, self._k.variable(loops.const(0, "float32"), self.tile.lanes)
        for column in k.vectors(self._risks.shape[-1], self.tile.lanes):
            k.assign(worst, loops.maximum(worst, self._risks[*matrix, column]))
        return k.variable(loops.apply("reduce_max", worst))


class _Rounded:
    def __init__(self, heads: Heads) -> None:
        k, self._heads = heads.k, heads
        self._keys = _RoundedPanels(k, heads.keys, lambda unit, _: unit * (abs(heads.attrs.scale) * DATA_LENGTH**2))
        self._values = _RoundedPanels(k, heads.values, lambda _, is_spread: (~is_spread).astype("float32"))
        # Without it, a long tail of small weights would all be rounded down.
        self._dither = k.scratch([heads.positions], "float32")
        for j in k.vectors(heads.positions, k.target.lanes("float32")):
            fraction = (loops.index(j) * _GOLDEN & 0xFFFF).astype("int32").astype("float32")
            self._dither[j] = fraction * 2.0**-16 - 0.5

    def _rows(self, rows: Range, length: Size) -> tuple[Memory, Memory]:
        """Memory for their steps, and for their step sizes."""
        k = self._heads.k
        return k.scratch((rows.most, dims.ceildiv(length, 32) * 32), "int16"), k.scratch([rows.most], "float32")

    def attend(self, rows: Range, head: Shape) -> None:
        heads, k = self._heads, self._heads.k
        lanes, own = k.target.lanes("float32"), heads.within(heads.query, 2, head)
        keys, values = heads.within(heads.keys, 3, head), heads.within(heads.values, 3, head)
        (steps, units), risk = self._rows(rows, heads.features), self._keys.risk(keys)
        is_safe = k.variable(self._values.risk(values).equal(0))

        def round_query(row: Size) -> None:
            def element(j: Size) -> loops.Expr:
                return heads.query[*own, rows.first + row, j]

            squares = k.variable(loops.apply("reduce_add", _squares(k, k.vectors(heads.features, lanes), element)))
            units[row] = unit = k.variable(step_size(squares))
            k.assign(is_safe, is_safe & (unit * risk <= _LARGEST_LOGIT))
            inverse = k.variable(1 / unit)
            for j in k.vectors(heads.features, lanes):
                steps[row, j] = to_int16(element(j), inverse)

        for row in k.loop(rows.count):
            round_query(row)
        for rounded in k.either(is_safe):
            if rounded:
                self._multiply(rows, head, steps, units)
            else:
                heads.attend(rows, head)

    def _multiply(self, rows: Range, head: Shape, queries: Memory, units: Memory) -> None:
        heads, keys, values, k, first = self._heads, self._keys, self._values, self._heads.k, rows.first

        def left(steps: Memory) -> Callable[[Size, Shape], loops.Expr]:
            return lambda row, step: INT16.left(k, steps, (row - first, 2 * step[0]))

        scores = heads.score(keys.tile, rows, left(queries), keys.words, head)
        (steps, factors), weights = self._rows(rows, heads.positions), k.scratch([heads.positions], "float32")

        def normalize(row: Size) -> None:
            unit, own = k.variable(units[row]), heads.within(keys.words, 3, head)

            def product(j: Size) -> loops.Expr:
                return scores[row, j].astype("float32") * (keys.step_sizes[*own, j] * unit)

            # No weight is over 1, so their length is at most the root of their sum.
            root = k.variable(loops.apply("sqrt", heads.normalize((*head, first + row), product, weights, ())))
            factors[row] = root * (1 / DATA_LENGTH)
            for j in k.vectors(heads.positions, k.target.lanes("float32")):
                dithered = loops.fma(weights[j], root * DATA_LENGTH, self._dither[j])
                steps[row, j] = to_int16(dithered, loops.const(1, "float32"))

        def scaled(row: Size, column: Size, total: loops.Expr) -> loops.Expr:
            unit = values.step_sizes[*heads.within(values.words, 3, head), column]
            return total.astype("float32") * unit * factors[row - first]

        for row in k.loop(rows.count):
            normalize(row)
        heads.weigh(values.tile, rows, left(steps), values.words, head, scaled)


@template(Attention, when=lambda call: call.attrs.rounded)
def rounded_attention(k: KernelBuilder, attrs: Attention, sink: Sink, *inputs: te.Tensor) -> Iterator[Work]:
    heads = Heads(k, attrs, sink, *inputs)
    yield heads.work(_Rounded(heads).attend)
