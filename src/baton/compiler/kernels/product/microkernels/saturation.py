"""Weights with which x86's `pmaddubsw` is exact.

It takes twice as many bytes as `pmaddwd`, but adds each two neighbouring products in int16, and saturates. That cannot
happen if the two weights add up to at most 128 either way, which holds for 7-bit weights, and for most others that
share one scale with a few outliers.
"""

import numpy as np

from baton.base.dtypes import Array
from baton.ir import Expr, const
from baton.ops.indexing import Take
from baton.ops.slicing import concatenate


def risky_pairs(weight: Array) -> Array:
    """For a weight of shape [..., depth, columns], the second row of each pair that could saturate."""
    pairs = weight[..., 0:-1:2, :].astype(np.int16) + weight[..., 1::2, :]
    return 2 * np.flatnonzero((np.abs(pairs) > 128).any((*range(weight.ndim - 2), -1))) + 1


def separated(data: Expr, weight: Array) -> tuple[Expr, Expr]:
    """Operands of the same matrix product and a greater depth: each risky row moves to the end, beside zeros."""
    if not len(rows := risky_pairs(weight)):
        return data, const(weight)
    sources = np.repeat(rows, 2)  # The zeros come first, so an odd last row of the weight is alone too.
    longer = np.concatenate([weight, weight[..., sources, :]], -2)
    longer[..., rows, :] = longer[..., weight.shape[-2] :: 2, :] = 0
    return concatenate([data, Take(data.tensor_type.rank - 1)(data, const(sources))], -1), const(longer)
