"""The running statistics of a tensor, which calibration keeps from inside a compiled model.

A histogram is a row of float64: the fields below, and then the count of the other values in each bin. The bins cover
[-2**e, 2**e), for the least `e` that holds them all. So a bin is always a whole number of the bins that came before it,
and the same values give the same row in whatever order and pieces they arrive.
"""

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Type, operator
from baton.ops.base import Operator, axis_of, common_dtype, require_rank, require_shape

MIN, MAX, ZEROS, MASKED, NON_FINITE = range(5)
FIELDS = 5
LEAST_EXPONENT = -100  # With it, the number of bins to a unit fits a float32.
BIN_COUNTS = tuple(2**power for power in range(4, 17))


def blank(rows: int, bins: int) -> Array:
    """Histograms of no values."""
    histograms = np.zeros((rows, FIELDS + bins))
    histograms[:, MIN], histograms[:, MAX] = np.inf, -np.inf
    return histograms


def exponents(histograms: Array) -> Array:
    reach = np.maximum(np.maximum(-histograms[..., MIN], histograms[..., MAX]), 2.0 ** (LEAST_EXPONENT - 1))
    exponent: Array = np.frexp(reach)[1]
    return exponent


def merged(first: Array, second: Array) -> Array:
    """The histograms of the values of both."""
    rows, bins = len(first), first.shape[1] - FIELDS
    result = np.zeros_like(first)
    result[:, MIN], result[:, MAX] = (
        np.minimum(first[:, MIN], second[:, MIN]),
        np.maximum(first[:, MAX], second[:, MAX]),
    )
    for part in (first, second):
        result[:, ZEROS:FIELDS] += part[:, ZEROS:FIELDS]
        shifts = np.minimum(exponents(result) - exponents(part), 31)[:, None]
        places = (np.arange(-bins // 2, bins // 2) >> shifts) + bins // 2 + bins * np.arange(rows)[:, None]
        result[:, FIELDS:] += np.bincount(places.ravel(), part[:, FIELDS:].ravel(), rows * bins).reshape(rows, bins)
    return result


def mask_level(dtype: str) -> float:
    """A mask is the lowest float or -inf, but scores are added to it and it may be scaled."""
    return -32768.0 if dtype == "float16" else -(2.0**64)


@operator("baton.tally", fusion=Fusion.OPAQUE)
class Histogram(Operator):
    """`histograms` with the values of `data` added. It has one row, or a row for each position along `axis`.

    With `masks`, values at or below `mask_level` are only counted, as NaN and the infinities always are.
    """

    axis: int | None = None
    masks: bool = False

    def infer(self, data: TensorType, histograms: TensorType) -> TensorType:
        require_rank("histograms", histograms, 2, exactly=True)
        common_dtype(histograms, accepted=["float64"])
        if not isinstance(histograms.shape[1], int) or histograms.shape[1] - FIELDS not in BIN_COUNTS:
            raise OpError(f"a histogram holds {FIELDS} fields and then a power of two of bins, from 16 to 65536")
        require_shape("histograms", histograms, [self.extents(data.shape)[1], histograms.shape[1]])
        return histograms

    def extents(self, shape: tuple[Size, ...]) -> tuple[Size, Size, Size]:
        """The elements before the axis, along it and after it."""
        if self.axis is None:
            return 1, 1, dims.product(shape)
        axis = axis_of(self.axis, len(shape))
        return dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])

    def reference(self, data: Array, histograms: Array) -> Array:
        half = (histograms.shape[1] - FIELDS) // 2
        rows = data[None] if self.axis is None else np.moveaxis(data, self.axis, 0)
        added = blank(len(rows), 2 * half)
        for histogram, values in zip(added, rows.astype(np.float64), strict=True):
            masked = (values <= mask_level(dtypes.name_of(data.dtype))) & self.masks
            kept = values[np.isfinite(values) & ~masked]
            histogram[MIN], histogram[MAX] = kept.min(initial=np.inf) + 0.0, kept.max(initial=-np.inf) + 0.0
            histogram[ZEROS:FIELDS] = np.sum(kept == 0), masked.sum(), values.size - kept.size - masked.sum()
            width = np.ldexp(1 / half, exponents(histogram))
            histogram[FIELDS:] = np.bincount((kept[kept != 0] // width).astype(np.int64) + half, minlength=2 * half)
        return merged(histograms, added)


@operator("baton.probe", fusion=Fusion.OPAQUE)
class Probe(Operator):
    """Gives `data`, and keeps `watched` within reach under its `number` while the functions around it are inlined."""

    number: int

    def infer(self, data: Type, watched: TensorType) -> Type:
        return data

    def expand(self, data: Expr, watched: Expr) -> Expr | None:
        return data
