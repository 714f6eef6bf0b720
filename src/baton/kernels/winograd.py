"""Winograd convolution: transform patches of the input, multiply each plane by its weights, transform back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.dtypes import Array
from baton.kernels.matmul import in_memory
from baton.kernels.registry import template
from baton.kernels.tile import Product, RowTiles, Tile, estimate, halved, typical_pixels
from baton.kernels.winograd_guard import WinogradGuard
from baton.ops.base import type_of
from baton.ops.winograd import WinogradConv
from baton.te.autoschedule import with_plain_rows
from baton.te.kernel import Kernel, Sink

_CHANNELS_AT_ONCE = 64  # Keeps a half-transformed patch well inside the L1 cache.
_ENOUGH_TASKS = 8


@template(WinogradConv)
def winograd_conv(
    k: Kernel,
    attrs: WinogradConv,
    sink: Sink,
    data: te.Tensor,
    panels: te.Tensor,
    filters: te.Tensor,
    profile: te.Tensor,
) -> None:
    output = attrs.infer(*map(type_of, (data, panels, filters, profile))).shape
    grid, panels = (output[0], *attrs.grid(output[1:3])), in_memory(k, panels)
    tile, strided = Tile.of_width(k.target, data.dtype, estimate(panels.shape[-1])), max(attrs.strides) > 1
    data = data if strided else with_plain_rows(k, data)
    cells, before = (_in_cells(k, attrs, data, output), (0, 0)) if strided else (data, attrs.padding)
    guard = WinogradGuard(k, attrs, grid, in_memory(k, profile))
    _schedule(_Convolution(k, attrs, cells, before, panels, sink, output, grid, tile, guard))
    guard.repair(data, filters, sink)


def _schedule(conv: _Convolution) -> None:
    k, attrs, data, panels, grid, tile = conv.k, conv.attrs, conv.data, conv.panels, conv.grid, conv.tile
    count, inputs = dims.product(grid), data.shape[-1]
    patch_bytes = estimate(dims.product(attrs.patch) * (inputs + tile.width)) * dtypes.itemsize(data.dtype)
    fitting = min(k.target.l2_bytes * 3 // 4 // patch_bytes, 8 * tile.rows)
    if fitting >= 2 * tile.rows and typical_pixels(grid) >= _ENOUGH_TASKS * 2 * tile.rows:
        # A task takes a block of patches from start to finish, and they never leave its cache.
        share = typical_pixels(grid) // _ENOUGH_TASKS + tile.rows - 1
        tiles = RowTiles(count, tile, attrs.block_rows or min(fitting, share))
        for (block,) in k.tasks([tiles.blocks]):
            planes = conv.planes(tiles.block_rows, inputs)
            for row in k.loop(tiles.rows_in(block)):
                conv.transform_input(tiles.first_row(block) + row, planes, row)
            for panel in k.loop(panels.shape[0]):
                conv.multiply(tiles, block, panel, planes, tiles.first_row(block))
        return
    # The weights outweigh the patches: transform all the patches first, and then share out the panels.
    tiles = RowTiles(count, tile, attrs.block_rows or halved(typical_pixels(grid), tile, 10 * tile.rows))
    planes = conv.planes(count, inputs)
    for (row,) in k.parallel([count], inputs * dims.product(attrs.patch)):
        conv.transform_input(row, planes, row)
    for block, panel in k.tasks([tiles.blocks, panels.shape[0]]):
        conv.multiply(tiles, block, panel, planes, 0)


def _in_cells(k: Kernel, attrs: WinogradConv, data: te.Tensor, output: Shape) -> te.Tensor:
    """The padded image, with a pixel for each cell of the strides. Zeros make its channels whole vectors."""
    lanes, channels, zero = k.target.lanes(data.dtype), data.shape[-1], loops.const(0, data.dtype)
    size = [n + (taps - 1) * step for n, taps, step in zip(output[1:3], attrs.taps, attrs.dilation, strict=True)]
    depth = dims.ceildiv(dims.product(attrs.strides) * channels, lanes) * lanes
    cells, few = k.scratch((output[0], *size, depth), data.dtype), estimate(channels) < lanes
    for image, y in k.parallel([output[0], size[0]], size[1] * depth):
        for x in k.loop(size[1]):
            for c in k.vectors(depth, lanes):
                cells[image, y, x, c] = zero
        for number, place in enumerate(np.ndindex(*attrs.strides)):
            row, left = y * attrs.strides[0] + place[0] - attrs.padding[0], place[1] - attrs.padding[1]
            first, stop = (dims.maximum(dims.ceildiv(n - left, attrs.strides[1]), 0) for n in (0, data.shape[2]))
            for _ in k.when(loops.within(row, data.shape[1])):
                for x in k.between(first, dims.minimum(stop, size[1])):
                    for (c,) in k.grid([channels], lanes) if few else zip(k.vectors(channels, lanes)):
                        cells[image, y, x, number * channels + c] = data[image, row, x * attrs.strides[1] + left, c]
    return cells


@dataclass(frozen=True)
class _Convolution:
    k: Kernel
    attrs: WinogradConv
    data: te.Tensor
    before: Shape
    panels: te.Tensor
    sink: Sink
    output: Shape
    grid: Shape
    tile: Tile
    guard: WinogradGuard

    def planes(self, patches: Size, channels: Size) -> te.Tensor:
        """Memory for transformed patches. Planes lie an odd number of lines apart, so they share no cache set."""
        line = self.k.target.line_bytes // dtypes.itemsize(self.tile.dtype)
        stride = (dims.ceildiv(patches * channels, 2 * line) * 2 + 1) * line
        height, width = self.attrs.patch
        buffer = self.k.allocate(self.tile.dtype, height * width * stride)
        return self.k.view(buffer, (height, width, patches, channels), (width * stride, stride, channels, 1))

    def _corner(self, number: Size) -> Shape:
        """The image of a tile, and the row and the column of its first output."""
        image, *place = dims.unflatten(number, self.grid)
        axes = zip(place, self.attrs.tile, self.attrs.dilation, strict=True)
        return image, *(p // step * size * step + p % step for p, size, step in axes)

    def transform_input(self, number: Size, planes: te.Tensor, row: Size) -> None:
        k, data, lanes = self.k, self.data, self.tile.lanes
        (height, width), (down, across) = self.attrs.patch, self.attrs.transforms
        (image, top, left), (dy, dx) = self._corner(number), self.attrs.dilation
        top, left = top - self.before[0], left - self.before[1]
        columns = [left + x * dx for x in range(width)]
        x: Size
        y: Size
        half = k.scratch((height, width, _CHANNELS_AT_ONCE), self.tile.dtype, stack=True)
        noise = self.guard.noise()
        for part in k.loop(dims.ceildiv(data.shape[-1], _CHANNELS_AT_ONCE)):
            base, length = part * _CHANNELS_AT_ONCE, k.piece(data.shape[-1], _CHANNELS_AT_ONCE, part, lanes)
            for y in k.loop(height):
                inside = loops.within(top + y * dy, data.shape[1])
                for _ in k.when(inside):
                    for c in k.vectors(length, lanes):
                        seen = [
                            k.variable(
                                te.if_then_else(
                                    loops.within(x, data.shape[2]), data[image, top + y * dy, x, base + c], 0
                                )
                            )
                            for x in columns
                        ]
                        noise.add(seen, base + c)
                        for x, value in enumerate(self._spread(across.data, seen)):
                            k.write(half, (y, x, c), value)
                for _ in k.when(~inside):
                    for x in k.loop(width):
                        for c in k.vectors(length, lanes):
                            k.write(half, (y, x, c), loops.const(0, half.dtype))
            for x in k.loop(width):
                for c in k.vectors(length, lanes):
                    for y, value in enumerate(self._spread(down.data, [half[y, x, c] for y in range(height)])):
                        k.write(planes, (y, x, row, base + c), value)
        self.guard.record(number, noise, data, (image, top, left))

    def multiply(self, tiles: RowTiles, block: Size, panel: Size, planes: te.Tensor, skipped: Size) -> None:
        """Finish one panel of channels for one block. `planes` starts at patch number `skipped`."""
        k, inputs = self.k, self.panels.shape[1] // dims.product(self.attrs.patch)
        totals, product = self.planes(tiles.block_rows, self.tile.width), Product(k, self.tile, tiles, (inputs,))

        def plane(y: Size, x: Size) -> None:
            product.multiply(
                block,
                lambda row, step: planes[y, x, row - skipped, step[0]],
                k.address(self.panels, (panel, dims.flatten((y, x), self.attrs.patch) * inputs, 0)),
                lambda row, column: k.address(totals, (y, x, row, column)),
            )

        for number in k.loop(dims.product(self.attrs.patch)):
            plane(*dims.unflatten(number, self.attrs.patch))
        for row in k.loop(tiles.rows_in(block)):
            self._transform_output(tiles.first_row(block) + row, panel, totals, row)

    def _transform_output(self, number: Size, panel: Size, totals: te.Tensor, row: Size) -> None:
        k, tile = self.k, self.tile
        (height, width), (down, across) = self.attrs.patch, self.attrs.transforms
        (image, top, left), (dy, dx) = self._corner(number), self.attrs.dilation
        y: Size
        half = k.scratch((self.attrs.tile[0], width, tile.width), tile.dtype, stack=True)
        for x in k.loop(width):
            for c in k.vectors(tile.width, tile.lanes, tile.vectors):
                for y, value in enumerate(self._collect(down.result, [totals[y, x, row, c] for y in range(height)])):
                    k.write(half, (y, x, c), value)
        rows = dims.minimum(self.attrs.tile[0], dims.ceildiv(self.output[1] - top, dy))
        for y in k.loop(self.attrs.tile[0] if self.output[1] % (self.attrs.tile[0] * dy) == 0 else rows):
            for c in k.vectors(k.piece(self.output[3], tile.width, panel, tile.lanes), tile.lanes):
                for x, value in enumerate(self._collect(across.result, [half[y, x, c] for x in range(width)])):
                    for _ in k.when(loops.less(left + x * dx, self.output[2])):
                        self.sink((image, top + y * dy, left + x * dx, panel * tile.width + c), value)

    def _spread(self, matrix: Array, values: Sequence[loops.Expr]) -> list[loops.Expr]:
        """`matrix @ values`, where the rows for `p` and `-p` share their even and their odd half."""
        values = [self.k.variable(value) for value in values]
        even = np.arange(len(values)) % 2 == 0
        results = [weighted_sum(matrix[0], values)]
        for row in matrix[1:-1:2]:
            factor = float(row[-3])
            halves = [self.k.variable(weighted_sum(part, values)) for part in (row * even, row * ~even / factor)]
            results += [weighted_sum([1, factor], halves), weighted_sum([1, -factor], halves)]
        return results + [weighted_sum(matrix[-1], values)] * (len(matrix) > 1)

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
