"""Winograd's minimal filtering: a tile of `m` outputs of an `r`-tap filter costs `m + r - 1` multiplications."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from baton.base import dims
from baton.base.dims import Shape
from baton.base.dtypes import Array
from baton.compiler.kernels.product.algorithms import bound
from baton.ops.window import Window

# Where the polynomials are evaluated, besides infinity. Opposite pairs halve the cost of the transforms, and these
# pairs lose several times less precision than the textbook 1 and 2.
_PAIRS = (1,), (0.625, 1.5), (0.5625, 1, 1.8125), (0.375, 0.875, 1.25, 2.125)
POINTS = {1: ()} | {2 * len(pairs) + 2: (0, *(sign * p for p in pairs for sign in (1, -1))) for pairs in _PAIRS}

_BLOCK = 512  # Filters that are transformed at once, in float64, within the cache.
_PEAK_NOISE = 1.5  # The worst error that one input was seen to cause, with room to spare, over `Transforms.noise`.
_LEAST_NOISE = 1e-30  # No input is so small a part that it underflows.


@dataclass(frozen=True)
class Transforms:
    """`result @ ((weight @ w) * (data @ x))` is the correlation of `x` with `w`."""

    data: Array
    weight: Array
    result: Array

    @cached_property
    def noise(self) -> float:
        """How many times as much rounding error reaches an output as in the plain sum."""
        variances = self.result**2 @ ((self.data**2).sum(1) * (self.weight**2).sum(1))
        return float(np.sqrt(variances.max() / self.weight.shape[1]))


@cache
def transforms(outputs: int, taps: int) -> Transforms:
    points = np.array(POINTS[outputs + taps - 1], np.float64)
    others = [np.delete(points, i) for i in range(len(points))]

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    data = np.array([*(np.append(polyfromroots(roots), 0) for roots in others), polyfromroots(points)])
    scales = np.array([*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1])
    return Transforms(data, evaluation(taps) / scales[:, None], evaluation(outputs).T)


class Profile(IntEnum):
    """What the guard knows of each input channel, relative to the longest filter."""

    NOISE = 0  # Times the square of an input: its part in the square of the mass that the outputs of its tile need.
    MASS = 1  # Times `|input|`: the mass that most outputs get from a window of such inputs.
    TYPICAL = 2  # A low estimate of a weight that is not negligible. By the channels of a pixel, not of a cell.
    SHARE = 3  # For `Spread`.
    PIXELS = 4  # The share of the pixels that must have a mass, for half of all outputs to have about that.


@dataclass(frozen=True)
class Tiling:
    """A convolution's outputs in tiles.

    With strides, each cell of `strides` pixels counts as one pixel that has all their channels, and so for the filters.
    With dilation, the outputs of a tile lie as far apart as the taps. One axis cannot have both.
    """

    window: Window
    tile: tuple[int, ...] = ()

    @property
    def taps(self) -> tuple[int, ...]:
        """The size of the filters, in cells."""
        return tuple(-(-size // stride) for size, stride in zip(self.window.size, self.window.strides, strict=True))

    @property
    def transforms(self) -> list[Transforms]:
        return list(map(transforms, self.tile, self.taps))

    @property
    def noise(self) -> float:
        return math.prod(axis.noise for axis in self.transforms)

    def grid(self, output: Shape) -> Shape:
        """The number of tiles along each axis."""
        return tuple(
            dims.ceildiv(n, m * d) * d for n, m, d in zip(output, self.tile, self.window.dilation, strict=True)
        )

    def in_cells(self, x: Array) -> Array:
        """[..., height, width, channels], with zeros to fill the last cells."""
        *outer, height, width, channels = x.shape
        down, across = self.window.strides
        x = np.pad(x, [*[(0, 0)] * len(outer), (0, -height % down), (0, -width % across), (0, 0)])
        cells = (*outer, x.shape[-3] // down, x.shape[-2] // across)
        x = x.reshape(*cells[:-1], down, cells[-1], across, channels).swapaxes(-3, -4)
        return x.reshape(*cells, down * across * channels)

    def transformed(self, filters: Array) -> Array:
        """The matrix to pack, for `filters` laid out [height, width, inputs, outputs]."""
        matrix, taps = self.weight_matrix, self._by_cell(filters).reshape(math.prod(self.taps), -1)
        planes = np.empty((len(matrix), taps.shape[1]), filters.dtype)
        for start in range(0, taps.shape[1], _BLOCK):
            planes[:, start : start + _BLOCK] = matrix @ taps[:, start : start + _BLOCK]
        return planes.reshape(-1, filters.shape[-1])

    def _by_cell(self, filters: Array) -> Array:
        """[taps, channels of a cell, outputs]."""
        if max(self.window.strides) > 1:
            filters = np.moveaxis(self.in_cells(np.moveaxis(filters, -1, 0)), 0, -1)
        return filters.reshape(-1, *filters.shape[2:])

    def profile(self, filters: Array) -> Array:
        """A row for each field of `Profile`, and a column for each channel of a cell."""
        sizes = np.abs(filters)
        units, length = bound.unit_columns(sizes)
        cells, typical = self._by_cell(units), np.sqrt(np.einsum("yxcn,yxcn->c", units, units) / units[:, :, 0].size)
        masses = self._by_cell(sizes).sum(0) / length
        rows = np.zeros((len(Profile), cells.shape[1]), np.float32)
        noise = _PEAK_NOISE * self.noise * bound.ROUNDOFF / bound.BOUND
        rows[Profile.NOISE] = np.maximum(noise**2 * np.einsum("tcn,tcn->cn", cells, cells).max(1), _LEAST_NOISE)
        rows[Profile.MASS] = most = np.quantile(masses, 0.45, axis=1, method="lower")
        rows[Profile.PIXELS] = 0.5 / (masses >= most[:, None] / 8).mean(1).min()
        rows[Profile.TYPICAL, : len(typical)] = typical / 4
        rows[Profile.SHARE] = 1 / bound.blind_spots(units, typical[:, None])
        return rows

    @property
    def patch(self) -> tuple[int, ...]:
        """The size of the input of one tile."""
        return tuple(len(axis.data) for axis in self.transforms)

    @property
    def weight_matrix(self) -> Array:
        return np.kron(*(axis.weight for axis in self.transforms))
