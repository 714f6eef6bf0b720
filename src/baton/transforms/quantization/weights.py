"""Rounding weights to 8 bits, so that the layer's results change as little as they can."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from baton.base.dtypes import Array
from baton.runtime.backends import Arithmetic
from baton.transforms.quantization.observing import Moments, in_blocks

LIMIT = 127
SMALLEST_SCALE = 2.0**-100
_LARGEST_BIAS = 2.0**30  # In steps of the sum, which leaves the other half of an int32 to the products.
_STRIP = 32  # Inputs whose errors are passed on in one matrix product.


class Rounded(NamedTuple):
    steps: Array  # int8, laid out as `Product.weight`.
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
    exact = weight / scales
    steps = compensated(in_blocks(exact), products, moments.count, lambda x, _: np.clip(np.rint(x), -LIMIT, LIMIT))
    steps = steps.reshape(len(weight), -1, weight.shape[2])[:, : weight.shape[1]]
    mean = (moments.sums * factors / moments.count).astype(np.float32)
    drift = (mean[:, None] @ (exact - steps)).astype(np.float64) * scales * moments.unit
    return Rounded(steps.astype(np.int8), scales.ravel() if arithmetic.per_channel else scales, bias + drift.ravel())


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
