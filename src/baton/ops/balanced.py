"""Products that trade multiplications for additions, by Winograd's inner product or by Strassen's scheme.

Both add numbers that the textbook keeps apart, so a small one would drown in a large one. They therefore work on
balanced operands: each row of the data and each row and column of the weights is brought to about the same size by a
power of two, which is exact, and the result is scaled back.
"""

import math
from dataclasses import dataclass

import numpy as np

from baton import dims
from baton.dims import Size
from baton.dtypes import Array
from baton.ir import TensorType, operator
from baton.ops.convolution import convolve
from baton.ops.matmul import exact
from baton.ops.packed import PreparedConv, unpack

_NEGLIGIBLE = 1 / 64  # Of the typical weight of a column.
_MOST_NEGLIGIBLE = 0.25  # The share of such weights.
_SAMPLE = 4096
_RANGE = 2.0**100  # Of the sizes that are scaled, so that no scale overflows.

# Strassen's seven products of the quarters 11, 12, 21, 22: the left factors, the right ones, and the results.
STRASSEN_LEFT = np.array(
    [[1, 0, 0, 1], [0, 0, 1, 1], [1, 0, 0, 0], [0, 0, 0, 1], [1, 1, 0, 0], [-1, 0, 1, 0], [0, 1, 0, -1]]
)
STRASSEN_RIGHT = np.array(
    [[1, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, -1], [-1, 0, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0], [0, 0, 1, 1]]
)
STRASSEN_RESULT = np.array(
    [[1, 0, 0, 1, -1, 0, 1], [0, 0, 1, 0, 1, 0, 0], [0, 1, 0, 1, 0, 0, 0], [1, -1, 1, 0, 0, 1, 0]]
)


@dataclass(frozen=True)
class Balanced:
    """A float32 matrix as `depth_scales[:, None] * matrix * column_scales`, where a column's length is about 1."""

    depth_scales: Array
    matrix: Array
    column_scales: Array


def balance(weights: Array) -> Balanced | None:
    """None unless the weights are finite and dense.

    A filter bank or a selection takes a few small elements from a row that has large ones too, and needs those exact.
    """
    tops = np.maximum(weights.max(0), -weights.min(0))
    if not (tops < _RANGE).all():
        return None
    first = _power_of_two(tops)
    matrix = weights * _reciprocal(first)
    depth_scales = _power_of_two(np.sqrt(np.einsum("kn,kn->k", matrix, matrix) / matrix.shape[1]))
    matrix *= _reciprocal(depth_scales)[:, None]
    lengths = _power_of_two(np.sqrt(np.einsum("kn,kn->n", matrix, matrix)))
    matrix *= _reciprocal(lengths)
    rows, columns = np.flatnonzero(depth_scales), np.flatnonzero(lengths)
    if not columns.size or ((tops > 0) & (tops < 1 / _RANGE)).any():
        return None
    draw = np.random.default_rng(0).choice
    sizes = np.abs(matrix[draw(rows, _SAMPLE), draw(columns, _SAMPLE)]) * np.sqrt(rows.size)
    return Balanced(depth_scales, matrix, first * lengths) if (sizes < _NEGLIGIBLE).mean() < _MOST_NEGLIGIBLE else None


def _power_of_two(sizes: Array) -> Array:
    return np.asarray(np.where(sizes > 0, np.ldexp(np.float32(1), np.frexp(sizes)[1]), np.float32(0)))


def _reciprocal(scales: Array) -> Array:
    return np.asarray(np.divide(1, scales, out=np.zeros_like(scales), where=scales > 1 / _RANGE))


class BalancedProduct(PreparedConv):
    """A convolution, or with a window of ones a matrix product, whose weights are the parts of a `Balanced`.

    `scales` holds those of the depth, and then those of the columns.
    """

    block_rows: int = 0

    def infer(self, data: TensorType, weight: TensorType, scales: TensorType) -> TensorType:  # type: ignore[override]
        return super().infer(data, weight)

    def flops(self, result: TensorType, data: TensorType, weight: TensorType, *rest: TensorType) -> Size:
        return super().flops(result, data, weight)

    def _product(self, x: Array, matrix: Array, scales: Array) -> Array:
        depth = math.prod(self.kernel_size) * x.shape[-1]
        weight = exact(matrix[:depth]) * scales[:depth, None] * scales[depth:]
        return convolve(x, weight.reshape(*self.kernel_size, x.shape[-1], -1), self.window, 1)


@operator("baton.paired_product")
class PairedProduct(BalancedProduct):
    """Uses `a * b + c * d = (a + d) * (c + b) - a * c - b * d` for two of every three steps along the depth.

    The depth is cut into triples of runs, each run as long as a panel is wide, and the first two runs of a triple are
    paired. The panels have one more row than the depth: for each column, the sum of `b * d`.
    """

    def reference(self, x: Array, panels: Array, scales: Array) -> Array:
        return self._product(x, unpack(panels, self.channels), scales)


def paired_operands(weights: Balanced, width: int) -> tuple[Array, Array]:
    """The matrix to pack for a `PairedProduct`, and its scales."""
    steps = np.arange(len(weights.matrix))
    first = steps[(steps // width % 3 == 0) & (steps < len(steps) // (3 * width) * 3 * width)]
    # Were the data all positive, as after a ReLU, the terms `a * c` would pile up. With these signs they cancel.
    signs = np.where(np.isin(steps, first[::2]), np.float32(-1), np.float32(1))
    matrix, offsets = np.empty((len(steps) + 1, len(weights.column_scales)), np.float32), np.float64(0)
    np.multiply(weights.matrix, signs[:, None], out=matrix[:-1])
    for start in first[::width]:
        runs = matrix[start : start + width], matrix[start + width : start + 2 * width]
        offsets = offsets + np.einsum("kn,kn->n", *runs)
    matrix[-1] = offsets
    return matrix, np.concatenate([weights.depth_scales * signs, weights.column_scales])


@operator("baton.strassen_product")
class StrassenProduct(BalancedProduct):
    """One level of Strassen's scheme, on the halves of the depth, neighbouring rows, and neighbouring panels.

    `planes` is [pairs of panels, 7, half the depth, width]: the factors on the right.
    """

    def reference(self, x: Array, planes: Array, scales: Array) -> Array:
        pairs, _, half, width = planes.shape
        quarters = np.tensordot(np.linalg.pinv(STRASSEN_RIGHT), exact(planes), (1, 1))
        matrix = quarters.reshape(2, 2, pairs, half, width).transpose(0, 3, 2, 1, 4).reshape(2 * half, -1)
        return self._product(x, matrix[:, : dims.evaluate(self.channels, {})], scales)


def strassen_operands(weights: Balanced, width: int, lanes: int) -> tuple[Array, Array]:
    """What a `StrassenProduct` takes besides the data. Each half of the depth is whole vectors."""
    depth, columns = weights.matrix.shape
    matrix = np.pad(weights.matrix, [(0, -depth % (2 * lanes)), (0, -columns % (2 * width))])
    quarters = matrix.reshape(2, len(matrix) // 2, -1, 2, width).transpose(2, 0, 3, 1, 4)
    planes = STRASSEN_RIGHT.astype(np.float32) @ quarters.reshape(len(quarters), 4, -1)
    return planes.reshape(len(planes), 7, -1, width), np.concatenate([weights.depth_scales, weights.column_scales])
