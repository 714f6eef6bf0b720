"""The bound on the error of the fast algorithms, and what their guard has to know about the weights.

Those algorithms add numbers that the plain sum keeps apart, so a huge input can drown outputs that hardly depend on
it. An output has to be within `BOUND` of its mass, the sum of `|weight * input|`, or of the layer's median mass.
"""

import numpy as np

from baton.base.dtypes import Array

BOUND, FAST_BOUND = 1e-3, 1e-2  # The second is for 16-bit products.
ROUNDOFF = 2.0**-24
LARGEST_WEIGHT = 2.0**40  # With the inputs that the guard lets pass, nothing overflows on the way.

_NEGLIGIBLE = 1 / 64  # Of the typical weight on an input.


def in_range(weights: Array) -> bool:
    return bool(1 / LARGEST_WEIGHT < max(weights.max(), -weights.min()) < LARGEST_WEIGHT)


def blind_spots(sizes: Array, typical: Array) -> int:
    """The most inputs that one output all but ignores, and at least one.

    `sizes` holds `|weights|` as [..., outputs]; `typical` broadcasts against it. An output of zeros is exact anyway.
    """
    sizes, counts = sizes.reshape(-1, sizes.shape[-1]), sizes < (_NEGLIGIBLE * typical).astype(sizes.dtype)
    return int(counts.reshape(sizes.shape).sum(0)[sizes.any(0)].max(initial=1))


def unit_columns(sizes: Array) -> tuple[Array, float]:
    """`sizes` with the weights of each output scaled to length 1, and the greatest length before that."""
    matrix = sizes.reshape(-1, sizes.shape[-1])
    lengths = np.sqrt(np.einsum("kn,kn->n", matrix, matrix, dtype=np.float64))
    return sizes / np.maximum(lengths, np.finfo(np.float32).tiny).astype(np.float32), float(lengths.max())
