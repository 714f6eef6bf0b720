"""Reading and changing what an ONNX model declares of its inputs and outputs."""

from collections.abc import Mapping
from contextlib import suppress

import onnx
from onnx import TensorProto, helper

from baton.frontends.onnx.presuming import FIRST_WITH_DEFAULTS
from baton.frontends.onnx.reader import side_files
from baton.runtime.interface import Declared, DeclaredShape, Interface


def interface_of(model: onnx.ModelProto) -> Interface:
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer} | {s.values.name for s in graph.sparse_initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    defaults = [value for value in graph.input if value.name in weights and model.ir_version >= FIRST_WITH_DEFAULTS]
    metadata = {
        "producer_name": _text(model.producer_name),
        "graph_name": _text(graph.name),
        "domain": _text(model.domain),
        "description": _text(model.doc_string),
        "graph_description": _text(graph.doc_string),
        "version": model.model_version if model.HasField("model_version") else 2**63 - 1,
        "custom_metadata_map": properties(model),
    }
    given, returned, defaulted = (list(map(_declared, values)) for values in (inputs, graph.output, defaults))
    return Interface(given, returned, defaulted, metadata, side_files(model), _outline(inputs).hex())


def properties(model: onnx.ModelProto) -> dict[str, str]:
    return {_text(entry.key): _text(entry.value) for entry in model.metadata_props}


def redeclare(model: onnx.ModelProto, shapes: Mapping[str, DeclaredShape]) -> None:
    for value in model.graph.input:
        if value.name in shapes:
            value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shapes[value.name]))


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _declared(value: onnx.ValueInfoProto) -> Declared:
    type_, dtype = value.type, None
    with suppress(KeyError):
        dtype = helper.tensor_dtype_to_np_dtype(type_.tensor_type.elem_type).name
    tensor = type_.optional_type.elem_type.tensor_type if type_.HasField("optional_type") else type_.tensor_type
    shape: DeclaredShape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _text(dim.dim_param) or None
        for dim in tensor.shape.dim
    ]
    return Declared(_text(value.name), _type_name(type_), dtype, shape if tensor.HasField("shape") else None)


def _type_name(type_: onnx.TypeProto) -> str:
    match type_.WhichOneof("value"):
        case "tensor_type" if type_.tensor_type.elem_type:
            return f"tensor({_element_name(type_.tensor_type.elem_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({_element_name(type_.sparse_tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(type_.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(type_.optional_type.elem_type)})"
        case "map_type":
            return f"map({_element_name(type_.map_type.key_type)},{_type_name(type_.map_type.value_type)})"
    return ""


def _element_name(code: int) -> str:
    return str(TensorProto.DataType.Name(code)).lower() if code in TensorProto.DataType.values() else "undefined"


def _outline(inputs: list[onnx.ValueInfoProto]) -> bytes:
    """Its inputs are named after their places. One more is passed on, since a graph needs an output."""
    passed = [helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in ("in", "out")]
    graph = helper.make_graph([helper.make_node("Identity", ["in"], ["out"])], "outline", passed[:1], passed[1:])
    for number, value in enumerate(inputs):
        if value.type.tensor_type.HasField("shape"):
            tensor = graph.input.add(name=str(number)).type.tensor_type
            tensor.elem_type = TensorProto.FLOAT
            tensor.shape.CopyFrom(value.type.tensor_type.shape)
    content: bytes = helper.make_model(
        graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)]
    ).SerializeToString()
    return content
