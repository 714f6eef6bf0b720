"""Winograd convolution: transform patches of the input, multiply each plane by its weights, transform back.

    for each patch:  V[:, :, patch, :] = transform(d)
    for each panel, for each plane (y, x):  M[y, x] = V[y, x] @ U[panel, y, x]
    for each patch:  outputs = transform(M[:, :, patch, :])

Its weights are the panels of U, and for the guard the plain filters and their profile.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.precision import Precision
from baton.compiler.kernels.estimates import estimate, typical_pixels, typical_size
from baton.compiler.kernels.operands import operations, readable
from baton.compiler.kernels.product.algorithms import bound
from baton.compiler.kernels.product.algorithms.rounded import may_round
from baton.compiler.kernels.product.algorithms.rounded_weights import NOISE
from baton.compiler.kernels.product.algorithms.winograd_guard import WinogradGuard
from baton.compiler.kernels.product.algorithms.winograd_planes import (
    FloatPlanes,
    Planes,
    RoundedPlanes,
    rounded_operands,
)
from baton.compiler.kernels.product.algorithms.winograd_transforms import POINTS, Profile, Tiling
from baton.compiler.kernels.product.blocking import halved, spaced_matrices
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.microkernels.fma import FMA
from baton.compiler.kernels.product.microkernels.int16 import INT16
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import Algorithm, MicroKernel, Panel
from baton.compiler.kernels.product.tile import Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.work import Pieces, Range, Work
from baton.ir import Constant, Expr, TensorType, loops, te
from baton.ir.te.autoschedule import in_memory
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.indexing import read_padded
from baton.ops.padding import Pad
from baton.ops.shape import reshape
from baton.ops.slicing import concatenate
from baton.ops.window import Window

_CHANNELS_AT_ONCE = 64  # Keeps a half-transformed patch well inside the L1 cache.
_ENOUGH_TASKS = 8
_FEW_PATCHES = 32  # Up to these, a thin tile was measured to be the faster.
# What a strided signal of open length has to gain. It may be a stream's few frames, which take 3 to 5 times as long.
_STREAMED = 1.4
_MOST_NOISE = 45  # That keeps the error near 1e-5 of the largest output.
_MOST_ROUNDED_NOISE, _MOST_ROUNDED_ERROR = 16, 2e-3  # The second is relative to a typical output.
_ROUNDING_PLANE, _ROUNDING_VECTOR = 24, 4  # In multiply-adds.


class Winograd(Algorithm):
    name = "winograd"
    precision: ClassVar[Precision] = "float32"
    microkernel: ClassVar[MicroKernel] = FMA
    most_pixels: ClassVar[float] = math.inf  # Dead filters raise `Profile.PIXELS`, and with it the guard's alarms.

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        layer = _in_slices(layer) if layer.has_float_matrix else layer
        window, lanes, group = layer.window, layer.target.lanes("float32"), self.microkernel.group
        if window is None or len(window.size) != 2 or max(map(min, window.strides, window.dilation)) > 1:
            return
        if not layer.has_float_matrix or max(taps := Tiling(window).taps) == 1:
            return
        (images, *size, _), channels = layer.result.shape, estimate(layer.data.tensor_type.shape[-1])
        inputs, outputs = channels * math.prod(window.strides), estimate(layer.columns)
        sizes = [[1] if count == 1 else [points - count + 1 for points in POINTS if points > count] for count in taps]
        may_be_short = size[0] == 1 and not isinstance(size[1], int) and max(window.strides) > 1
        for tiling in (Tiling(window, tile) for tile in itertools.product(*sizes)):
            if (noise := tiling.noise / self._most_noise(inputs)) > 1:
                continue
            planes, patches = math.prod(tiling.patch), typical_pixels((images, *tiling.grid(typical_size(tuple(size)))))
            vectors = -(-inputs // lanes) + -(-outputs // lanes)
            transforming = planes * patches * self._plane_cost(tiling, vectors) * layer.target.fma_cycles
            copying = layer.rows * inputs / min(lanes, channels) if max(window.strides) > 1 else 0
            plane = layer.cycles(self.microkernel, patches, -(-inputs // group), 4 * inputs * outputs / group)
            cycles = (planes * plane + transforming + copying) * (1 + noise / 10) * (_STREAMED if may_be_short else 1)
            name = f"{self.name} {tiling.tile[0]}x{tiling.tile[1]}"
            yield Candidate(name, cycles, partial(self._build, layer, tiling, patches), self.microkernel.name)

    def _most_noise(self, inputs: int) -> float:
        return _MOST_NOISE

    def _plane_cost(self, tiling: Tiling, vectors: int) -> float:
        """Of the transforms, in multiply-adds, for one plane of one patch with these vectors in and out."""
        return vectors * sum(tiling.patch) / 2

    def _build(self, layer: Layer, tiling: Tiling, patches: int, knobs: Knobs) -> Expr | None:
        if not bound.in_range(filters := layer.float_weights):
            return None
        if (profile := tiling.profile(filters))[Profile.PIXELS, 0] > self.most_pixels:
            return None
        is_thin = layer.may_be_thin(patches) and patches <= _FEW_PATCHES
        tile = layer.tile(self.microkernel, patches, knobs.vectors or (1 if is_thin else 0))
        matrix, plain, scales = self._operands(layer, tiling, filters, tile.nr)
        [panels] = PANELS.pack(Constant(matrix), tile.nr, self.microkernel)
        attrs = layer.attrs(self.name, microkernel=self.microkernel.name, tile=tiling.tile, block_rows=knobs.block_rows)
        return layer.call(attrs, [panels, plain, *map(Constant, (profile, *scales))])

    def _operands(self, layer: Layer, tiling: Tiling, filters: Array, nr: int) -> tuple[Array, Expr, list[Array]]:
        """The matrix to pack, the plain filters, and the scales of the planes."""
        return tiling.transformed(filters), layer.weight, []

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        return arrays[1].reshape(1, depth, -1)

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> Iterator[Work]:
        panels, filters, profile, *scales = (in_memory(k, each) for each in weights)
        tiling, output, strided = (
            Tiling(attrs.window, attrs.tile),
            attrs.result_shape(data.shape),
            max(attrs.strides) > 1,
        )
        tile = Tile.of_width(k.target, self.microkernel, panels.dtype, panels.shape[-1])
        grid, overlap = (output[0], *tiling.grid(output[1:3])), math.prod(tiling.patch) / math.prod(tiling.tile)
        data = data if strided else readable(k, data, overlap)
        cells, before = (_in_cells(k, tiling, data, output), (0, 0)) if strided else (data, attrs.padding)
        guard = WinogradGuard(k, tiling, grid, profile)

        def planes(count: Size) -> Planes:
            if scales:
                return RoundedPlanes(k, tiling, count, cells.shape[-1], scales)
            return FloatPlanes(k, tiling, count, cells.shape[-1], profile)

        convolution = _Convolution(k, tiling, cells, before, panels, sink, output, grid, tile, guard)
        yield from convolution.work(planes, attrs.block_rows)
        yield from guard.repair(attrs, data, filters, sink)


class RoundedWinograd(Winograd):
    """The products of the planes are in int16. The guard's plain filters are bfloat16, which is within its bound."""

    name, precision, microkernel, most_pixels = "rounded_winograd", "fast", INT16, 0.75

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        return super().candidates(layer) if may_round(layer) else iter(())

    def _most_noise(self, inputs: int) -> float:
        return min(_MOST_ROUNDED_NOISE, _MOST_ROUNDED_ERROR / NOISE / math.sqrt(inputs))

    def _plane_cost(self, tiling: Tiling, vectors: int) -> float:
        return super()._plane_cost(tiling, vectors) + _ROUNDING_PLANE + _ROUNDING_VECTOR * vectors

    def _operands(self, layer: Layer, tiling: Tiling, filters: Array, nr: int) -> tuple[Array, Expr, list[Array]]:
        words, scales = rounded_operands(tiling, filters, nr)
        return words, Constant(filters.astype(dtypes.to_numpy("bfloat16"))), scales


