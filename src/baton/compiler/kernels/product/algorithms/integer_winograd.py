"""Winograd's F(4, 3) in integers, which is exact: 36 products for 16 pixels, where a direct convolution takes 144.

At the points 0, ±1, ±2 and infinity, the transformed data and weights fit int16. Its fractions are multiplied out, so
the int32 sums come to 576 times the result. They may wrap: dividing by 9 is a multiplication modulo 2**32, and
dividing by 64 leaves 26 bits, which the weights are known not to exceed. The weights stay 8-bit, and each task
transforms those that it is about to use.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate, typical_pixels
from baton.compiler.kernels.product.algorithms.direct import matrices
from baton.compiler.kernels.product.blocking import spaced_matrices
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.microkernels.dot import PAIRS
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import Algorithm, Panel
from baton.compiler.kernels.product.tile import Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.words import WORDS
from baton.compiler.kernels.work import Pieces, Range, Work
from baton.ir import Expr, loops, te
from baton.ir.te.autoschedule import in_memory, with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.indexing import read_padded

TILE, PATCH, _TAPS = 4, 6, 3
_NINTH = pow(9, -1, 2**32)
_TASK_OUTPUTS, _ENOUGH_TASKS = 64, 8
_WEIGHT_TRANSFORM, _PATCH_TRANSFORM = 4, 400  # What the transforms cost, in dot products of pairs.
_BLOCK_PATCHES = 56  # Enough to outweigh transforming the weights, with sums that stay in the L2 cache.


def _spread_data(d: Sequence[loops.Expr]) -> list[loops.Expr]:
    even, odd, near, far = d[4] - d[2] * 4, d[3] - d[1] * 4, d[4] - d[2], d[3] - d[1]
    return [(d[0] - d[2]) * 4 + near, even + odd, even - odd, near + far * 2, near - far * 2, d[5] - d[3] - far * 4]


def _spread_weights(g: Sequence[loops.Expr]) -> list[loops.Expr]:
    """24 times the textbook's, except the last, which would not fit: `_collect` doubles it."""
    ends, middle, bent = (g[0] + g[2]) * 4, g[1] * 4, g[0] + g[2] * 4
    return [g[0] * 6, -ends - middle, middle - ends, bent + g[1] * 2, bent - g[1] * 2, g[2] * 12]


def _collect(m: Sequence[loops.Expr]) -> list[loops.Expr]:
    ones, twos = (m[1] + m[2], m[1] - m[2]), (m[3] + m[4], m[3] - m[4])
    return [m[0] + ones[0] + twos[0], ones[1] + twos[1] * 2, ones[0] + twos[0] * 4, ones[1] + twos[1] * 8 + m[5] * 2]


