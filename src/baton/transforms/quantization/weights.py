"""Rounding weights to 8 bits, so that the layer's results change as little as they can."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from baton.base.dtypes import Array
from baton.compiler.passes.integers.arithmetic import MOST_WIDE_TOTAL
from baton.runtime.backends import Arithmetic
from baton.transforms.quantization.observing import Moments, in_blocks

LIMIT, WIDE_LIMIT = 127, 2**15 - 1
SMALLEST_SCALE = 2.0**-100
_LARGEST_BIAS = 2.0**30  # In steps of the sum, which leaves the other half of an int32 to the products.
_STRIP = 32  # Inputs whose errors are passed on in one matrix product.


class Rounded(NamedTuple):
    steps: Array  # int8 or int16, laid out as `Product.weight`.
    scales: Array  # One for each output channel, or one for all.
    bias: Array


def round_weight(
    weight: Array, bias: Array, moments: Moments, factors: Array, data_scale: float, arithmetic: Arithmetic
) -> Rounded:
    """`factors` multiply the inputs, as [groups, depth], before they are quantized in steps of `data_scale`."""
    weight = weight / factors[..., None]
    spread = in_blocks(factors[..., None])
    products = moments.products * spread * spread.swapaxes(1, 2)
    least = np.abs(bias).reshape(len(weight), 1, -1) / (data_scale * _LARGEST_BIAS)
    scales = _scales(weight, np.maximum(least, SMALLEST_SCALE), products, arithmetic)
    return _on_scales(weight, bias, moments, factors, products, scales, "int8")


def round_wide(
    weight: Array, bias: Array, moments: Moments, data_scale: float, arithmetic: Arithmetic
) -> Rounded | None:
    """To int16, as finely as keeps the sums of any int16 data within an int32. None if no scale does."""
    sizes, room = np.abs(weight), 2**31 - MOST_WIDE_TOTAL * 2**15
    least = np.maximum(np.abs(bias).reshape(len(weight), 1, -1) / (data_scale * room / 2), SMALLEST_SCALE)
    totals = sizes.sum(axis=1, keepdims=True) / (0.97 * MOST_WIDE_TOTAL)  # Rounding adds a little.
    scales = np.maximum.reduce([sizes.max(axis=1, keepdims=True) / WIDE_LIMIT, totals, least]).astype(np.float32)
    scales = scales if arithmetic.per_channel else np.asarray(scales.max())
    rounded = _on_scales(weight, bias, moments, np.ones((), np.float32), moments.products, scales, "int16")
    return rounded if np.abs(rounded.steps).sum(axis=1).max() <= MOST_WIDE_TOTAL else None


def _on_scales(
    weight: Array, bias: Array, moments: Moments, factors: Array, products: Array, scales: Array, dtype: str
) -> Rounded:
    exact, limit = weight / scales, np.iinfo(dtype).max
    steps = compensated(in_blocks(exact), products, moments.count, lambda x, _: np.clip(np.rint(x), -limit, limit))
    steps = steps.reshape(len(weight), -1, weight.shape[2])[:, : weight.shape[1]]
    mean = (moments.sums * factors / moments.count).astype(np.float32)
    drift = (mean[:, None] @ (exact - steps)).astype(np.float64) * scales * moments.unit
    return Rounded(steps.astype(dtype), scales.ravel() if scales.ndim else scales, bias + drift.ravel())


def round_rows(table: Array) -> tuple[Array, Array]:
    """An embedding table as int8, and a column with the scale of each row."""
    table = table.astype(np.float32)
    scales = np.maximum(np.abs(table).max(axis=1, keepdims=True) / LIMIT, np.float32(SMALLEST_SCALE))
    return np.rint(table / scales).astype(np.int8), scales


def power_of_two(scales: Array | float) -> Array:
    """The least that is no smaller."""
    return np.asarray(np.exp2(np.ceil(np.log2(scales))))


def _scales(weight: Array, least: Array, products: Array, arithmetic: Arithmetic) -> Array:
    scales = np.abs(weight).max(axis=1, keepdims=True) / LIMIT
    if not arithmetic.per_channel:
        scales, least = scales.max(), least.max()
    if not arithmetic.shifts:
        return np.asarray(np.maximum(scales, least), np.float32)
    # So coarse a choice can make it better to clip the largest weights.
    choices = [power_of_two(np.maximum(scales / 2**halvings, least)).astype(np.float32) for halvings in range(3)]
    power = products.diagonal(axis1=1, axis2=2).reshape(len(weight), 1, -1)[..., : weight.shape[1]]
    power = power + power.mean()
    errors = [power @ (weight - scale * np.clip(np.rint(weight / scale), -LIMIT, LIMIT)) ** 2 for scale in choices]
    return np.asarray(np.choose(np.argmin(errors if arithmetic.per_channel else list(map(np.sum, errors)), 0), choices))


def compensated(exact: Array, products: Array, rows: int, nearest: Callable[[Array, int], Array]) -> Array:
    """Round one input's weights at a time, and let the inputs that are correlated with it make up for the error.

    With the data's second moments factored as L D L', the error of the results is the sum of D (L' e)^2 over the
    inputs. Each term can be brought within half a step by the last weight in it that is still open. `nearest(x, k)`
    rounds the weights of input k.
    """
    depth = exact.shape[1]
    power = products.diagonal(axis1=1, axis2=2).astype(np.float64)
    # The fewer rows there were, the more of their correlations is chance.
    damping = power * min(0.1 * depth / rows, 1) + 0.01 * power.mean(axis=1, keepdims=True) + SMALLEST_SCALE
    lower = np.linalg.cholesky(products + damping[..., None] * np.eye(depth))
    shares = (lower / lower.diagonal(axis1=1, axis2=2)[:, None]).swapaxes(1, 2).astype(np.float32, order="C")
    steps, errors = np.empty(exact.shape, np.float32), np.empty(exact.shape, np.float32)
    for stop in range(depth, 0, -_STRIP):
        start = max(stop - _STRIP, 0)
        wanted = exact[:, start:stop] + shares[:, start:stop, stop:] @ errors[:, stop:]
        for k in reversed(range(start, stop)):
            nearby = (shares[:, k, None, k + 1 : stop] @ errors[:, k + 1 : stop])[:, 0]
            steps[:, k] = nearest(wanted[:, k - start] + nearby, k)
            errors[:, k] = exact[:, k] - steps[:, k]
    return steps