def _in_slices(layer: Layer) -> Layer:
    """A volume as a batch of images, each of which has the channels of all the slices that its window takes."""
    if not (window := layer.window) or len(window.size) != 3 or window.strides[0] > 1:
        return layer
    (images, count, *result), weights = layer.result.shape, np.moveaxis(layer.float_weights, 0, 2)
    shifts = [window.before[0] - start for start in range(0, window.span[0], window.dilation[0])]
    _, slices, *image = layer.data.tensor_type.shape
    taps = (Pad(((0, 0), (shift, count - slices - shift), *[(0, 0)] * 3))(layer.data, layer.fill) for shift in shifts)
    return replace(
        layer,
        data=concatenate([reshape(tap, (images * count, *image)) for tap in taps], 3),
        weight=Constant(weights.reshape(*window.size[1:], -1, weights.shape[-1])),
        result=TensorType((images * count, *result), layer.result.dtype),
        window=Window(window.size[1:], window.strides[1:], window.dilation[1:], window.before[1:] + window.after[1:]),
    )


def _in_cells(k: KernelBuilder, tiling: Tiling, data: te.Tensor, output: Shape) -> te.Tensor:
    """The padded image, with a pixel for each cell of the strides. Zeros make its channels whole vectors."""
    window = tiling.window
    lanes, channels, zero = k.target.lanes(data.dtype), data.shape[-1], loops.const(0, data.dtype)
    size = [n + (taps - 1) * step for n, taps, step in zip(output[1:3], tiling.taps, window.dilation, strict=True)]
    depth = dims.ceildiv(dims.product(window.strides) * channels, lanes) * lanes

    def element(image: Size, y: Size, x: Size, c: Size) -> loops.Expr:
        *place, channel = dims.unflatten(c, (*window.strides, channels))
        axes = zip((y, x), window.strides, place, window.before, strict=True)
        return read_padded(data, (image, *(i * stride + j - before for i, stride, j, before in axes), channel), 0)

    if channels % lanes == 0 and operations(k, data) is not None:
        return te.compute((output[0], *size, depth), element)
    cells, few = k.scratch((output[0], *size, depth), data.dtype), estimate(channels) < lanes
    for image, y in k.parallel([output[0], size[0]], size[1] * depth):
        for x in k.loop(size[1]):
            for c in k.vectors(depth, lanes):
                cells[image, y, x, c] = zero
        for number, place in enumerate(np.ndindex(*window.strides)):
            row, left = y * window.strides[0] + place[0] - window.padding[0], place[1] - window.padding[1]
            first, stop = (dims.maximum(dims.ceildiv(n - left, window.strides[1]), 0) for n in (0, data.shape[2]))
            for _ in k.when(loops.within(row, data.shape[1])):
                for x in k.between(first, dims.minimum(stop, size[1])):
                    for (c,) in k.grid([channels], lanes) if few else zip(k.vectors(channels, lanes)):
                        cells[image, y, x, number * channels + c] = data[image, row, x * window.strides[1] + left, c]
    return cells


