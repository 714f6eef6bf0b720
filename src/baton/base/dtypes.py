"""Element types. Baton names them with strings, as Relay does."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from baton.base.errors import ArgumentError, UnsupportedError

Array = NDArray[Any]

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
BYTES = ("int8", "uint8")
ALL = (*FLOATS, *INTEGERS, "bool")
_SHORT_NAMES = {"float": "float32", "int": "int32", "uint": "uint32", "uint1": "bool"}  # Relay's, not NumPy's.


@cache
def to_numpy(dtype: str) -> np.dtype[Any]:
    if dtype == "bfloat16":
        import ml_dtypes

        brain_float: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return brain_float
    if dtype not in ALL:
        raise UnsupportedError(f"element type {dtype} is not supported; the types are {', '.join(ALL)}")
    return np.dtype(dtype)


def name_of(dtype: DTypeLike) -> str:
    if isinstance(name := getattr(dtype, "dtype", None), str):  # A scalar's type stands for its element type.
        dtype = name
    if isinstance(dtype, str):
        dtype = _SHORT_NAMES.get(dtype, dtype)
    try:
        return dtype if isinstance(dtype, str) and dtype in ALL else np.dtype(dtype).name
    except TypeError:
        raise ArgumentError(f"{dtype!r} is not an element type; the types are {', '.join(ALL)}") from None


def itemsize(dtype: str) -> int:
    return to_numpy(dtype).itemsize


def accumulator(dtype: str) -> str:
    """The type in which sums of `dtype` are kept: half precision is for storage only."""
    return "float32" if dtype in HALVES else dtype


def memory_dtype(dtype: str) -> str:
    """The type that generated code loads and stores for `dtype`."""
    return "uint16" if dtype in HALVES else "uint8" if dtype == "bool" else dtype


def lowest(dtype: str) -> int | float:
    """The identity of `max`."""
    return -np.inf if dtype in FLOATS else 0 if dtype == "bool" else int(np.iinfo(dtype).min)


def lowest_finite(dtype: str) -> int | float:
    if dtype not in FLOATS:
        return lowest(dtype)
    zero = np.zeros((), to_numpy(dtype))
    return float(np.nextafter(np.full_like(zero, -np.inf), zero))


def highest(dtype: str) -> int | float:
    """The identity of `min`."""
    return np.inf if dtype in FLOATS else 1 if dtype == "bool" else int(np.iinfo(dtype).max)


def widen(array: Array) -> Array:
    """Floats as float64, so that a NumPy reference is the better answer."""
    return array.astype(np.float64) if array.dtype.name in FLOATS else array