class IntegerWinograd(Algorithm):
    name, knobs = "integer_winograd", ("vectors", "block_rows")

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        window, weights = layer.window, layer.values
        if not window or window.size != (_TAPS, _TAPS) or {layer.groups, *window.strides, *window.dilation} != {1}:
            return
        if weights is None or weights.shape[2] % 2 or not PAIRS.suits(layer):
            return
        (images, *size, _), (inputs, outputs) = layer.result.shape, weights.shape[2:]
        patches = typical_pixels((images, *(dims.ceildiv(n, TILE) for n in size)))
        transforms = PATCH**2 * _WEIGHT_TRANSFORM + patches * _PATCH_TRANSFORM * (1 / inputs + 1 / outputs)
        pairs = inputs // 2 * -(-outputs // layer.target.lanes("int32")) * PAIRS.cycles(layer.target, "int32")
        cycles = PATCH**2 * layer.cycles(PAIRS, patches, inputs // 2, weights.nbytes / PATCH**2) + transforms * pairs
        yield Candidate(self.name, cycles, partial(self._build, layer, patches), PAIRS.name, WORDS.name)

    def _build(self, layer: Layer, patches: int, knobs: Knobs) -> Expr | None:
        weights, dtype = np.asarray(layer.values), layer.data.tensor_type.dtype
        positive, negative = (weights.clip(*side).sum((0, 1, 2), np.int64) for side in ((0, None), (None, 0)))
        low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
        if max((positive * high + negative * low).max(), -(positive * low + negative * high).min()) >= 2**25:
            return None
        attrs = layer.attrs(self.name, microkernel=PAIRS.name, weight_format=WORDS.name, block_rows=knobs.block_rows)
        return layer.call(attrs, WORDS.pack(matrices(layer, 2), layer.tile(PAIRS, patches, knobs.vectors).nr, PAIRS))

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        return WORDS.unpack(arrays, attrs.channels)

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> Iterator[Work]:
        output, data, panels = attrs.result_shape(data.shape), with_plain_rows(k, data), in_memory(k, weights[0])
        grid = (output[0], *(dims.ceildiv(size, TILE) for size in output[1:3]))
        tile, count = Tile.of_width(k.target, PAIRS, "int32", panels.shape[-1]), estimate(panels.shape[-3])
        block = attrs.block_rows or _BLOCK_PATCHES // tile.mr * tile.mr
        # A task transforms its own patches, as others may too: that costs less than passing them between cores.
        blocks = estimate(Pieces(Range.upto(dims.product(grid)), block, halves=True).count)
        share = min(max(_TASK_OUTPUTS // tile.nr, blocks * count // _ENOUGH_TASKS, 1), count)

        def padded(image: Size, y: Size, x: Size, channel: Size) -> loops.Expr:
            return read_padded(data, (image, y - attrs.padding[0], x - attrs.padding[1], channel), fill[()])

        def compute(rows: Range, part: Size) -> None:
            planes = spaced_matrices(k, "int16", (PATCH, PATCH), rows.most, data.shape[-1])
            conv = _Convolution(k, tile, rows, grid, planes, panels)
            for row in k.loop(rows.count):
                conv.transform_input(padded, row)
            for panel in k.loop(k.piece(count, share, part)):
                sums = conv.multiply(part * share + panel)
                for row in k.loop(rows.count):
                    conv.transform_output(sums, row, part * share + panel, output, sink)

        yield Work(dims.product(grid), block, compute, parts=(-(-count // share),))


@dataclass(frozen=True)
class _Convolution:
    k: KernelBuilder
    tile: Tile
    rows: Range
    grid: Shape
    planes: te.Tensor
    panels: te.Tensor

    @property
    def _words(self) -> Size:
        return self.planes.shape[-1] // 2

    def transform_input(self, padded: Callable[..., loops.Expr], row: Size) -> None:
        k, lanes = self.k, 2 * self.tile.lanes
        image, top, left = dims.unflatten(self.rows.first + row, self.grid)
        half = k.scratch((PATCH, PATCH, self.planes.shape[-1]), "int16")
        x: Size
        y: Size
        for y in k.loop(PATCH):
            for c in k.vectors(half.shape[-1], lanes):
                seen = [
                    k.variable(padded(image, top * TILE + y, left * TILE + x, c).astype("int16")) for x in range(PATCH)
                ]
                for x, value in enumerate(_spread_data(seen)):
                    k.write(half, (y, x, c), value)
        for x in k.loop(PATCH):
            for c in k.vectors(half.shape[-1], lanes):
                for y, value in enumerate(_spread_data([k.variable(half[y, x, c]) for y in range(PATCH)])):
                    k.write(self.planes, (y, x, row, c), value)

    def multiply(self, panel: Size) -> te.Tensor:
        k, rows = self.k, self.rows
        sums = spaced_matrices(k, "int32", (PATCH, PATCH), rows.most, self.tile.nr)
        weights = spaced_matrices(k, "int32", (PATCH,), self._words, self.tile.nr)

        def plane(y: Size, x: Size) -> None:
            TileLoop(k, self.tile, (self._words,)).multiply(
                rows,
                lambda row, step: PAIRS.left(k, self.planes, (y, x, row - rows.first, 2 * step[0])),
                Panel(WORDS, [weights], (x,)),
                lambda row, column: sums[y, x, row, column],
            )

        for y in k.loop(PATCH):
            for known in range(PATCH):
                for _ in k.when(loops.within(y - known, 1)):
                    self._transform_weights(panel, known, weights)
            for x in k.loop(PATCH):
                plane(y, x)
        return sums

    def _transform_weights(self, panel: Size, y: int, weights: te.Tensor) -> None:
        """Row `y` of the planes. Both halves of each word are worked on at once."""
        k, lanes = self.k, self.tile.lanes
        for word, vector in k.grid((self._words, self.tile.vectors)):
            taps = [
                k.variable(self.panels[0, panel, tap * self._words + word, vector * lanes + lane])
                for tap in range(_TAPS**2)
                for lane in k.vector(lanes)
            ]
            halves = [tap.bitcast("int8").astype("int16") for tap in taps]
            row = [k.variable(_spread_weights(halves[x::_TAPS])[y]) for x in range(_TAPS)]
            for x, value in enumerate(_spread_weights(row)):
                whole = k.variable(value.bitcast("int32"))
                for lane in k.vector(lanes):
                    k.write(weights, (x, word, vector * lanes + lane), whole)

    def transform_output(self, sums: te.Tensor, row: Size, panel: Size, shape: Shape, sink: Sink) -> None:
        k, tile = self.k, self.tile
        image, top, left = dims.unflatten(self.rows.first + row, self.grid)
        half = k.scratch((TILE, PATCH, tile.nr), "int32", stack=True)
        y: Size
        x: Size
        for x in k.loop(PATCH):
            for c in k.vectors(tile.nr, tile.lanes, tile.vectors):
                for y, value in enumerate(_collect([k.variable(sums[y, x, row, c]) for y in range(PATCH)])):
                    k.write(half, (y, x, c), value)
        for y in k.loop(k.piece(shape[1], TILE, top)):
            for c in k.vectors(k.piece(shape[3], tile.nr, panel, tile.lanes), tile.lanes):
                for x, value in enumerate(_collect([k.variable(half[y, x, c]) for x in range(PATCH)])):
                    for _ in k.when(loops.less(left * TILE + x, shape[2])):
                        sink((image, top * TILE + y, left * TILE + x, panel * tile.nr + c), value * _NINTH >> 6)
