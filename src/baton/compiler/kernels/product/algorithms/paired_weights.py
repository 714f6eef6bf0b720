"""The weights of the paired product.

It adds numbers that the textbook keeps apart, so a small one would drown in a large one. It therefore works on
balanced operands: each row of the data and each row and column of the weights is brought to about the same size by a
power of two, which is exact, and the result is scaled back.
"""

import math
from dataclasses import dataclass

import numpy as np

from baton.base.dtypes import Array
from baton.compiler.kernels.product.algorithms import bound

_MOST_BLIND = 1 / 8  # The share of its inputs that an output may ignore.
_RANGE = 2.0**100  # Of the sizes that are scaled, so that no scale overflows.


@dataclass(frozen=True)
class Balanced:
    """A float32 matrix as `depth_scales[:, None] * matrix * column_scales`, where a column's length is about 1."""

    depth_scales: Array
    matrix: Array
    column_scales: Array
    blind_spots: int


def balance(weights: Array) -> Balanced | None:
    """None unless the weights are finite and dense.

    A filter bank or a selection takes a few small elements from a row that has large ones too, and needs those exact.
    """
    if not bound.in_range(weights):
        return None
    tops = np.maximum(weights.max(0), -weights.min(0))
    first = _power_of_two(tops)
    matrix = weights * _reciprocal(first)
    depth_scales = _power_of_two(np.sqrt(np.einsum("kn,kn->k", matrix, matrix) / matrix.shape[1]))
    matrix *= _reciprocal(depth_scales)[:, None]
    lengths = _power_of_two(np.sqrt(np.einsum("kn,kn->n", matrix, matrix)))
    matrix *= _reciprocal(lengths)
    if ((tops > 0) & (tops < 1 / _RANGE)).any():
        return None
    blind = bound.blind_spots(np.abs(matrix), np.sign(depth_scales)[:, None] / np.float32(math.sqrt(len(matrix))))
    return Balanced(depth_scales, matrix, first * lengths, blind) if blind <= _MOST_BLIND * len(matrix) + 4 else None


def _power_of_two(sizes: Array) -> Array:
    return np.asarray(np.where(sizes > 0, np.ldexp(np.float32(1), np.frexp(sizes)[1]), np.float32(0)))


def _reciprocal(scales: Array) -> Array:
    return np.asarray(np.divide(1, scales, out=np.zeros_like(scales), where=scales > 1 / _RANGE))


def paired_operands(weights: Balanced, width: int) -> tuple[Array, Array]:
    """The matrix to pack and its scales.

    The matrix has one more row than K: for each column, the sum of `b * d`. The scales are those of K, then those of
    the columns, and last the share for `Spread`.
    """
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
    scales = [weights.depth_scales * signs, weights.column_scales, np.array([1 / weights.blind_spots])]
    return matrix, np.concatenate(scales, dtype=np.float32)
