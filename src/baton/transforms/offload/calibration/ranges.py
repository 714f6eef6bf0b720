"""Choosing the range that a quantizer should cover, from a histogram.

Each function takes the counts of values other than zero, which every range holds exactly, and the edges of their bins.
One of the edges is 0, and the outermost are the least and the greatest value, or 0 if that lies further out.
"""

import numpy as np

from baton.base.dtypes import Array

_CANDIDATES = 256  # For each end of a range with the least squared error.
_MOST_PAIRS = 1 << 19  # Of a threshold and a level, in the search for the least divergence.


def magnitudes(counts: Array, edges: Array) -> tuple[Array, Array]:
    """The histogram of the absolute values."""
    zero = int(np.searchsorted(edges, 0))
    sides = counts[:zero][::-1], counts[zero:]
    folded = np.zeros(max(map(len, sides)))
    for side in sides:
        folded[: len(side)] += side
    return folded, np.abs(edges[: zero + 1][::-1] if -edges[0] > edges[-1] else edges[zero:])


def quantile(counts: Array, edges: Array, zeros: int, share: float) -> float:
    """The value that has `share` of all values below it, taking those of a bin to be spread evenly."""
    zero = int(np.searchsorted(edges, 0))
    counts, edges = np.insert(counts, zero, zeros), np.insert(edges, zero, 0)
    below = np.cumsum(counts)
    rank = share * below[-1]
    bin_ = int(np.argmax((below >= rank) & (counts > 0)))
    return float(edges[bin_ + 1] - (below[bin_] - rank) / counts[bin_] * (edges[bin_ + 1] - edges[bin_]))


def least_divergence(counts: Array, edges: Array, levels: int) -> float:
    """The threshold for magnitudes at which quantizing to `levels` loses least information.

    It minimizes KL(P || Q). P is the histogram with all beyond the threshold in its last bin. Q is the histogram up to
    the threshold, with each level's count spread evenly over those of its bins that P occupies.
    """
    if len(counts) <= levels:
        return float(edges[-1])
    stride = max((len(counts) - levels) * levels // _MOST_PAIRS, 1)
    stops = np.arange(len(counts), levels - 1, -stride)
    total, occupied, entropy = (_running(each) for each in (counts, counts > 0, _times_log(counts, counts)))
    bounds = stops[:, None] * np.arange(levels + 1) // levels
    held, spread = np.diff(total[bounds]), np.diff(occupied[bounds])
    last, beyond = counts[stops - 1], total[-1] - total[stops]
    spread[:, -1] += (last == 0) & (beyond > 0)
    clipped = held.copy()
    clipped[:, -1] += beyond
    heights = np.maximum(held, 1e-4) / np.maximum(spread, 1)  # A level that only outliers reach is merely unlikely.
    sums = entropy[stops - 1] + _times_log(last + beyond, last + beyond) - _times_log(clipped, heights).sum(axis=1)
    divergences = sums / total[-1] + np.log(np.maximum(total[stops], 1) / total[-1])
    # P and Q also agree when both are one spike at the threshold, with nearly everything clipped into it.
    return float(edges[stops[np.argmin(np.where(beyond <= total[-1] / 10, divergences, np.inf))]])


def least_squares(counts: Array, edges: Array, steps: int) -> tuple[float, float]:
    """The range around 0 with the least squared error from clipping, and from rounding to `steps` steps."""
    unit = max(-edges[0], edges[-1])  # Squares of the values themselves may overflow.
    zero, centres = int(np.searchsorted(edges, 0)), (edges[:-1] / unit + edges[1:] / unit) / 2
    lows, below, low_errors = _clipping(counts[:zero][::-1], -centres[:zero][::-1], -edges[0] / unit)
    highs, above, high_errors = _clipping(counts[zero:], centres[zero:], edges[-1] / unit)
    rounding = (counts.sum() - below[:, None] - above) * ((lows[:, None] + highs) / steps) ** 2 / 12
    low, high = np.unravel_index(np.argmin(rounding + low_errors[:, None] + high_errors), rounding.shape)
    return float(-lows[low] * unit), float(highs[high] * unit)


def _clipping(counts: Array, centres: Array, end: float) -> tuple[Array, Array, Array]:
    """Thresholds for one side of zero, how many values each clips, and the sum of their squared errors."""
    thresholds = np.linspace(end, 0, _CANDIDATES, endpoint=False) if end else np.zeros(1)
    first = np.searchsorted(centres, thresholds)
    number, sums, squares = (each[-1] - each[first] for each in (_running(counts * centres**n) for n in range(3)))
    return thresholds, number, squares - 2 * thresholds * sums + thresholds**2 * number


def _running(values: Array) -> Array:
    return np.concatenate([[0.0], np.cumsum(values)])


def _times_log(factors: Array, values: Array) -> Array:
    product: Array = factors * np.log(np.where(factors > 0, values, 1))
    return product
