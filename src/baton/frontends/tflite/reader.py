"""A .tflite file as plain records. All of it is read at once, so that damage is found before anything is built."""

import inspect
import math
import re
import struct
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
import tflite

from baton.base import dtypes, files
from baton.base.dtypes import Array
from baton.base.errors import FormatError, InputError, UnsupportedError, warn


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _TYPES, _TABLES = map(_names, (tflite.BuiltinOperator, tflite.TensorType, tflite.BuiltinOptions))
_SCHEMA_VERSION = 3
_DEFAULT_SIGNATURE = "serving_default"
_MOST_FIELDS = 16  # Twice what any operator's options have.
_QUANT_SPEC, _EXTERNAL_BUFFER = 5, 10  # The numbers of fields that the tflite package does not know yet.


@dataclass(frozen=True, eq=False)
class Quantization:
    """An integer stands for `scale * (integer - zero_point)`. There is one of each, or one for each place on `axis`."""

    scales: Array
    zero_points: Array
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    open_axes: frozenset[int]  # Those that may have another size than `shape` says.
    quantization: Quantization | None
    data: Array | None
    is_variable: bool


class Options(dict[str, Any]):
    """An operator's options by their names in the schema. One that a file leaves out is 0, as it is for TFLite."""

    def __missing__(self, name: str) -> int:
        return 0


@dataclass(frozen=True)
class Operation:
    operator: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    intermediates: Sequence[Tensor]
    options: Options
    unknown_options: Sequence[int]  # The numbers of those that are set, and newer than the schema that is installed.
    custom_options: bytes
    label: str


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    operations: Sequence[Operation]


@dataclass(frozen=True)
class Model:
    graphs: Sequence[Graph]  # Signatures, loops and conditions name them by number.
    signatures: Mapping[str, int]

    def entry(self, signature: str | None, source: str) -> int:
        """The number of the graph to run. Where there is no default signature it is the first, as for LiteRT."""
        known = ", ".join(map(repr, self.signatures)) or "none"
        if signature is not None and signature not in self.signatures:
            raise InputError(f"{source} has no signature {signature!r}; it has {known}")
        if signature is None and len(self.signatures) > 1 and _DEFAULT_SIGNATURE not in self.signatures:
            warn(f"{source} has the signatures {known}; none is named, so its first graph runs")
        return self.signatures.get(_DEFAULT_SIGNATURE if signature is None else signature, 0)


def read(path: files.PathLike) -> Model:
    with files.reading(path) as file:
        content = file.read()
    files.reject_impostor(path, content[:100])
    return parse(content, str(path))


def parse(content: bytes, source: str) -> Model:
    if content[4:8] != b"TFL3":
        raise FormatError(f"{source} is not a TFLite model: it lacks the mark TFL3 at its fifth byte")
    try:
        model = tflite.Model.GetRootAs(content)
        if model.Version() != _SCHEMA_VERSION:
            raise UnsupportedError(f"{source} has version {model.Version()} of the schema, and 3 is the one supported")
        operators = [_operator_name(code) for code in _tables(model, "OperatorCodes")]
        buffers = [_buffer(buffer, content) for buffer in _tables(model, "Buffers")]
        graphs = [_graph(graph, operators, buffers, source) for graph in _tables(model, "Subgraphs")]
        signatures = {_text(entry.SignatureKey()): entry.SubgraphIndex() for entry in _tables(model, "SignatureDefs")}
    except FormatError as error:
        raise FormatError(f"{source} is damaged: {error}") from None
    except (struct.error, LookupError, OverflowError, TypeError, ValueError) as error:
        raise FormatError(f"{source} is truncated or damaged: it refers to a part that it does not hold") from error
    if max(signatures.values(), default=0) >= len(graphs):
        raise FormatError(f"{source} is damaged: a graph that it is to run is missing")
    return Model(graphs, signatures)


def _text(field: bytes | None) -> str:
    return (field or b"").decode(errors="replace")


def _tables(parent: Any, field: str) -> list[Any]:
    return list(map(getattr(parent, field), range(getattr(parent, f"{field}Length")())))


