"""Finding a narrower type that holds every value of a float32 array exactly."""

import sys
from collections.abc import Iterable

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array

_SAMPLE = 1 << 16  # Elements that are tried at once. Most arrays fail on the first, and none needs a second copy.


def narrowed(values: Array, choices: Iterable[str]) -> Array:
    """`values` in the first of the types that keeps their bits, or else as they are."""
    if values.dtype == np.float32:
        with np.errstate(all="ignore"):
            for dtype in choices:
                if _is_exact(values, dtype):
                    return _converted(values, dtype)
    return values


def _converted(values: Array, dtype: str) -> Array:
    if dtype != "bfloat16":
        return values.astype(dtypes.to_numpy(dtype))
    # It is the upper half of a float32, so a view will do.
    return values[..., None].view(dtypes.to_numpy(dtype))[..., 1 if sys.byteorder == "little" else 0]


def _is_exact(values: Array, dtype: str) -> bool:
    for piece in np.nditer(values, ["external_loop", "buffered", "zerosize_ok"], buffersize=_SAMPLE):
        bits = np.asarray(piece).view(np.uint32)
        if dtype == "bfloat16":
            if np.bitwise_or.reduce(bits) & 0xFFFF:
                return False
        elif not np.array_equal(_converted(np.asarray(piece), dtype).astype(np.float32).view(np.uint32), bits):
            return False
    return True
