"""Questions about single nodes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from baton import ir
from baton.ir import Function, IRModule

Node = dict[str, Any]

# What they compute depends on the order of the elements, so no layout passes through them.
_FIXED = {"nn.batch_flatten", "reshape", "strided_slice", "transpose", "where"}


def is_boundary_node(node_entry: Node, input_names: Collection[str]) -> bool:
    name = node_entry["op"].name if node_entry["op"] else ""
    return name in _FIXED or name.startswith("vision.") or node_entry.get("name") in input_names


def has_multiple_inputs(
    node_list: Sequence[Node], node_idx: int, input_names: Collection[str], opt_out_op: Collection[str]
) -> bool:
    """Whether more than one of its operands is an input or the result of an operator, as opposed to a weight."""

    def is_data(node: Node) -> bool:
        while node["op"] and node["op"].name in opt_out_op:
            node = node_list[node["inputs"][0][0]]
        return node["op"] is not None or node.get("name") in input_names

    return sum(is_data(node_list[index]) for index, *_ in node_list[node_idx]["inputs"]) > 1


def bind_inputs(
    expr: Function,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_dtypes: str | Mapping[str, str] = "float32",
) -> Function:
    """`expr` with these shapes for the parameters that are named, and with its types."""
    if input_shapes is None:
        return expr
    dtypes = dict.fromkeys(input_shapes, input_dtypes) if isinstance(input_dtypes, str) else input_dtypes
    new = {
        param: ir.var(name, shape=input_shapes[name], dtype=dtypes[name])
        for param in expr.params
        if (name := param.name_hint) in input_shapes
    }
    bound = Function([new.get(param, param) for param in expr.params], ir.substitute(expr.body, new), attrs=expr.attrs)
    typed: Function = ir.infer_types(IRModule({"main": bound}))["main"]
    return typed
