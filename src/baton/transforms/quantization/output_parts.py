"""Finding the parts of an output that are far smaller than the rest, such as a detector's scores beside its boxes.

Measured against the whole output, any error in them would look small.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from baton.base.dtypes import Array

_GAP = 4  # Between the sizes of two parts.
_FEWEST_VALUES = 4  # From which the size of a channel is known.
_CHANCE = 1e-3  # Of a gap among channels that are all alike.
_NEGLIGIBLE = 1e-5  # A channel below this, and below this share of the typical one, is switched off.
_MASKED = 2.0**64


class SampledOutput(NamedTuple):
    """The values of one sample's output, at these flat places."""

    shape: tuple[int, ...]
    places: Array
    values: Array

    def channels(self, axis: int) -> Array:
        return np.asarray(self.places // int(np.prod(self.shape[axis + 1 :])) % max(self.shape[axis], 1))


class Part(NamedTuple):
    spread: float
    axis: int = 0
    channels: Array | None = None  # Whether it has each index along the axis. None for the whole output.

    def of(self, seen: SampledOutput) -> Array | slice:
        """Which of the values are in it."""
        return slice(None) if self.channels is None else self.channels[seen.channels(self.axis)]


def parts_of(samples: Sequence[SampledOutput]) -> list[Part]:
    """The whole output, and what is left of it below each gap in the sizes of its channels, along any fixed axis."""
    values = np.concatenate([seen.values for seen in samples]).astype(np.float64)
    is_real = np.abs(values) < _MASKED
    parts = [Part(_spread(values[is_real]))]
    for axis, (length, *others) in enumerate(zip(*(seen.shape for seen in samples), strict=False)):
        if set(others) <= {length} and length > 1:
            channels = np.concatenate([seen.channels(axis) for seen in samples])[is_real]
            for chosen in _below_gaps(values[is_real], channels, length):
                parts.append(Part(_spread(values[is_real][chosen[channels]]), axis, chosen))
    return parts


def _spread(values: Array) -> float:
    """The standard deviation; if the values are all the same, their size."""
    return float(values.std() or np.abs(values).max() or 1) if values.size else 1.0


def _below_gaps(values: Array, channels: Array, length: int) -> Iterator[Array]:
    counts = np.bincount(channels, minlength=length)
    means, squares, active, improper = (
        np.bincount(channels, each, length) / np.maximum(counts, 1)
        for each in (values, values**2, values != 0, (values < 0) | (values > 1))
    )
    sizes, deviations = np.sqrt(squares), np.sqrt(np.maximum(squares - means**2, 0))
    known = np.flatnonzero((counts >= _FEWEST_VALUES) & (active > 0.5))  # Not those that a ReLU mostly silences.
    known = known[sizes[known] > _NEGLIGIBLE * min(np.median(sizes[known]), 1)] if known.size else known
    order = known[np.argsort(sizes[known])]
    gaps = sizes[order[1:]] / sizes[order[:-1]]
    for count in np.flatnonzero(gaps >= _GAP)[::-1] + 1:
        if not improper[order].any():  # Probabilities have one scale, however small some are.
            return
        lower, upper = order[:count], order[count:]
        # Of channels that hardly vary, one or two may be near zero by chance. They vary as much as the others do.
        if (1 / gaps[count - 1]) ** count < _CHANCE or _GAP * deviations[lower].max() <= np.median(deviations[upper]):
            order = lower
            yield np.isin(np.arange(length), lower)
