"""Float weights as int16, with a scale for each column.

A row of the data is scaled to a length of `DATA_LENGTH`, and a column to `WEIGHT_LENGTH`. By Cauchy-Schwarz their
product then fits int32, at any K and with no calibration. Each input's typical weight is first moved to the data, so
that a large input with small weights costs the others no digits.
"""

from dataclasses import dataclass

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array

DATA_LENGTH, WEIGHT_LENGTH = 32_600, 65_000  # With room for what rounding adds, up to `DEEPEST`.
DEEPEST = 32_768
NOISE = 1e-5  # Of a sum, relative to the product of the two lengths.
MOST_COLUMNS = 1 << 16  # That the list of small weights can name.

_SMALL = 64  # A weight of fewer steps is not within 1% of its value.
_TINY = np.float32(2.0**-100)


@dataclass(frozen=True)
class Rounded:
    """[..., K, N] as about `depth_scales[:, None] * steps * column_scales[..., None, :]`."""

    depth_scales: Array
    steps: Array
    column_scales: Array
    unrounded: Array  # The steps before they were rounded.

    @staticmethod
    def of(weights: Array) -> "Rounded":
        """Leading axes share the scales of K."""
        first = np.sqrt(np.einsum("...kn,...kn->...n", weights, weights, dtype=np.float32))
        first = np.where(first > 2.0**-50, first, np.abs(weights).max(-2))  # Its squares may have underflowed.
        steps = weights * _reciprocal(first)[..., None, :]
        # An input that only the short columns weigh much may well be large, and would cost the long ones their digits.
        depth_scales = np.minimum(_typical(steps), np.maximum(_typical(weights * _reciprocal(first.max())), 1))
        steps *= _reciprocal(depth_scales)[:, None]
        lengths = np.sqrt(np.einsum("...kn,...kn->...n", steps, steps)) / WEIGHT_LENGTH
        units = np.maximum(lengths, np.maximum(steps.max(-2), -steps.min(-2)) / np.iinfo(np.int16).max)
        steps *= _reciprocal(units)[..., None, :]
        return Rounded(depth_scales.astype(np.float32), np.rint(steps).astype(np.int16), first * units, steps)

    @property
    def words(self) -> Array:
        """[..., K / 2, N]: two steps to an int32, the first in its lower half."""
        *outer, depth, columns = self.steps.shape
        pairs = np.zeros((*outer, -(-depth // 2), columns, 2), "<i2")
        pairs[..., 0], pairs[..., : depth // 2, :, 1] = self.steps[..., ::2, :], self.steps[..., 1::2, :]
        return pairs.view("<i4")[..., 0]

    def small_weights(self) -> tuple[Array, Array]:
        """Those that rounding changed by more than 1%, for the guard, row by row: where each row starts, and the list.

        An entry has the unrounded steps as a bfloat16 in its upper half, and the column in its lower.
        """
        near = np.flatnonzero(np.abs(self.steps) < _SMALL)
        exact = self.unrounded.ravel()[near]
        is_off = np.abs(exact - self.steps.ravel()[near]) > np.abs(exact) / (2 * _SMALL)
        rows, columns = np.divmod(near[is_off], self.steps.shape[1])
        halves = exact[is_off].astype(dtypes.to_numpy("bfloat16")).view(np.uint16)
        entries = np.append(halves.astype(np.uint32) << 16 | columns.astype(np.uint32), np.zeros(2, np.uint32))
        return np.searchsorted(rows, np.arange(len(self.steps) + 1)).astype(np.int32), entries


def steps_of(words: Array) -> Array:
    """The reverse of `Rounded.words`."""
    *outer, count, columns = words.shape
    pairs = np.ascontiguousarray(words, "<i4").view("<i2").reshape(*outer, count, columns, 2)
    return pairs.swapaxes(-1, -2).reshape(*outer, 2 * count, columns)


def _typical(weights: Array) -> Array:
    """The weight on each input, relative to the others."""
    matrices = weights.reshape(-1, *weights.shape[-2:])
    squares = np.einsum("pkn,pkn->k", matrices, matrices)
    sizes: Array = np.sqrt(squares / squares.mean())
    faint = np.flatnonzero(sizes < 2.0**-50)  # Their squares may have underflowed.
    sizes[faint] = np.abs(matrices[:, faint]).max((0, 2))
    return sizes


def _reciprocal(scales: Array) -> Array:
    return np.asarray(np.divide(1, scales, out=np.zeros_like(scales), where=scales > _TINY))
