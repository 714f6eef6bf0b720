"""Memory for weights and arenas."""

import mmap
from contextlib import suppress

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import BatonError

_HUGE_PAGE = 2 << 20


def allocate(size: int) -> Array:
    """Zeroed, page-aligned bytes. Large blocks ask for huge pages, since kernels stream through them."""
    slack = _HUGE_PAGE if size >= _HUGE_PAGE else 0
    try:
        pages = mmap.mmap(-1, max(size, 1) + slack, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError, MemoryError) as error:
        raise BatonError(f"not enough memory to allocate {size:,} bytes") from error
    block = np.frombuffer(pages, np.uint8)
    if not slack:
        return block[:size]
    with suppress(OSError, AttributeError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    start = -block.ctypes.data % _HUGE_PAGE
    return block[start : start + size]
