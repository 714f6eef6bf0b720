"""The tensors that an ONNX model keeps in side files."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnx import TensorProto, helper

from baton.base import files, side_files
from baton.base.errors import FormatError


def contents(tensors: Iterable[TensorProto], model: Path) -> Iterator[tuple[TensorProto, bytes]]:
    """Each of the external `tensors`, made an ordinary one that lacks only its data, and that data.

    The model names the files, so it must not reach any other's.
    """
    folders = side_files.own_folders(model)
    for tensor in tensors:
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location = location_of(tensor)
        stored = f"tensor {tensor.name!r} is stored in {location!r}"
        if side_files.is_outside(location):
            raise FormatError(f"{stored}, which is outside the model's folder")
        path = model.parent / location
        if not any(map((real := files.resolved(path)).is_relative_to, folders)):
            raise FormatError(
                f"{stored}, which leads by a link to {real}, outside the model's folder; "
                "if that file is the model's, put it or a hard link to it there"
            )
        data = _read(tensor, path, fields)
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
        yield tensor, data


def location_of(tensor: TensorProto) -> str:
    return str({entry.key: entry.value for entry in tensor.external_data}.get("location", "")).replace("\\", "/")


def _read(tensor: TensorProto, path: Path, fields: dict[str, str]) -> bytes:
    try:
        offset = int(fields.get("offset", 0))
        length = int(fields.get("length", 0)) or _byte_size(tensor)  # As in onnxruntime, 0 means that it is not stated.
    except (ValueError, KeyError):
        raise FormatError(f"the model is damaged: tensor {tensor.name!r} has no valid place in {path}") from None
    with files.reading(path) as file:
        size = os.fstat(file.fileno()).st_size
        if min(offset, length) < 0 or offset + length > size:
            raise FormatError(f"{path} is truncated: tensor {tensor.name!r} lies beyond its {size:,} bytes")
        file.seek(offset)
        return file.read(length)


def _byte_size(tensor: TensorProto) -> int:
    """Elements of less than a byte, such as INT4 and FLOAT4E2M1, are packed."""
    narrow = re.fullmatch(r"(?:U?INT|FLOAT)(\d)(E.*)?", TensorProto.DataType.Name(tensor.data_type))
    bits = int(narrow[1]) if narrow else 8 * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return (math.prod(tensor.dims) * bits + 7) // 8
