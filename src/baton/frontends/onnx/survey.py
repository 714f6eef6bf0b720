"""A look at a whole model before any of it is converted, so that what cannot be done is refused at once."""

from collections.abc import Mapping
from typing import NamedTuple

import onnx

from baton.base.errors import FormatError, LimitError
from baton.base.limits import ONNX_NESTING, ONNX_NODES
from baton.frontends import refusal
from baton.frontends.onnx.functions import Key, defining_schema, key_of, opsets_of
from baton.frontends.onnx.plans import Plan, label, plan_nodes
from baton.frontends.onnx.registry import converter_for, full_name


class _Extent(NamedTuple):
    nodes: int
    depth: int


def survey(plan: Plan, functions: Mapping[Key, onnx.FunctionProto], opsets: Mapping[str, int], source: str) -> int:
    """The number of nodes. Raises if an operator is unknown, or the model is beyond the limits."""
    walk = _Survey(functions, source)
    nodes = walk.plan(plan, opsets, 0).nodes
    if walk.unknown:
        raise refusal.unknown_operators(source, walk.unknown)
    if nodes > ONNX_NODES:
        raise LimitError(f"{source} has {nodes:,} nodes with its functions written out; the limit is {ONNX_NODES:,}")
    return nodes


def check_depth(depth: int, source: str) -> None:
    if depth > ONNX_NESTING:
        raise LimitError(f"{source} nests subgraphs and functions more than {ONNX_NESTING} deep, which is the limit")


class _Survey:
    def __init__(self, functions: Mapping[Key, onnx.FunctionProto], source: str) -> None:
        self._functions, self._source = functions, source
        self._extents: dict[Key, _Extent | None] = {}  # None while it is being walked.
        self.unknown: dict[str, list[str]] = {}

    def plan(self, plan: Plan, opsets: Mapping[str, int], depth: int) -> _Extent:
        check_depth(depth, self._source)
        inner = []
        for step in plan.steps:
            node, opset = step.node, opsets.get(step.node.domain, 1)
            if key_of(node) in self._functions:
                inner.append(self._function(key_of(node), opsets, depth + 1))
            elif not converter_for(node.op_type, opset, node.domain) and not defining_schema(node, opset):
                self.unknown.setdefault(str(full_name(node.op_type, node.domain)), []).append(label(node))
            inner += [self.plan(subgraph, opsets, depth + 1) for subgraph in step.subgraphs.values()]
        extent = _Extent(len(plan.steps) + sum(e.nodes for e in inner), max((e.depth + 1 for e in inner), default=0))
        check_depth(depth + extent.depth, self._source)
        return extent

    def _function(self, key: Key, opsets: Mapping[str, int], depth: int) -> _Extent:
        function = self._functions[key]
        if key not in self._extents:
            self._extents[key] = None
            inputs = [onnx.ValueInfoProto(name=name) for name in function.input]
            plan = plan_nodes(function.node, inputs, function.output, {}, self._source)
            self._extents[key] = self.plan(plan, opsets_of(function, opsets), depth)
        if (extent := self._extents[key]) is None:
            raise FormatError(f"{self._source} is not valid: the function {function.name!r} calls itself")
        return extent
