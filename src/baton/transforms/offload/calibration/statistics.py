"""What calibration knows of one tensor."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import BatonError
from baton.ops import histogram
from baton.transforms.offload.calibration import ranges

METHODS = ("minmax", "percentile", "kl", "mse")


class Statistics:
    """The extremes and the histogram of all the values that a tensor has held.

    Masks, NaN and infinities are only counted. A tensor that never held a value has the range (0, 0).
    """

    def __init__(self, row: Array, axis: int | None = None, channel_rows: Array | None = None) -> None:
        self._row, self._axis, self._channel_rows = row, axis, channel_rows

    @property
    def min(self) -> float:
        return float(self._row[histogram.MIN]) if self.count else 0.0

    @property
    def max(self) -> float:
        return float(self._row[histogram.MAX]) if self.count else 0.0

    @cached_property
    def count(self) -> int:
        """How many values the histogram holds."""
        return int(self._row[histogram.ZEROS] + self._row[histogram.FIELDS :].sum())

    @property
    def masked(self) -> int:
        """How many values were left out as masks: -inf or nearly that, on its way to a softmax or a maximum."""
        return int(self._row[histogram.MASKED])

    @property
    def non_finite(self) -> int:
        """How many other values were left out, under `skip_non_finite`."""
        return int(self._row[histogram.NON_FINITE])

    @property
    def axis(self) -> int | None:
        """The axis of the `channels`."""
        return self._axis

    @cached_property
    def channels(self) -> tuple[Statistics, ...]:
        """The statistics of each channel, if they were asked for and the tensor has a fixed number of them."""
        return () if self._channel_rows is None else tuple(map(Statistics, self._channel_rows))

    def histogram(self) -> tuple[Array, Array]:
        """The counts and the edges, as `numpy.histogram` gives them, from the bin of `min` to that of `max`."""
        counts, edges = self._bins()
        counts[len(counts) // 2] += self._row[histogram.ZEROS]
        occupied = np.flatnonzero(counts) if self.count else [len(counts) // 2]
        return counts[occupied[0] : occupied[-1] + 1].astype(np.int64), edges[occupied[0] : occupied[-1] + 2]

    def range(
        self, method: str = "minmax", *, percentile: float = 99.99, bits: int = 8, symmetric: bool = False
    ) -> tuple[float, float]:
        """The least and the greatest value that a quantizer to `bits` bits should represent.

        "minmax" clips nothing. "percentile" keeps that percentage of the values, and clips as many at one end as at
        the other. "kl" loses least information, and "mse" has the least squared error. The range lies within `min` and
        `max`, unless it is to be `symmetric` about zero.
        """
        check_method(method, percentile, bits)
        low, high = self.min, self.max
        if method != "minmax" and low != high:
            low, high = self._search(method, percentile / 100, bits, symmetric)
        if symmetric:
            return 0.0 - max(-low, high), max(-low, high) + 0.0
        return min(max(low, self.min), self.max) + 0.0, max(min(high, self.max), self.min) + 0.0

    def merge(self, other: Statistics) -> Statistics:
        """The statistics of the values of both, exactly as if they had been gathered together."""
        if self._layout() != other._layout():
            raise BatonError(f"statistics with {self._layout()} cannot be merged with those with {other._layout()}")
        [row] = histogram.merged(self._row[None], other._row[None])
        if self._channel_rows is None or other._channel_rows is None:
            return Statistics(row)
        return Statistics(row, self._axis, histogram.merged(self._channel_rows, other._channel_rows))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Statistics):
            return NotImplemented
        return np.array_equal(self._row, other._row) and (self.axis, self.channels) == (other.axis, other.channels)

    def __repr__(self) -> str:
        return f"<Statistics of {self.count} values from {self.min:.6g} to {self.max:.6g}>"

    def _layout(self) -> str:
        bins, rows = f"{len(self._row) - histogram.FIELDS} bins", self._channel_rows
        if rows is None:
            return bins
        return f"{bins}, and {rows.shape[1] - histogram.FIELDS} for each of {len(rows)} channels on axis {self._axis}"

    def _bins(self) -> tuple[Array, Array]:
        """All of them, without the zeros."""
        counts = self._row[histogram.FIELDS :].copy()
        with np.errstate(over="ignore"):
            return counts, np.nan_to_num(np.ldexp(np.linspace(-1, 1, len(counts) + 1), histogram.exponents(self._row)))

    def _search(self, method: str, share: float, bits: int, symmetric: bool) -> tuple[float, float]:
        counts, edges = self._bins()
        occupied, half, zeros = np.flatnonzero(counts), len(counts) // 2, int(self._row[histogram.ZEROS])
        start, stop = min(occupied[0], half), max(occupied[-1] + 1, half)
        counts, edges = counts[start:stop], np.clip(edges[start : stop + 1], min(self.min, 0), max(self.max, 0))
        if method == "kl":
            signed = symmetric or self.min < 0 < self.max
            limit = ranges.least_divergence(*ranges.magnitudes(counts, edges), 2 ** (bits - signed))
        elif symmetric and method == "mse":
            _, limit = ranges.least_squares(*ranges.magnitudes(counts, edges), 2 ** (bits - 1) - 1)
        elif symmetric:
            limit = ranges.quantile(*ranges.magnitudes(counts, edges), zeros, share)
        elif method == "mse":
            return ranges.least_squares(counts, edges, 2**bits - 1)
        else:
            low, high = (ranges.quantile(counts, edges, zeros, (1 + side) / 2) for side in (-share, share))
            return low, high
        return -limit, limit


def check_method(method: str, percentile: float = 100, bits: int = 8) -> None:
    if method not in METHODS:
        raise BatonError(f"there is no method {method!r} of choosing a range; the methods are {', '.join(METHODS)}")
    if not 0 < percentile <= 100:
        raise BatonError(f"percentile must be above 0 and at most 100, not {percentile!r}")
    if not isinstance(bits, int | np.integer) or not 2 <= bits <= 32:
        raise BatonError(f"bits must be a whole number from 2 to 32, not {bits!r}")
