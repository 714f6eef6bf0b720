"""Sharing memory with other libraries through DLPack.

NumPy does the work but for bfloat16, which it does not know: that passes through it as uint16, and the code of the
element type is changed in the capsule.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array

_UINT, _BFLOAT = 1, 4
_HOST_DEVICES = (1, 3, 11)  # The CPU, and its memory as CUDA and ROCm pin it.
_VERSIONED = b"dltensor_versioned"
# Where the code of the element type lies in each kind of capsule. Its width in bits follows it.
_CODE_OFFSETS = {b"dltensor": 20, _VERSIONED: 52}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _recode(capsule: Any, old: int, new: int) -> bool:
    """Whether the capsule held 16-bit elements of the kind `old`."""
    if (name := _capsule_name(capsule)) not in _CODE_OFFSETS:
        return False
    element = (ctypes.c_uint8 * 2).from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])
    if matches := tuple(element) == (old, 16):
        element[0] = new
    return matches


def to_numpy(source: Any) -> Array:
    """The memory of an object that has `__dlpack__`, or of a capsule."""
    capsule = source
    if hasattr(source, "__dlpack__"):
        if hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] not in _HOST_DEVICES:
            raise BufferError("it is not in the CPU's memory")
        source = source.detach() if getattr(source, "requires_grad", False) else source
        source = source.resolve_neg() if hasattr(source, "resolve_neg") else source  # DLPack drops a pending sign.
        try:
            capsule = source.__dlpack__(max_version=(1, 0))
        except TypeError:  # It keeps to the protocol as it was before it had versions.
            capsule = source.__dlpack__()
    is_bfloat, is_versioned = _recode(capsule, _BFLOAT, _UINT), _capsule_name(capsule) == _VERSIONED
    holder: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    array = np.from_dlpack(holder) if is_versioned else _writable(np.from_dlpack(holder))
    return array.view(dtypes.to_numpy("bfloat16")) if is_bfloat else array


def _writable(array: Array) -> Array:
    """Only a versioned capsule can say that it is read-only, and NumPy takes every other to be so."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


class _BrainFloats(np.ndarray[Any, Any]):
    """An array of bfloat16 that `from_dlpack` takes."""

    def __dlpack__(self, /, **options: Any) -> Any:
        plain = np.asarray(self)
        if self.dtype.name != "bfloat16":  # What NumPy computes from such an array has this class too.
            return plain.__dlpack__(**options)
        capsule = plain.view(np.uint16).__dlpack__(**options)
        _recode(capsule, _UINT, _BFLOAT)
        return capsule

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def shareable(array: Array) -> Array:
    """The same memory, in an array whose `__dlpack__` works."""
    return array.view(_BrainFloats) if array.dtype.kind == "V" else array
