"""A float product in int16, which has twice the multiply-adds in an instruction and half the weights to fetch.

    for each row of the range:
        A16[row, :] = round(A[row, :] * depth_scales / length)      # a convolution's row is its window
    for each panel:
        C[rows, panel] = (A16[rows] @ B16[panel]) * column_scales * length
    for each row that a few huge values would drown:
        C[row, :] = A[row, :] @ B, in floats

Its weights are the panels of words, the scales, and the starts and the list of `Rounded.small_weights`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import add

import numpy as np

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.operands import readable
from baton.compiler.kernels.product.algorithms import bound, guard
from baton.compiler.kernels.product.algorithms.rounded_weights import (
    DATA_LENGTH,
    DEEPEST,
    MOST_COLUMNS,
    NOISE,
    Rounded,
    steps_of,
)
from baton.compiler.kernels.product.blocking import halved
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.microkernels.int16 import INT16
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import Algorithm, Panel
from baton.compiler.kernels.product.tile import Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.registry import Rowwise
from baton.compiler.kernels.work import TASK_OPERATIONS, Pieces, Range, Work
from baton.ir import Call, Constant, Expr, loops, te
from baton.ir.loops.shuffles import reduced
from baton.ir.te.autoschedule import in_memory
from baton.ir.te.kernel import KernelBuilder, Sink

_ROUNDER = 1.5 * 2**23  # Adding it leaves a float32 no bits for a fraction, and the integer in its lowest.
_LEAST_SQUARES, _MOST_SQUARES = 2.0**-100, 2.0**100
_ROW_CYCLES, _VECTOR_CYCLES = 12, 6  # For rounding a row: besides its elements, and for each vector in multiply-adds.
_MOST_BLIND = 1 / 12  # The share of its inputs that an output may ignore.
_PEAK_NOISE = 8  # In standard deviations, over the share of a typical weight that the others can be relied on to have.
_ENOUGH_TASKS, _OWN_ROWS = 8, 48  # With that many rows for a task, it can as well take all the columns.
_TASK_PRODUCTS = 1 << 19
_WRITTEN_OUT = 4  # Vectors of a short row.


def to_int16(value: loops.Expr, scale: loops.Expr) -> loops.Expr:
    return loops.fma(value, scale, _ROUNDER).bitcast("int32").astype("int16")


def step_size(squares: loops.Expr) -> loops.Expr:
    """What 1 stands for in a row with this sum of squares."""
    return loops.apply("sqrt", loops.select(squares < _LEAST_SQUARES, _LEAST_SQUARES, squares)) * (1 / DATA_LENGTH)


def is_in_range(squares: loops.Expr) -> loops.Expr:
    return squares < _MOST_SQUARES


class RowSums:
    """The sums of up to a vector's worth of rows, each of which is given as a vector of partial sums."""

    def __init__(self, k: KernelBuilder, count: int) -> None:
        self._k, self._count, self._lanes = k, count, k.target.lanes("float32")
        self._partial = k.scratch([count, self._lanes], "float32", stack=True)

    def put(self, row: Size, partial_sums: loops.Expr) -> None:
        for lane in self._k.vector(self._lanes):
            self._partial[row, lane] = partial_sums

    def sums(self) -> loops.Expr:
        k, lanes = self._k, self._lanes
        rows = [k.variable(self._partial[row, lane]) for row in range(self._count) for lane in k.vector(lanes)]
        return reduced(k, rows, lanes, add)


def may_round(layer: Layer) -> bool:
    return layer.target.arch == "x86_64" and layer.has_float_matrix and estimate(layer.depth) <= DEEPEST


