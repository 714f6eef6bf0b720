"""Tensors and devices as Relay programs hold them. An `NDArray` wraps a NumPy array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import ArgumentError, InputError, UnsupportedError
from baton.runtime import dlpack
from baton.runtime.inputs import without_overflow

CPU = 1  # DLPack's code.


@dataclass(frozen=True)
class Device:
    device_type: int = CPU
    device_id: int = 0

    @property
    def exist(self) -> bool:
        return self.device_type == CPU

    def sync(self, stream: object = None) -> None:
        """A CPU's work is done when the call returns, so there is nothing to wait for."""

    def __repr__(self) -> str:
        return f"{'cpu' if self.exist else f'device{self.device_type}'}({self.device_id})"


def cpu(dev_id: int = 0) -> Device:
    return Device(CPU, dev_id)


def require_cpu(device: Device | None) -> None:
    if not isinstance(device, Device | None):
        raise ArgumentError(f"expected a device, such as cpu(), not {device!r}")
    if device is not None and not device.exist:
        raise UnsupportedError(f"Baton runs on the CPU, and {device} is not one")


class NDArray:
    """Equal only to itself. `numpy.asarray` gives its memory, and `numpy()` a copy."""

    __slots__ = ("__weakref__", "_array")

    def __init__(self, memory: Array) -> None:
        self._array = memory

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> str:
        return self._array.dtype.name

    @property
    def device(self) -> Device:
        return cpu()

    ctx = context = device  # Older spellings.

    def numpy(self) -> Array:
        return self._array.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: ArrayLike) -> NDArray:
        source = np.asarray(source_array)
        if source.shape != self.shape:
            raise InputError(f"an array of shape {list(source.shape)} cannot fill one of shape {list(self.shape)}")
        if not self._array.flags.writeable:
            raise InputError("this array belongs to a constant, and cannot be changed")
        np.copyto(
            self._array,
            source if source.dtype == self._array.dtype else without_overflow(source, self.dtype, "the array"),
        )
        return self

    def copyto(self, target: NDArray | Device, mem_scope: str | None = None) -> NDArray:
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def same_as(self, other: object) -> bool:
        return self is other

    def __setitem__(self, index: Any, value: ArrayLike) -> None:
        self._array[index] = np.asarray(value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.shareable(self._array).__dlpack__(**options)

    to_dlpack = __dlpack__

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0

    def __str__(self) -> str:
        return str(self._array)

    def __repr__(self) -> str:
        return f"<NDArray {self.dtype}{list(self.shape)}>\n{self._array}"


def array(arr: ArrayLike, device: Device | None = None, mem_scope: str | None = None) -> NDArray:
    """A copy of `arr`."""
    require_cpu(device)
    source = np.asarray(arr)
    return NDArray(source.astype(dtypes.to_numpy(source.dtype.name), order="C"))


def empty(
    shape: int | Sequence[int], dtype: DTypeLike = "float32", device: Device | None = None, mem_scope: str | None = None
) -> NDArray:
    require_cpu(device)
    element = dtypes.to_numpy(dtypes.name_of(dtype))
    try:
        return NDArray(np.zeros(shape, element))
    except (TypeError, ValueError) as error:
        raise InputError(f"no array has the shape {shape}: {error}") from error


def from_dlpack(dltensor: Any) -> NDArray:
    """Shares the memory of another library's tensor, or of the capsule that its `to_dlpack` gave."""
    return NDArray(dlpack.to_numpy(dltensor))