def _vector(parent: Any, field: str) -> Array:
    values = getattr(parent, f"{field}AsNumpy")()
    return values if isinstance(values, np.ndarray) else np.zeros(0, np.uint8)


def _operator_name(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return f"{_text(code.CustomCode())} (custom)"
    return _OPERATORS.get(number, f"the built-in operator number {number}")


def _buffer(buffer: Any, content: bytes) -> Array:
    if buffer.Offset() > 1:  # A model beyond 2 GB keeps its weights after the flatbuffer.
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return _vector(buffer, "Data")


def _graph(graph: Any, operators: list[str], buffers: list[Array], source: str) -> Graph:
    tensors = {n: _tensor(tensor, n, buffers, source) for n, tensor in enumerate(_tables(graph, "Tensors"))}

    def listed(parent: Any, field: str) -> list[Tensor]:
        return [tensors[number] for number in _vector(parent, field).tolist()]

    # The converter joins the names of all that it fused, which runs to hundreds of characters.
    firsts = Counter(tensor.name.partition(";")[0] for tensor in tensors.values() if tensor.data is None)

    def label(number: int, results: list[Tensor]) -> str:
        name = results[0].name if results else f"operator_{number}"
        return first if firsts[first := name.partition(";")[0]] == 1 else name

    operations = [
        Operation(
            operators[entry.OpcodeIndex()],
            [None if number == -1 else tensors[number] for number in _vector(entry, "Inputs").tolist()],
            listed(entry, "Outputs"),
            listed(entry, "Intermediates"),
            *_options(entry),
            _vector(entry, "CustomOptions").tobytes(),
            label(place, listed(entry, "Outputs")),
        )
        for place, entry in enumerate(_tables(graph, "Operators"))
    ]
    return Graph(listed(graph, "Inputs"), listed(graph, "Outputs"), operations)


def _element_type(code: int) -> str:
    return _TYPES.get(code, f"type number {code}").lower()


def _tensor(tensor: Any, number: int, buffers: list[Array], source: str) -> Tensor:
    name = _text(tensor.Name()) or f"tensor_{number}"
    shape, dtype, stored = (
        tuple(_vector(tensor, "Shape").tolist()),
        _element_type(tensor.Type()),
        buffers[tensor.Buffer()],
    )
    if min(shape, default=0) < 0:
        raise FormatError(f"tensor {name!r} has the shape {list(shape)}")
    data = None
    if dtype == "int4" and stored.size:  # Two to a byte, the low half first.
        pairs = stored.view(np.int8)
        stored, dtype = (np.stack([pairs << 4, pairs], -1) >> 4).ravel()[: math.prod(shape)], "int8"
    if dtype in dtypes.ALL and (stored.size or 0 in shape):
        if sparsity := tensor.Sparsity():
            stored = _dense(stored.view(dtypes.to_numpy(dtype)), shape, sparsity)
        if stored.nbytes != (needed := math.prod(shape) * dtypes.itemsize(dtype)):
            raise FormatError(f"tensor {name!r} has {stored.nbytes:,} bytes of data, and its shape needs {needed:,}")
        data = stored.view(dtypes.to_numpy(dtype)).reshape(shape).copy()  # The copy is aligned.
    open_axes = frozenset(np.flatnonzero(_vector(tensor, "ShapeSignature") < 0).tolist())
    parameters = tensor.Quantization()
    if parameters and parameters.DetailsType():
        raise UnsupportedError(
            f"{source} quantizes tensor {name!r} by blocks or in a custom way, which is not supported"
        )
    if _offset(tensor._tab, _EXTERNAL_BUFFER):
        raise UnsupportedError(f"{source} keeps tensor {name!r} in another file, which is not supported")
    quantization = _quantization(parameters, name, shape) if parameters and dtype in dtypes.INTEGERS else None
    return Tensor(name, shape, dtype, open_axes, quantization, data, bool(tensor.IsVariable()))


def _quantization(parameters: Any, name: str, shape: tuple[int, ...]) -> Quantization | None:
    scales, zero_points = _vector(parameters, "Scale").copy(), _vector(parameters, "ZeroPoint").astype(np.int32)
    if not np.count_nonzero(scales.view(np.uint8)):
        return None
    axis = parameters.QuantizedDimension() if len(shape) > 1 else 0  # Old converters give a bias its weight's axis.
    if not np.isfinite(scales).all() or scales.min() < 0:
        raise FormatError(f"tensor {name!r} has a scale that is negative or not finite")
    if zero_points.size not in (1, scales.size) or (scales.size > 1 and shape[axis:][:1] != scales.shape):
        raise FormatError(f"tensor {name!r} has {scales.size} scales and {zero_points.size} zero points")
    return Quantization(scales, np.broadcast_to(zero_points, scales.shape), axis)


def _dense(values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """A sparse tensor is a tree with a level for each axis and each axis of its blocks, either whole or compressed."""
    order, blocked = _vector(sparsity, "TraversalOrder").tolist(), _vector(sparsity, "BlockMap").tolist()
    levels = dict(zip(order, _tables(sparsity, "DimMetadata"), strict=True))
    places: dict[int, Array] = {}
    count = 1
    for axis, level in levels.items():
        if level.Format() == tflite.DimensionType.DENSE:
            if level.DenseSize() * count > math.prod(shape):
                raise FormatError("a sparse tensor has more elements than its shape")
            children, own = np.full(count, level.DenseSize()), np.tile(np.arange(level.DenseSize()), count)
        else:
            children, own = np.diff(_index_vector(level, "ArraySegments")), _index_vector(level, "ArrayIndices")
        if children.sum() != own.size:
            raise FormatError("the segments of a sparse tensor do not add up")
        places, count = {other: np.repeat(place, children) for other, place in places.items()} | {axis: own}, own.size
    for inner, axis in enumerate(blocked, len(shape)):
        places[axis] = places[axis] * levels[inner].DenseSize() + places[inner]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(places[axis] for axis in range(len(shape)))] = values
    return dense


def _index_vector(level: Any, field: str) -> Array:
    kinds = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}
    return _vector(_as(kinds[getattr(level, f"{field}Type")()], getattr(level, field)()), "Values").astype(np.int64)


