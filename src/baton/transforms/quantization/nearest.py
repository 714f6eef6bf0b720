"""Weights in 8 bits with no samples to go by: each is rounded to the nearest step."""

import numpy as np

from baton.base.dtypes import Array
from baton.ir import Expr, const
from baton.ops.qnn.conversion import Dequantize
from baton.transforms.quantization.weights import LIMIT, SMALLEST_SCALE


def nearest_weight(weight: Array, axis: int) -> Expr:
    """Dequantized from int8, with a scale for each position on `axis`."""
    others = tuple(each for each in range(weight.ndim) if each != axis)
    scales = np.abs(weight).max(others, keepdims=True, initial=0) / LIMIT
    scales = np.maximum(scales, max(scales.max() / 256, SMALLEST_SCALE))  # A bias has to fit beside the sums.
    return Dequantize(axis=axis)(const(np.rint(weight / scales), "int8"), const(scales.ravel(), "float32"), const(0))
