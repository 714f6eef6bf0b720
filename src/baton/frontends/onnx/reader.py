"""Reading ONNX files and the tensors in them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from baton.base import dtypes, files
from baton.base.dtypes import Array
from baton.base.errors import BatonError, FormatError, UnsupportedError
from baton.frontends.onnx import external_data

Stored = onnx.TensorProto | onnx.SparseTensorProto


def read(path: files.PathLike) -> onnx.ModelProto:
    """The model, with the tensors that it keeps in side files."""
    return restored(*read_apart(path))


def read_alone(path: files.PathLike) -> onnx.ModelProto:
    """The model without its side files."""
    with files.reading(path) as file:
        return parse(file.read(), path)


def parse(content: bytes, path: files.PathLike) -> onnx.ModelProto:
    """`path` is what errors call it."""
    files.reject_impostor(path, content[:256])
    if content.startswith(b"PK\x03\x04"):
        raise FormatError(f"{path} is a zip archive (a PyTorch checkpoint or an .npz file, perhaps), not an ONNX model")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeError) as error:
        raise FormatError(f"{path} cannot be read as ONNX: it is truncated, damaged or of another format") from error
    return model


def side_files(model: onnx.ModelProto) -> list[str]:
    return sorted({external_data.location_of(t) for t in _tensors(model) if t.data_location == t.EXTERNAL})


def read_apart(path: files.PathLike) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model, and apart from it the main graph's weights from side files. Inside, they would be in memory twice."""
    model = read_alone(path)
    apart, names = {}, Counter(tensor.name for tensor in model.graph.initializer)
    for tensor, data in external_data.contents((t for t in model.graph.initializer if names[t.name] == 1), Path(path)):
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            apart[tensor.name] = np.frombuffer(data, dtypes.to_numpy(element_type(tensor.data_type))).reshape(
                tensor.dims
            )
        except (BatonError, ValueError):  # It is packed, or is for `to_array` to refuse if anything reads it.
            tensor.raw_data = data
    for tensor, data in external_data.contents(_tensors(model), Path(path)):
        tensor.raw_data = data
    return model, apart


def restored(model: onnx.ModelProto, apart: dict[str, Array]) -> onnx.ModelProto:
    """`model`, to which the weights have moved."""
    for tensor in model.graph.initializer:
        if tensor.name in apart:
            tensor.raw_data = apart.pop(tensor.name).tobytes()
    return model


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs, sparse = [model.graph], list[onnx.SparseTensorProto]()
    attributes = [a for function in model.functions for node in function.node for a in node.attribute]
    attributes += (a for function in model.functions for a in function.attribute_proto)
    while graphs or attributes:
        for graph in graphs:
            yield from graph.initializer
            sparse += graph.sparse_initializer
            attributes += (a for node in graph.node for a in node.attribute)
        yield from (a.t for a in attributes if a.HasField("t"))
        sparse += (a.sparse_tensor for a in attributes if a.HasField("sparse_tensor"))
        graphs, attributes = [a.g for a in attributes if a.HasField("g")], []
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def element_type(code: int) -> str:
    if code not in onnx.TensorProto.DataType.values() or not code:
        raise FormatError(f"the model is damaged: {code} is not an ONNX element type")
    if (name := onnx.helper.tensor_dtype_to_np_dtype(code).name) not in dtypes.ALL:
        raise UnsupportedError(f"tensors of type {onnx.TensorProto.DataType.Name(code).lower()} are not supported")
    return name


def _densify(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        positions = np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim == 2 else indices
        if positions.shape != values.shape or (positions < 0).any():
            raise ValueError("each value needs one position")
        dense.reshape(-1)[positions] = values
    except (ValueError, TypeError, IndexError, MemoryError) as error:
        raise FormatError(f"the model is damaged: sparse tensor {sparse.values.name!r} is not valid: {error}") from None
    return dense


def wider_type(tensor: Stored) -> str | None:
    """A type that holds every value of a tensor of 2-bit or 4-bit integers, or of floats of at most 8 bits."""
    code = 0 if isinstance(tensor, onnx.SparseTensorProto) else tensor.data_type
    name = onnx.TensorProto.DataType.Name(code) if code in onnx.TensorProto.DataType.values() else ""
    return "int8" if re.fullmatch("U?INT[24]", name) else "float32" if re.match(r"FLOAT\dE", name) else None


def to_strings(tensor: onnx.TensorProto) -> Array:
    try:
        return np.array([word.decode() for word in tensor.string_data], object).reshape(tuple(tensor.dims))
    except ValueError as error:
        raise FormatError(f"the model is damaged: the strings of tensor {tensor.name!r}: {error}") from error


def to_array(tensor: Stored, wider: str | None = None) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _densify(tensor)
    if not wider:
        element_type(tensor.data_type)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise FormatError(
            f"tensor {tensor.name!r} is in a side file that was not loaded; pass the model's path instead"
        )
    try:
        if any(size < 0 for size in tensor.dims):
            raise ValueError("a size is negative")
        array = numpy_helper.to_array(tensor)
        return array.astype(wider) if wider else array
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(
            f"the model is damaged: the data of tensor {tensor.name!r} does not match its shape {list(tensor.dims)}"
        ) from error
