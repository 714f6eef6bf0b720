"""Turning the indices that a tensor holds into positions that are safe to read and write."""

import numpy as np

from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import InputError
from baton.ir import loops
from baton.runtime.faults import out_of_range


def checked_position(index: loops.Expr, size: Size, mode: str = "fast") -> loops.Expr:
    """Where `index` points on an axis of `size`, in one of the modes of `take`."""
    index, extent = index.astype("int64"), loops.index(size)
    if mode == "clip":
        return loops.minimum(loops.maximum(index, 0), extent - 1)
    if mode == "wrap":
        index = loops.apply("rem", index, loops.maximum(extent, 1))
    else:
        index = loops.checked(index, (index >= -extent) & (index < extent), out_of_range("{}", size))
    return loops.select(index < 0, index + extent, index)


def checked_positions(indices: Array, size: int) -> Array:
    """`checked_position` in NumPy: a negative index counts from the end, and one out of range is an error."""
    indices = np.asarray(indices, np.int64)
    if (bad := indices[(indices < -size) | (indices >= size)]).size:
        raise InputError(out_of_range(bad[0], size))
    return np.where(indices < 0, indices + size, indices)
