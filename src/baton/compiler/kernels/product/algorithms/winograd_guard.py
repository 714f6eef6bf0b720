"""Winograd's guard. The input transform notes how noisy each tile will be, and samples the mass of its outputs.

Ordinarily no tile needs more mass than the layer's median, and that is all. Otherwise each pixel of such a tile is
judged by its own window, and those that fail get the plain sum.
"""

from collections.abc import Iterator
from functools import reduce

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.compiler.kernels.product.algorithms import guard
from baton.compiler.kernels.product.algorithms.winograd_transforms import Profile, Tiling
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.work import Work
from baton.ir import loops, te
from baton.ir.te.kernel import KernelBuilder, Sink

# Where a tile is sampled, as shares of its height and width. The least counts, so that an outlier does not.
_SAMPLES = ((0, 0.5), (0.5, 1), (1, 0))


class WinogradGuard:
    def __init__(self, k: KernelBuilder, tiling: Tiling, grid: Shape, profile: te.Tensor) -> None:
        self._k, self._tiling, self._grid, self._profile = k, tiling, grid, profile
        self._needed, self._sampled = (k.scratch([dims.product(grid)], "float32") for _ in range(2))

    def record(self, tile: Size, needed: loops.Expr, cells: te.Tensor, corner: Shape) -> None:
        """`corner` is the image, and the first row and column of the tile's patch."""
        k, tiling, lanes = self._k, self._tiling, self._k.target.lanes("float32")
        self._needed[tile] = needed
        axes = list(zip(corner[1:], tiling.tile, tiling.taps, tiling.window.dilation, cells.shape[1:3], strict=True))
        pixels = [
            [
                k.position(loops.index(_clamped(start + (int(share * (size - 1)) + taps // 2) * step, extent)))
                for share, (start, size, taps, step, extent) in zip(shares, axes, strict=True)
            ]
            for shares in _SAMPLES
        ]
        masses = [k.variable(loops.const(0, "float32"), lanes) for _ in pixels]
        for _ in k.when(loops.less(0, cells.shape[1] * cells.shape[2])):
            for c in k.vectors(self._profile.shape[1], lanes):
                weight = k.variable(self._profile[Profile.MASS.value, c])
                for mass, pixel in zip(masses, pixels, strict=True):
                    k.assign(mass, loops.fma(loops.apply("abs", cells[corner[0], *pixel, c]), weight, mass))
        self._sampled[tile] = reduce(loops.minimum, [loops.apply("reduce_add", mass) for mass in masses])

    def repair(self, attrs: Product, data: te.Tensor, filters: te.Tensor, sink: Sink) -> Iterator[Work]:
        k, patches = self._k, guard.Patches(self._k, attrs, data)
        median = k.scratch([1], "float32")
        median[0] = guard.quantile(k, self._sampled, self._profile[Profile.PIXELS.value, 0])

        def is_noisy(tile: Size) -> loops.Expr:
            return ~(self._needed[tile] <= median[0])

        def is_drowned(row: Size) -> loops.Expr:
            image, *pixel = dims.unflatten(row, patches.pixels)
            axes = zip(pixel, attrs.tile, attrs.dilation, strict=True)
            tile = dims.flatten((image, *(p // (size * step) * step + p % step for p, size, step in axes)), self._grid)
            drowned = k.variable(is_noisy(tile))
            for _ in k.when(drowned):
                worth, spread = (
                    k.variable(1 / self._needed[tile]),
                    guard.Spread(k, self._profile[Profile.SHARE.value, 0]),
                )
                for _step, channel, element in patches.elements(row):
                    spread.add(element * worth * self._profile[Profile.TYPICAL.value, channel])
                k.assign(drowned, ~spread.suffices)
            return drowned

        def weight(step: Size, column: Size) -> loops.Expr:
            return filters[*dims.unflatten(step, filters.shape[:-1]), column]

        for _ in k.when(guard.count(k, dims.product(self._grid), is_noisy) > 0):
            yield guard.repairing(k, patches, is_drowned, weight, sink)


def _clamped(position: Size, extent: Size) -> Size:
    return dims.maximum(dims.minimum(position, extent - 1), 0)
