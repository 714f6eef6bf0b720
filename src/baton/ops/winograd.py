"""Winograd's minimal filtering: a tile of `m` outputs of an `r`-tap filter costs `m + r - 1` multiplications."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from baton import dims
from baton.dtypes import Array
from baton.ir import operator
from baton.ops.matmul import exact
from baton.ops.packed import PreparedConv, unpack
from baton.ops.window import Window

# Where the polynomials are evaluated, besides infinity. Opposite pairs halve the cost of the transforms, and these
# pairs lose several times less precision than the textbook 1 and 2.
POINTS = {1: (), 4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}


@dataclass(frozen=True)
class Transforms:
    """`result @ ((weight @ w) * (data @ x))` is the correlation of `x` with `w`."""

    data: Array
    weight: Array
    result: Array


@cache
def transforms(outputs: int, taps: int) -> Transforms:
    points = np.array(POINTS[outputs + taps - 1], np.float64)
    others = [np.delete(points, i) for i in range(len(points))]

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    data = np.array([*(np.append(polyfromroots(roots), 0) for roots in others), polyfromroots(points)])
    scales = np.array([*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1])
    return Transforms(data, evaluation(taps) / scales[:, None], evaluation(outputs).T)


@operator("baton.winograd_conv")
class WinogradConv(PreparedConv):
    """`weight` holds the panels of a [planes * inputs, outputs] matrix: the filters, transformed by `weight_matrix`."""

    tile: tuple[int, ...] = (4, 4)

    @property
    def transforms(self) -> list[Transforms]:
        return list(map(transforms, self.tile, self.kernel_size))

    @property
    def patch(self) -> tuple[int, ...]:
        """The size of the input of one tile."""
        return tuple(len(axis.data) for axis in self.transforms)

    @property
    def weight_matrix(self) -> Array:
        return np.kron(*(axis.weight for axis in self.transforms))

    def reference(self, x: Array, panels: Array) -> Array:
        height, width = (dims.evaluate(size, {}) for size in self.window.output_shape(x.shape[1:3]))
        padding = (
            *self.window.before,
            self.padding[2] + -height % self.tile[0],
            self.padding[3] + -width % self.tile[1],
        )
        patches = np.stack([seen for _, seen in Window(self.patch, self.tile, (1, 1), padding).taps(exact(x), 0)])
        planes = np.tensordot(np.kron(*(axis.data for axis in self.transforms)), patches, 1)
        filters = exact(unpack(panels, self.channels)).reshape(len(planes), 1, 1, x.shape[-1], -1)
        tiles = np.tensordot(np.kron(*(axis.result for axis in self.transforms)), planes @ filters, 1)
        _, images, rows, columns, channels = tiles.shape
        tiles = tiles.reshape(*self.tile, images, rows, columns, channels).transpose(2, 3, 0, 4, 1, 5)
        return tiles.reshape(images, rows * self.tile[0], columns * self.tile[1], channels)[:, :height, :width]