class Rounding(Algorithm):
    name, precision = "rounded", "fast"

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        depth, columns, lanes = estimate(layer.depth), estimate(layer.columns), layer.target.lanes("float32")
        if may_round(layer) and columns <= MOST_COLUMNS:
            inputs = estimate(layer.data.tensor_type.shape[-1])
            vectors = depth // inputs * -(-inputs // lanes) + -(-columns // lanes) / 4
            rounding = layer.rows * (_ROW_CYCLES + vectors * _VECTOR_CYCLES * layer.target.fma_cycles)
            cycles = layer.cycles(INT16, layer.rows, -(-depth // 2), 2 * depth * columns) + rounding
            yield Candidate(self.name, cycles, partial(self._build, layer), INT16.name)

    def _build(self, layer: Layer, knobs: Knobs) -> Expr | None:
        matrix = layer.float_weights.reshape(estimate(layer.depth), -1)
        if not bound.in_range(matrix):
            return None
        rounded, depth = Rounded.of(matrix), len(matrix)
        typical = np.sign(rounded.depth_scales)[:, None] * np.float32(DATA_LENGTH / math.sqrt(depth))
        if (blind := bound.blind_spots(np.abs(rounded.steps), typical)) > depth * _MOST_BLIND + 3:
            return None  # Pruned weights, or a filter bank: the guard would trust too few rows.
        scales = np.concatenate([rounded.depth_scales, rounded.column_scales, [1 / blind]], dtype=np.float32)
        [panels] = PANELS.pack(Constant(rounded.words), layer.tile(INT16, layer.rows, knobs.vectors).nr, INT16)
        is_cached = 2 * matrix.size <= layer.target.l2_bytes // 2
        shares_rows = layer.rows < _ENOUGH_TASKS * (6 if is_cached else _OWN_ROWS)
        sizes = {"block_rows": knobs.block_rows, "chunk": knobs.chunk, "shares_rows": shares_rows}
        attrs = layer.attrs(self.name, microkernel=INT16.name, **sizes)
        return layer.call(attrs, [panels, Constant(scales), *map(Constant, rounded.small_weights())])

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        steps, scales = steps_of(PANELS.unpack(arrays, attrs.channels))[:depth], arrays[1].astype(np.float64)
        matrix: Array = steps * scales[:depth, None] * scales[depth:-1]
        return matrix[None] if attrs.kernel_size else matrix

    def rowwise(self, call: Call) -> Rowwise | None:
        if call.attrs.shares_rows or call.attrs.block_rows:
            return None
        weight_bytes = estimate(call.args[2].children[0].tensor_type.bytes)
        return Rowwise(dims.product(call.tensor_type.shape[:-1]), not call.attrs.kernel_size, weight_bytes)

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> Iterator[Work]:
        patches = guard.Patches(k, attrs, readable(k, data, math.prod(attrs.kernel_size) / math.prod(attrs.strides)))
        product = _Product(k, attrs, sink, patches, *(in_memory(k, each) for each in weights))
        yield from product.shared() if attrs.shares_rows else product.private()


class _Rows:
    """Memory for the rounded rows from `first` on."""

    def __init__(self, k: KernelBuilder, first: Size, count: Size, depth: int) -> None:
        line = k.target.line_bytes // 2
        self.first, self.steps = first, k.scratch((count, (-(-depth // line) | 1) * line), "int16")  # No shared sets.
        self.step_sizes, self.drowned = (k.scratch([count], "float32") for _ in range(2))

    def is_drowned(self, row: Size) -> loops.Expr:
        return self.drowned[row - self.first].equal(1)


class _Product:
    def __init__(
        self, k: KernelBuilder, attrs: Product, sink: Sink, patches: guard.Patches, *weights: te.Tensor
    ) -> None:
        self._k, self._attrs, self._sink, self._patches = k, attrs, sink, patches
        self._panels, self._scales, self._starts, self._small = weights
        self._depth, self._count = estimate(patches.depth), estimate(self._panels.shape[0])
        self._tile = Tile.of_width(k.target, INT16, "int32", self._panels.shape[-1])
        self._is_cached = 4 * estimate(dims.product(self._panels.shape)) <= k.target.l2_bytes // 2

    def private(self) -> Iterator[Work]:
        """A task takes its rows from start to finish."""
        k, mr, size = self._k, self._tile.mr, self._depth * self._count * self._tile.nr

        def compute(rows: Range) -> None:
            for some in Pieces(rows, 2 * mr).each(k) if self._is_cached else [rows]:
                rounded = _Rows(k, some.first, some.most, self._depth)
                self._round(rounded, some)
                for panel in k.loop(self._count):
                    self._multiply(rounded, some, panel)
                self._repair(rounded, some)

        share = -(-estimate(self._patches.count) // (_ENOUGH_TASKS * mr))
        wanted = _TASK_PRODUCTS // (size * mr) if self._is_cached else k.target.l2_bytes // 4 // (2 * self._depth * mr)
        yield Work(
            self._patches.count,
            self._attrs.block_rows or max(min(wanted, share), 1 if self._is_cached else 8) * mr,
            compute,
        )

    def shared(self) -> Iterator[Work]:
        """All the rows are rounded first, and the tasks share out the panels."""
        k, count = self._k, self._patches.count
        rounded = _Rows(k, 0, count, self._depth)
        yield Work(count, max(1, TASK_OPERATIONS // self._depth), partial(self._round, rounded))
        block = self._attrs.block_rows or halved(count, self._tile.mr, 256)
        per_part = max(1, _TASK_PRODUCTS // (min(block, estimate(count)) * self._depth * self._tile.nr))

        def multiply(rows: Range, part: Size) -> None:
            for panel in k.loop(k.piece(self._count, per_part, part)):
                self._multiply(rounded, rows, part * per_part + panel)

        yield Work(count, block, multiply, parts=(-(-self._count // per_part),))
        for _ in k.when(guard.count(k, count, rounded.is_drowned) > 0):
            yield Work(count, guard.BLOCK_ROWS, partial(self._repair, rounded))

    def _round(self, rounded: _Rows, rows: Range) -> None:
        """Several rows at a time, so that what is worked out once for each takes a lane, and not a vector."""
        k, lanes, depth = self._k, self._tile.lanes, self._depth
        groups = Pieces(rows, max(1, min(lanes, k.target.l1_bytes // 4 // (4 * depth))))
        values, totals = k.scratch([groups.most, depth], "float32"), RowSums(k, groups.most)
        units, inverses, shares, verdicts = (k.scratch([lanes], "float32", stack=True) for _ in range(4))
        for group in groups.each(k):
            for slot in k.loop(group.count):
                sums = k.variable(loops.const(0, "float32"), lanes)
                for step, _, element in self._patches.elements(group.first + slot):
                    values[slot, step] = value = k.variable(element * self._scales[step])
                    k.assign(sums, loops.fma(value, value, sums))
                totals.put(slot, sums)
            squares = totals.sums()
            unit = k.variable(step_size(squares))
            drowning = k.variable(unit * (NOISE * _PEAK_NOISE * DATA_LENGTH * math.sqrt(depth) / bound.FAST_BOUND))
            for lane in k.vector(lanes):
                units[lane], inverses[lane] = unit, 1 / unit
                shares[lane] = drowning * self._scales[depth + self._patches.columns]
            for slot in k.loop(group.count):
                inverse, spread = k.variable(inverses[slot]), guard.Spread(k, shares[slot])
                for step in k.vectors(depth, lanes, _WRITTEN_OUT):
                    value = k.variable(values[slot, step])
                    rounded.steps[group.first + slot - rounded.first, step] = to_int16(value, inverse)
                    spread.add(value)
                totals.put(slot, spread.totals)
            is_safe = k.variable((totals.sums() >= drowning * guard.ENOUGH) & is_in_range(squares))
            for lane in k.vector(lanes):
                verdicts[lane] = (~is_safe).astype("float32")
            for slot in k.loop(group.count):
                place = group.first + slot - rounded.first
                rounded.step_sizes[place], rounded.drowned[place] = units[slot], verdicts[slot]

    def _multiply(self, rounded: _Rows, rows: Range, panel: Size) -> None:
        k = self._k

        def left(row: Size, step: Shape) -> loops.Expr:
            return INT16.left(k, rounded.steps, (row - rounded.first, 2 * step[0]))

        def finish(row: Size, column: Size, total: loops.Expr) -> None:
            value = (
                total.astype("float32") * self._scales[self._depth + column] * rounded.step_sizes[row - rounded.first]
            )
            self._sink((*dims.unflatten(row, self._patches.pixels), column), value)

        loop = TileLoop(k, self._tile, (self._panels.shape[1],), self._attrs.chunk)
        loop.multiply_into(rows, left, Panel(PANELS, [self._panels], (panel,)), self._patches.columns, finish)

    def _repair(self, rounded: _Rows, rows: Range) -> None:
        k = self._k
        for _ in k.when(guard.count(k, rows.count, lambda row: rounded.is_drowned(rows.first + row)) > 0):
            guard.repair(k, self._patches, rows, rounded.is_drowned, self._plainly, self._sink)

    def _plainly(self, windows: te.Tensor, height: Size, places: Callable[[], Iterator[Size]], sums: te.Tensor) -> None:
        """One row of the weights at a time is made a float again, with its small weights put right."""
        k, nr, lanes, columns = self._k, self._tile.nr, self._tile.lanes, self._patches.columns
        steps = k.scratch([self._count * nr], "float32")
        for slot in k.loop(height):
            for column in k.vectors(columns, lanes):
                k.write(sums, (slot, column), loops.const(0, "float32"))
        for step in places():
            shift = k.variable(loops.index(16 - step % 2 * 16).astype("int32"))
            for panel in k.loop(self._count):
                for column in k.vectors(nr, lanes):
                    steps[panel * nr + column] = self._panels[panel, step // 2, column] << shift >> 16
            for number in k.between(self._starts[step], self._starts[step + 1]):
                entry = k.variable(self._small[number])
                steps[entry & 0xFFFF] = (entry & 0xFFFF0000).bitcast("float32")
            for slot in k.loop(height):
                for column in k.vectors(columns, lanes):
                    weight = steps[column] * self._scales[step] * self._scales[self._depth + column]
                    k.write(sums, (slot, column), loops.fma(windows[slot, step], weight, sums[slot, column]))
