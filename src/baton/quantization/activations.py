"""Choosing how a layer's data becomes 8-bit: on a fixed grid, or with a scale for each row as the model runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baton.dtypes import Array
from baton.ir import Expr, const
from baton.offload.calibration import Statistics
from baton.ops.activation import Clip
from baton.ops.binary import Maximum
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.ops.reduction import Max
from baton.ops.unary import Abs, RoundEven
from baton.quantization.observing import Moments
from baton.quantization.weights import LIMIT, SMALLEST_SCALE, power_of_two
from baton.runtime.backends import Arithmetic

_MOST_HEADROOM = 2.0
_STRENGTHS = (0.0, 0.25, 0.5, 0.75)  # Of smoothing.


@dataclass(frozen=True)
class Grid:
    """A value is `scale * (integer - zero_point)`."""

    scale: float
    zero_point: int
    dtype: str

    def encode(self, data: Expr) -> Expr:
        return Quantize(self.dtype, rounding="TOEVEN")(data, const(self.scale), const(self.zero_point))

    def decode(self, steps: Expr) -> Expr:
        return Dequantize()(steps, const(self.scale), const(self.zero_point))


@dataclass(frozen=True)
class BinaryGrid(Grid):
    """Symmetric, with a power of two for its scale. It needs no qnn operator."""

    def encode(self, data: Expr) -> Expr:
        return Clip(-LIMIT, LIMIT)(RoundEven()(data * const(1 / self.scale))).astype(self.dtype)

    def decode(self, steps: Expr) -> Expr:
        return steps.astype("float32") * const(self.scale)


@dataclass(frozen=True, eq=False)
class RowScales:
    """The columns are multiplied by `factors`, and then each row is divided by its own largest magnitude."""

    factors: Array
    grid: Grid

    def normalized(self, data: Expr) -> tuple[Expr, Expr]:
        """Rows between -1 and 1, and what they were divided by."""
        smooth = data * const(self.factors) if (self.factors != 1).any() else data
        peaks = Maximum()(Max((-1,), keepdims=True)(Abs()(smooth)), const(SMALLEST_SCALE))
        return smooth * (const(1.0) / peaks), peaks


def fixed_grid(statistics: Statistics, peaks: Sequence[float], arithmetic: Arithmetic) -> Grid:
    """The range with the least error, widened for the inputs that the samples do not show.

    The errors of clipping all have one sign, and add up where those of rounding cancel, so they count for more: as if
    there were a ninth bit. A tensor whose `peaks` vary from sample to sample will also go beyond the largest of them.
    """
    symmetric = arithmetic.symmetric or arithmetic.shifts
    low, high = statistics.range("mse", bits=8 if arithmetic.shifts else 9, symmetric=symmetric)
    if arithmetic.shifts:  # The nearest power of two, leaning towards more room.
        return BinaryGrid(float(power_of_two(max(0.8 * high / LIMIT, SMALLEST_SCALE))), 0, "int8")
    headroom = min(max(peaks) / max(float(np.median(peaks)), SMALLEST_SCALE), _MOST_HEADROOM)
    low, high = min(low, 0) * headroom, max(high, 0) * headroom
    if symmetric:
        return Grid(max(high / LIMIT, SMALLEST_SCALE), 0, "int8")
    scale = max((high - low) / 255, SMALLEST_SCALE)
    return Grid(scale, round(-low / scale), "uint8")


def row_scales(statistics: Statistics, moments: Moments, weight: Array, arithmetic: Arithmetic) -> RowScales:
    """`weight` is [depth, outputs], for all the layers that read the tensor.

    A few columns of a transformer's activations dwarf the rest. Smoothing moves some of their size into the weights,
    as much as gives the least error in the two together.
    """
    weight = weight / max(np.abs(weight).max(), np.float32(SMALLEST_SCALE))
    rows, columns, weights = np.array(moments.examples), moments.largest[0], np.abs(weight).max(axis=1)
    # The floors keep a column that the samples leave quiet from being magnified.
    sizes = (columns + columns.mean() + 1e-6) / (weights + weights.mean() + 1e-6)
    is_unsigned = statistics.min >= 0 and statistics.max > 0 and not arithmetic.symmetric

    def error(factors: Array) -> float:
        data, scaled = rows * factors, weight / factors[:, None]
        of_data = np.sum(np.abs(data).max(axis=1) ** 2) * np.sum(scaled**2) / (4 if is_unsigned else 1)
        return float(of_data + np.sum(np.abs(scaled).max(axis=0) ** 2) * np.sum(data**2) / 2)

    factors = min(((np.median(sizes) / sizes) ** strength for strength in _STRENGTHS), key=error)
    signed = Grid(1 / LIMIT, 0, "int8") if arithmetic.symmetric else Grid(1 / LIMIT, 128, "uint8")
    return RowScales(factors.astype(np.float32), Grid(1 / 255, 0, "uint8") if is_unsigned else signed)
