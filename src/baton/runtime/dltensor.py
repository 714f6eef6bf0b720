"""One tensor as bytes, in the layout that parameter files and stored programs share. Numbers are little-endian."""

import math
import struct
from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import FormatError, UnsupportedError

_MAGIC = 0xDD5E40F096B4A13F
_HEADER = "<QQiiiBBH"  # Magic, reserved, device kind and number, rank, and the element's code, bits and lanes.
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}
_ELEMENTS = {
    name: (1, 1) if name == "bool" else (_CODES[kind := name.rstrip("0123456789")], int(name[len(kind) :]))
    for name in dtypes.ALL
}
_NAMES = {element: name for name, element in _ELEMENTS.items()} | {(6, 8): "bool"}  # DLPack's later code for it.


class Cursor:
    """Reads bytes in order, and never past their end."""

    def __init__(self, content: bytes | bytearray | memoryview) -> None:
        self._rest = memoryview(content).cast("B")

    @property
    def remaining(self) -> int:
        return len(self._rest)

    def take(self, count: int) -> memoryview:
        if count > self.remaining:
            raise FormatError(f"it ends too soon: {count:,} more bytes are needed, and {self.remaining:,} are left")
        part, self._rest = self._rest[:count], self._rest[count:]
        return part

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))


def encode(array: Array) -> bytes:
    dtype = dtypes.to_numpy(array.dtype.name)
    header = struct.pack(_HEADER, _MAGIC, 0, 1, 0, array.ndim, *_ELEMENTS[dtype.name], 1)
    sizes = struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
    return header + sizes + array.astype(dtype, copy=False).tobytes()


def decode(cursor: Cursor) -> Array:
    magic, _, _, _, rank, code, bits, lanes = cursor.unpack(_HEADER)
    if magic != _MAGIC or not 0 <= rank <= 64:
        raise FormatError("a tensor's header is damaged")
    if (code, bits) not in _NAMES or lanes != 1:
        raise UnsupportedError(f"a tensor's element type (code {code}, {bits} bits, {lanes} lanes) is not supported")
    dtype = dtypes.to_numpy(_NAMES[code, bits])
    *shape, length = cursor.unpack(f"<{rank + 1}q")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != length:
        raise FormatError(f"a tensor of {dtype.name} and shape {shape} cannot take up {length:,} bytes")
    data = np.frombuffer(cursor.take(length), np.uint8)
    try:
        return (data != 0 if dtype.name == "bool" else data.copy().view(dtype)).reshape(shape)
    except ValueError:  # It is empty, and its other sizes overflow.
        raise FormatError(f"no tensor can have the shape {shape}") from None
