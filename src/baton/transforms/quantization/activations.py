"""Choosing how a layer's data becomes 8-bit: on a fixed grid, or with a scale for each row as the model runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.ir import Expr, const
from baton.ops.activation import Clip
from baton.ops.binary import Maximum
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.ops.reduction import Max
from baton.ops.unary import Abs, RoundEven
from baton.runtime.backends import Arithmetic
from baton.transforms.offload.calibration import Statistics
from baton.transforms.quantization.observing import Moments
from baton.transforms.quantization.weights import LIMIT, SMALLEST_SCALE, WIDE_LIMIT, power_of_two

_MOST_HEADROOM = 2.0
_STRENGTHS = (0.0, 0.25, 0.5, 0.75)  # Of smoothing.
_ZERO_POINTS = (128, 48, 16)  # For rows that are as negative as positive, down to those after a ReLU.


@dataclass(frozen=True, eq=False)
class Grid:
    """A value is `gain * scale * (integer - zero_point)`. The gain lies between 1 and `most_gain`."""

    scale: float
    zero_point: int
    dtype: str
    most_gain: float = 1.0

    def encode(self, data: Expr, scale: Expr) -> Expr:
        return Quantize(self.dtype, rounding="TOEVEN")(data, scale, const(self.zero_point))

    def decode(self, steps: Expr, scale: Expr) -> Expr:
        return Dequantize()(steps, scale, const(self.zero_point))


@dataclass(frozen=True)
class BinaryGrid(Grid):
    """Symmetric, with a power of two for its scale. It needs no qnn operator, and two of one scale are the same."""

    def encode(self, data: Expr, scale: Expr) -> Expr:
        return Clip(-LIMIT, LIMIT)(RoundEven()(data * const(1 / self.scale))).astype(self.dtype)

    def decode(self, steps: Expr, scale: Expr) -> Expr:
        return steps.astype("float32") * scale


@dataclass(frozen=True, eq=False)
class RowScales:
    """The columns are multiplied by `factors`, and then each row is scaled so that it just fits on the grid."""

    factors: Array
    grid: Grid
    lean: float  # How many times as far the grid reaches above zero as below.

    def normalized(self, data: Expr) -> tuple[Expr, Expr]:
        """Rows that reach up to 1, and what they were divided by."""
        smooth = data * const(self.factors) if (self.factors != 1).any() else data
        reach = Abs()(smooth) if self.lean == 1 else Maximum()(smooth, smooth * const(-self.lean))
        peaks = Maximum()(Max((-1,), keepdims=True)(reach), const(SMALLEST_SCALE))
        return smooth * (const(1.0) / peaks), peaks


def fixed_grid(statistics: Statistics, peaks: Sequence[float], arithmetic: Arithmetic, method: str = "mse") -> Grid:
    """The range with the least squared error, and how far it is worth widening for the inputs that are yet to come.

    A tensor whose `peaks` vary from sample to sample will also go beyond the largest of them.
    """
    low, high = statistics.range(method, symmetric=arithmetic.symmetric or arithmetic.shifts)
    if arithmetic.shifts:  # The nearest power of two, leaning towards more room.
        return BinaryGrid(float(power_of_two(max(0.8 * high / LIMIT, SMALLEST_SCALE))), 0, "int8")
    low, high = min(low, 0), max(high, 0)
    headroom = min(max(peaks) / max(float(np.median(peaks)), SMALLEST_SCALE), _MOST_HEADROOM)
    gain = max(headroom * max(-statistics.min, statistics.max) / max(-low, high, SMALLEST_SCALE), 1)
    if arithmetic.symmetric:
        return Grid(max(high / LIMIT, SMALLEST_SCALE), 0, "int8", gain)
    scale = max((high - low) / 255, SMALLEST_SCALE)
    return _asymmetric(scale, round(-low / scale), arithmetic, gain)


def wide_grid(statistics: Statistics) -> Grid:
    """Of int16, which has steps to spare for the inputs that are yet to come."""
    return Grid(max(_MOST_HEADROOM * max(-statistics.min, statistics.max) / WIDE_LIMIT, SMALLEST_SCALE), 0, "int16")


def _asymmetric(scale: float, steps_below_zero: int, arithmetic: Arithmetic, most_gain: float = 1.0) -> Grid:
    dtype = arithmetic.data_types[0]
    return Grid(scale, int(dtypes.lowest(dtype)) + steps_below_zero, dtype, most_gain)


def row_scales(moments: Moments, weight: Array, arithmetic: Arithmetic) -> RowScales:
    """`weight` is [depth, outputs], for all the layers that read the tensor.

    A few columns of a transformer's activations dwarf the rest. Smoothing moves some of their size into the weights,
    as much as gives the least error in the two together.
    """
    weight = weight / max(np.abs(weight).max(), np.float32(SMALLEST_SCALE))
    rows, columns, weights = np.array(moments.examples), moments.largest[0], np.abs(weight).max(axis=1)
    # The floors keep a column that the samples leave quiet from being magnified.
    sizes = (columns + columns.mean() + 1e-6) / (weights + weights.mean() + 1e-6)

    def tried(strength: float, zero_point: int) -> tuple[float, RowScales]:
        factors, top = ((np.median(sizes) / sizes) ** strength).astype(np.float32), 255 - zero_point
        data, scaled, lean = rows * factors, weight / factors[:, None], max(top / zero_point, 1)
        of_data = np.sum((np.maximum(data, -lean * data).max(axis=1) / top) ** 2) * np.sum(scaled**2)
        of_weight = np.sum((np.abs(scaled).max(axis=0) / LIMIT) ** 2) * np.sum(data**2)
        grid = Grid(1 / top, 0, "int8") if arithmetic.symmetric else _asymmetric(1 / top, zero_point, arithmetic)
        return float(of_data + of_weight / 2), RowScales(factors, grid, lean)  # Compensation halves the weight's part.

    zero_points = _ZERO_POINTS[: 1 if arithmetic.symmetric else None]
    choices = (tried(strength, zero_point) for strength in _STRENGTHS for zero_point in zero_points)
    return min(choices, key=lambda choice: choice[0])[1]
