"""Memory for weights, arenas and outputs."""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from baton.base import system
from baton.base.dtypes import Array
from baton.base.errors import BatonError
from baton.runtime.abi import ALIGNMENT

_HUGE_PAGE = 2 << 20
_FEWEST_RECYCLED = 128 << 10  # Bytes.


def allocate(size: int) -> Array:
    """Zeroed, page-aligned bytes. Large blocks ask for huge pages, since kernels stream through them."""
    slack = _HUGE_PAGE if size >= _HUGE_PAGE else 0
    try:
        pages = system.map_pages(max(size, 1) + slack, huge=bool(slack))
    except (OSError, OverflowError, MemoryError) as error:
        raise BatonError(f"not enough memory to allocate {size:,} bytes") from error
    block = np.frombuffer(pages, np.uint8)
    if not slack:
        return block[:size]
    start = -block.ctypes.data % _HUGE_PAGE
    return block[start : start + size]


class Recycler:
    """New arrays for one output, in the memory of an earlier one that its caller has let go of.

    The system's allocator gives fresh pages to an output that grows with each call, and they cost more than a copy.
    """

    def __init__(self) -> None:
        self._spare: deque[Array] = deque(maxlen=1)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if (size := math.prod(shape) * dtype.itemsize) < _FEWEST_RECYCLED:
            return np.empty(shape, dtype)
        block = None
        with suppress(IndexError):
            block = self._spare.pop()
        if block is None or not size <= block.size <= 2 * size:
            block = np.empty(size + size // 8 + ALIGNMENT, np.uint8)
            block = block[-block.ctypes.data % ALIGNMENT :]
        owner = np.frombuffer(block.data[:size], dtype)  # Every view of the result keeps it alive.
        weakref.finalize(owner, self._spare.append, block).atexit = False
        return owner.reshape(shape)
