"""Operators that are made of other nodes: a model's own functions, and those that ONNX defines by a function body."""

from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import helper

from baton.base import dtypes
from baton.base.errors import FormatError
from baton.frontends.onnx.plans import Plan, plan_nodes
from baton.frontends.onnx.registry import DEFAULT_DOMAINS
from baton.frontends.onnx.values import Listed, Packed, Value
from baton.ir import Expr

Key = tuple[str, str, str]


def key_of(item: onnx.NodeProto | onnx.FunctionProto) -> Key:
    name = item.op_type if isinstance(item, onnx.NodeProto) else item.name
    return "" if item.domain in DEFAULT_DOMAINS else item.domain, name, item.overload


def opsets_of(function: onnx.FunctionProto, outer: Mapping[str, int]) -> dict[str, int]:
    opsets = dict(outer)
    for entry in function.opset_import:
        opsets.update(
            dict.fromkeys(DEFAULT_DOMAINS if entry.domain in DEFAULT_DOMAINS else [entry.domain], entry.version)
        )
    return opsets


def defining_schema(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    """The schema of the node's operator, if it has a function body."""
    domain, name, _ = key_of(node)
    if not isinstance(name, str) or not isinstance(domain, str) or not 0 < opset < 2**31:
        return None
    schema = onnx.defs.get_schema(name, opset, domain) if onnx.defs.has(name, opset, domain) else None
    return schema if schema and (schema.has_function or schema.has_context_dependent_function) else None  # type: ignore[attr-defined]


def standard_body(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, opset: int, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """It may depend on the attributes of `node`, and on the types of its inputs."""
    fixed, varying = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    version = max((each for each in (*fixed, *varying) if each <= opset), default=min(*fixed, *varying, 2**31))
    if version in fixed:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [_type_of(value).SerializeToString() for value in inputs]
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)  # type: ignore[attr-defined]
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise FormatError("ONNX does not define it for these attributes and inputs")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _type_of(value: Value | None) -> onnx.TypeProto:
    def tensor(dtype: str, shape: Sequence[int | str] | None) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(dtype)), shape)

    if isinstance(value, Expr):
        return tensor(
            value.tensor_type.dtype, [int(n) if isinstance(n, int) else str(n) for n in value.tensor_type.shape]
        )
    if isinstance(value, Listed | Packed):
        return helper.make_sequence_type_proto(tensor(value.dtype, None))
    return onnx.TypeProto()


def plan_call(function: onnx.FunctionProto, node: onnx.NodeProto, source: str) -> Plan:
    """The body of `function` with the attributes of `node`, for the inputs and outputs that it does not omit."""
    if len(node.input) > len(function.input) or any(node.output[len(function.output) :]):
        raise FormatError(f"its function has only {len(function.input)} inputs and {len(function.output)} outputs")
    body = onnx.FunctionProto()
    body.CopyFrom(function)
    inputs = [formal for formal, actual in zip(function.input, node.input, strict=False) if actual]
    outputs = [formal for formal, actual in zip(function.output, node.output, strict=False) if actual]
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
    _bind(body.node, attributes, set(function.input) - set(inputs))
    return plan_nodes(body.node, [onnx.ValueInfoProto(name=name) for name in inputs], outputs, {}, source)


def _bind(nodes: Iterable[onnx.NodeProto], attributes: Mapping[str, onnx.AttributeProto], omitted: set[str]) -> None:
    for node in nodes:
        if not omitted.isdisjoint(node.input):
            node.input[:] = ["" if name in omitted else name for name in node.input]
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if (reference := attribute.ref_attr_name) in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[reference])
                attribute.name = name
            elif reference:
                del node.attribute[position]
            elif attribute.HasField("g"):
                _bind(attribute.g.node, attributes, omitted - {value.name for value in attribute.g.input})
