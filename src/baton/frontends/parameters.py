"""Named weights: TVM's parameter file, safetensors and .npz."""

import os
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike

from baton.base import dtypes, files
from baton.base.dtypes import Array
from baton.base.errors import FormatError, InputError, UnsupportedError
from baton.ir import Constant
from baton.runtime import dltensor, npz

Params = Mapping[str, ArrayLike] | files.PathLike

_MAGIC = struct.pack("<Q", 0xF7E58D4F05049CB7)
_SAFETENSORS_TYPES = {
    name.replace("bfloat", "bf").replace("float", "f").replace("uint", "u").replace("int", "i").upper(): name
    for name in dtypes.ALL
}


def is_parameter_file(path: files.PathLike) -> bool:
    with files.reading(path) as file:
        head = file.read(10)
    return head.startswith(_MAGIC) or head[4:] == b'\0\0\0\0{"'  # Safetensors starts with the length of its JSON.


def arrays(params: Params) -> dict[str, Array]:
    """Parameters that are given either as a mapping or as a file."""
    if isinstance(params, str | os.PathLike):
        return read(params)
    if not isinstance(params, Mapping):
        raise InputError(f"parameters are a dict from name to array, or a file's path, not {type(params).__name__}")
    return {name: _array(name, value) for name, value in params.items()}


def _array(name: Any, value: Any) -> Array:
    if not isinstance(name, str):
        raise InputError(f"a parameter's name is a string, not {name!r}")
    try:
        array = np.asarray(value.value if isinstance(value, Constant) else value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"parameter {name!r} is not an array of numbers: {error}") from error
    if array.dtype.name not in dtypes.ALL:
        raise InputError(f"parameter {name!r} holds {array.dtype.name} values; the types are {', '.join(dtypes.ALL)}")
    return array


def encode(params: Mapping[str, ArrayLike]) -> bytearray:
    """A parameter file, with the tensors in the order that they are given."""
    tensors = arrays(params)
    content = bytearray(_MAGIC + struct.pack("<QQ", 0, len(tensors)))
    for name in (name.encode(errors="surrogateescape") for name in tensors):
        content += struct.pack("<Q", len(name)) + name
    content += struct.pack("<Q", len(tensors))
    for array in tensors.values():
        content += dltensor.encode(array)
    return content


def decode(content: bytes | bytearray | memoryview, source: str = "the parameter data") -> dict[str, Array]:
    """A parameter file or a safetensors file, whichever `content` is."""
    if not isinstance(content, bytes | bytearray | memoryview):
        raise FormatError(f"{source} must be bytes, not {type(content).__name__}")
    head = bytes(content[:256])
    files.reject_impostor(source, head)
    if not head.startswith(_MAGIC):
        if head[8:9] != b"{":
            raise FormatError(f"{source} is neither a TVM parameter file nor safetensors")
        return _decode_safetensors(bytes(content), source)
    try:
        return _decode_tensors(dltensor.Cursor(content))
    except FormatError as error:
        raise FormatError(f"{source} is truncated or damaged: {error}") from None
    except UnsupportedError as error:
        raise UnsupportedError(f"{source} cannot be read: {error}") from None


def _decode_tensors(cursor: dltensor.Cursor) -> dict[str, Array]:
    *_, count = cursor.unpack("<3Q")
    names = [bytes(cursor.take(*cursor.unpack("<Q"))).decode(errors="surrogateescape") for _ in range(count)]
    if cursor.unpack("<Q") != (count,):
        raise FormatError(f"it has {count} names, and another number of tensors")
    tensors = {name: dltensor.decode(cursor) for name in names}
    if len(tensors) < count:
        raise FormatError("two of its tensors have the same name")
    if cursor.remaining:
        raise FormatError(f"{cursor.remaining:,} bytes follow its last tensor")
    return tensors


def _decode_safetensors(content: bytes, source: str) -> dict[str, Array]:
    tensors = {}
    try:
        entries = dict(safetensors.deserialize(content))  # type: ignore[no-untyped-call, unused-ignore]
        for name, entry in sorted(entries.items()):
            if entry["dtype"] not in _SAFETENSORS_TYPES:
                raise UnsupportedError(f"{name!r} in {source} has the element type {entry['dtype']}, which Baton lacks")
            dtype = dtypes.to_numpy(_SAFETENSORS_TYPES[entry["dtype"]])
            tensors[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    except (safetensors.SafetensorError, ValueError) as error:
        raise FormatError(f"{source} is a truncated or damaged safetensors file: {error}") from None
    return tensors


def read(path: files.PathLike) -> dict[str, Array]:
    """The format is told by the content."""
    with files.reading(path) as file:
        content = file.read()
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06", b"\x93NUMPY")):
        if not (found := npz.read(path)) and content.startswith(b"PK\x03\x04"):
            raise FormatError(f"{path} is a zip archive with no arrays (a PyTorch checkpoint?); save it as safetensors")
        return arrays(found)
    return decode(content, os.fspath(path))


def write(path: files.PathLike, params: Mapping[str, ArrayLike]) -> None:
    """As safetensors if the file's name says so, and otherwise as a parameter file."""
    content: bytes | bytearray
    if os.fspath(path).lower().endswith(".safetensors"):
        dense = {name: a.astype(dtypes.to_numpy(a.dtype.name), order="C") for name, a in arrays(params).items()}
        content = safetensors.numpy.save(dense)
    else:
        content = encode(params)
    with files.writing(path) as file:
        file.write(content)