@dataclass(frozen=True)
class _Convolution:
    k: KernelBuilder
    tiling: Tiling
    data: te.Tensor
    before: Shape
    panels: te.Tensor
    sink: Sink
    output: Shape
    grid: Shape
    tile: Tile
    guard: WinogradGuard

    def work(self, allocate: Callable[[Size], Planes], block_rows: int) -> Iterator[Work]:
        k, tile, count, inputs = self.k, self.tile, dims.product(self.grid), self.data.shape[-1]
        patch_bytes = estimate(dims.product(self.tiling.patch) * (inputs // tile.microkernel.group + tile.nr)) * 4
        fitting, patches = (
            min(k.target.l2_bytes * 3 // 4 // patch_bytes, 8 * tile.mr),
            typical_pixels((self.grid[0], *self.tiling.grid(typical_size(self.output[1:3])))),
        )

        def whole(rows: Range) -> None:
            """Where the weights fit the L1 cache, a tile at a time keeps the planes there too."""
            is_small = estimate(dims.product(self.panels.shape)) * 4 <= k.target.l1_bytes
            for some in Pieces(rows, tile.mr).each(k) if is_small else [rows]:
                planes = allocate(some.most)
                for patch in some.each(k):
                    self.transform_input(patch, planes, patch - some.first)
                for panel in k.loop(self.panels.shape[0]):
                    self.multiply(some, panel, planes, some.first)

        if fitting >= 2 * tile.mr and patches >= _ENOUGH_TASKS * 2 * tile.mr:
            # A task takes a block of patches from start to finish, and they never leave its cache.
            block = min(fitting, patches // _ENOUGH_TASKS + tile.mr - 1) // tile.mr * tile.mr
            yield Work(count, block_rows or block, whole)
            return
        # The weights outweigh the patches: transform all the patches first, and then share out the panels.
        shared = allocate(count)
        operations = inputs * dims.product(self.tiling.patch)
        yield Work.by_row(k, count, operations, lambda patch: self.transform_input(patch, shared, patch))
        block = block_rows or halved(patches, tile.mr, 10 * tile.mr)
        yield Work(count, block, lambda rows, panel: self.multiply(rows, panel, shared, 0), parts=self.panels.shape[:1])

    def _corner(self, number: Size) -> Shape:
        """The image of a tile, and the row and the column of its first output."""
        image, *place = dims.unflatten(number, self.grid)
        axes = zip(place, self.tiling.tile, self.tiling.window.dilation, strict=True)
        return image, *(p // step * size * step + p % step for p, size, step in axes)

    def transform_input(self, number: Size, planes: Planes, row: Size) -> None:
        k, data, lanes = self.k, self.data, self.tile.lanes
        (height, width), (down, across) = self.tiling.patch, self.tiling.transforms
        (image, top, left), (dy, dx) = self._corner(number), self.tiling.window.dilation
        top, left = top - self.before[0], left - self.before[1]
        columns = [left + x * dx for x in range(width)]
        x: Size
        y: Size
        half = k.scratch((height, width, _CHANNELS_AT_ONCE), data.dtype, stack=True)
        planes.start(row)

        def pixel(y: Size, x: Size, channel: Size) -> loops.Expr:
            return te.if_then_else(loops.within(x, data.shape[2]), data[image, y, x, channel], 0)

        for part in k.loop(dims.ceildiv(data.shape[-1], _CHANNELS_AT_ONCE)):
            base, length = part * _CHANNELS_AT_ONCE, k.piece(data.shape[-1], _CHANNELS_AT_ONCE, part, lanes)
            for y in k.loop(height):
                inside = loops.within(top + y * dy, data.shape[1])
                for _ in k.when(inside):
                    for c in k.vectors(length, lanes):
                        seen = [k.variable(pixel(top + y * dy, x, base + c)) for x in columns]
                        planes.observe(seen, base + c)
                        for x, value in enumerate(self._spread(across.data, seen)):
                            k.write(half, (y, x, c), value)
                for _ in k.when(~inside):
                    for x in k.loop(width):
                        for c in k.vectors(length, lanes):
                            k.write(half, (y, x, c), loops.const(0, half.dtype))
            for x in k.loop(width):
                for c in k.vectors(length, lanes):
                    for y, value in enumerate(self._spread(down.data, [half[y, x, c] for y in range(height)])):
                        planes.write((y, x), base + c, value)
        self.guard.record(number, planes.finish(), data, (image, top, left))

    def multiply(self, rows: Range, panel: Size, planes: Planes, skipped: Size) -> None:
        """Finish one panel of channels for some patches. `planes` starts at patch number `skipped`."""
        k, patch, inputs = self.k, self.tiling.patch, self.panels.shape[1] // dims.product(self.tiling.patch)
        sums = spaced_matrices(k, self.tile.dtype, patch, rows.most, self.tile.nr)

        def plane(y: Size, x: Size) -> None:
            TileLoop(k, self.tile, (inputs,)).multiply(
                rows,
                lambda row, step: planes.left((y, x), row - skipped, step[0]),
                Panel(PANELS, [self.panels], (panel,), dims.flatten((y, x), patch) * inputs),
                lambda row, column: sums[y, x, row, column],
            )

        for number in k.loop(dims.product(patch)):
            plane(*dims.unflatten(number, patch))
        for row in rows.each(k):

            def product(plane: Shape, c: Size, row: Size = row) -> loops.Expr:
                return planes.result(sums[*plane, row - rows.first, c], plane, row - skipped, panel * self.tile.nr + c)

            self._transform_output(row, panel, product)

    def _transform_output(self, number: Size, panel: Size, product: Callable[[Shape, Size], loops.Expr]) -> None:
        k, tile = self.k, self.tile
        (height, width), (down, across) = self.tiling.patch, self.tiling.transforms
        (image, top, left), (dy, dx) = self._corner(number), self.tiling.window.dilation
        y: Size
        half = k.scratch((self.tiling.tile[0], width, tile.nr), self.data.dtype, stack=True)
        for x in k.loop(width):
            for c in k.vectors(tile.nr, tile.lanes, tile.vectors):
                for y, value in enumerate(self._collect(down.result, [product((y, x), c) for y in range(height)])):
                    k.write(half, (y, x, c), value)
        rows = dims.minimum(self.tiling.tile[0], dims.ceildiv(self.output[1] - top, dy))
        for y in k.loop(self.tiling.tile[0] if self.output[1] % (self.tiling.tile[0] * dy) == 0 else rows):
            for c in k.vectors(k.piece(self.output[3], tile.nr, panel, tile.lanes), tile.lanes):
                for x, value in enumerate(self._collect(across.result, [half[y, x, c] for x in range(width)])):
                    for _ in k.when(loops.less(left + x * dx, self.output[2])):
                        self.sink((image, top + y * dy, left + x * dx, panel * tile.nr + c), value)

    def _spread(self, matrix: Array, values: Sequence[loops.Expr]) -> list[loops.Expr]:
        """`matrix @ values`, where the rows for `p` and `-p` share their even and their odd half."""
        values = [self.k.variable(value) for value in values]
        even = np.arange(len(values)) % 2 == 0
        results = [weighted_sum(matrix[0], values)]
        for row in matrix[1:-1:2]:
            factor = float(row[-3])
            halves = [self.k.variable(weighted_sum(part, values)) for part in (row * even, row * ~even / factor)]
            results += [weighted_sum([1, factor], halves), weighted_sum([1, -factor], halves)]
        return [*results, weighted_sum(matrix[-1], values)] if len(matrix) > 1 else results

    def _collect(self, matrix: Array, values: Sequence[loops.Expr]) -> list[loops.Expr]:
        """`matrix @ values`, where even rows need only the sums for `p` and `-p`, and odd ones the differences."""
        values = [self.k.variable(value) for value in values]
        pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
        paired = [[self.k.variable(weighted_sum([1, sign], pair)) for pair in pairs] for sign in (1, -1)]
        return [
            weighted_sum([row[0], *row[1:-1:2], row[-1] * (len(row) > 1)], [values[0], *paired[number % 2], values[-1]])
            for number, row in enumerate(matrix)
        ]


def weighted_sum(factors: Sequence[float] | Array, values: Sequence[loops.Expr]) -> loops.Expr:
    """The weighted sum, in as few instructions as its weights allow."""
    terms = sorted(((float(f), v) for f, v in zip(factors, values, strict=True) if f), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for factor, value in terms[1:]:
        total = total + value if factor == 1 else total - value if factor == -1 else loops.fma(value, factor, total)
    return total