def _as(kind: type, member: Any) -> Any:
    """The member of a union, as the table that it is."""
    if member is None:
        raise FormatError("a table is missing")
    table = kind()
    table.Init(member.Bytes, member.Pos)
    return table


def _options(entry: Any) -> tuple[Options, list[int]]:
    kind = getattr(tflite, _TABLES.get(entry.BuiltinOptionsType(), ""), None)
    if kind is None or (member := entry.BuiltinOptions()) is None:
        return Options(), []
    table = _as(kind, member)
    options = Options({name: getattr(table, getter)() for name, getter in _getters(kind).items()})
    unknown = [number for number in range(_field_count(kind), _MOST_FIELDS) if _offset(member, number)]
    if kind is tflite.FullyConnectedOptions and _QUANT_SPEC in unknown:
        unknown.remove(_QUANT_SPEC)
        options["quant_spec_length"] = member.VectorLen(_offset(member, _QUANT_SPEC))
    return options, unknown


def _offset(table: Any, field: int) -> int:
    """Where the field of that number is, and 0 if it is left out."""
    return int(table.Offset(4 + 2 * field))


@cache
def _field_count(kind: type) -> int:
    """With the retired fields, which have no getter."""
    builder = flatbuffers.Builder(0)
    sys.modules[kind.__module__].Start(builder)
    return len(builder.current_vtable)


@cache
def _getters(kind: type) -> dict[str, str]:
    """The method that reads each field of a table, by the field's name in the schema."""
    methods = [name for name, member in vars(kind).items() if inspect.isfunction(member)]
    getters = [name for name in methods if getattr(kind, name).__code__.co_argcount == 1]
    return {re.sub("(?<=.)(?=[A-Z])", "_", name.removesuffix("AsNumpy")).lower(): name for name in getters}
