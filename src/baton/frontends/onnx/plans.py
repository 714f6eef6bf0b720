"""Putting the nodes of a graph in order, and finding what it reads from the graphs around it."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

import onnx

from baton import ir
from baton.base.errors import FormatError
from baton.frontends.onnx.reader import Stored, to_array, wider_type
from baton.frontends.onnx.registry import VaryingAxes
from baton.ir.weights import named_weight


@dataclass(frozen=True)
class PlannedNode:
    node: onnx.NodeProto
    subgraphs: dict[str, "Plan"]  # By the name of the attribute.

    @property
    def reads(self) -> list[str]:
        captured = (name for plan in self.subgraphs.values() for name in plan.captured)
        return list(filter(None, (*self.node.input, *captured)))


@dataclass(frozen=True)
class Plan:
    """The nodes that the outputs depend on, each after those that it reads. Files do not always keep that order."""

    inputs: Sequence[onnx.ValueInfoProto]
    outputs: Sequence[str]
    weights: dict[str, Stored]
    steps: list[PlannedNode]
    captured: list[str]  # The names that it reads and does not define.
    constants: dict[str, ir.Constant] = field(default_factory=dict)  # The weights that have been read.
    varying: VaryingAxes = field(default_factory=set)

    def weight(self, name: str, widen: bool = False) -> ir.Constant:
        if widen and (wider := wider_type(self.weights[name])):
            return ir.Constant(to_array(self.weights[name], wider))
        if name not in self.constants:
            self.constants[name] = named_weight(to_array(self.weights[name]), name)
        return self.constants[name]


def label(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def plan_graph(graph: onnx.GraphProto, source: str, replaced: Container[str] = ()) -> Plan:
    """An input that has an initializer is a weight, unless it is among the `replaced`.

    Protobuf limits how deep subgraphs nest, and so this recursion.
    """
    weights: dict[str, Stored] = {tensor.name: tensor for tensor in graph.initializer}
    weights.update((sparse.values.name, sparse) for sparse in graph.sparse_initializer)
    inputs = [value for value in graph.input if value.name not in weights or value.name in replaced]
    for value in inputs:
        weights.pop(value.name, None)
    return plan_nodes(graph.node, inputs, [value.name for value in graph.output], weights, source)


def plan_nodes(
    listed: Iterable[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[str],
    weights: dict[str, Stored],
    source: str,
) -> Plan:
    nodes, given = list(listed), {*weights, *(value.name for value in inputs)}
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, number) != number or name in given:
                raise FormatError(f"{source} is damaged: the value {name!r} is defined twice")
    steps: dict[int, PlannedNode] = {}
    captured: dict[str, None] = {}
    path: set[int] = set()

    def visit(name: str) -> ir.Steps[None]:
        if name in given or producers.get(name) in steps:
            return
        if name not in producers:
            captured[name] = None
            return
        node = nodes[number := producers[name]]
        if number in path:
            raise FormatError(f"{source} has a cycle: node {label(node)!r} depends on its own result")
        path.add(number)
        step = PlannedNode(node, {a.name: plan_graph(a.g, source) for a in node.attribute if a.HasField("g")})
        for operand in step.reads:
            yield visit(operand)
        path.remove(number)
        steps[number] = step

    for name in outputs:
        ir.drive(visit(name))
    plan = Plan(inputs, outputs, weights, list(steps.values()), list(captured))
    nodes.clear()  # `visit` is a cycle, and one node would keep the whole model in memory until that is collected.
    steps.clear()
    return plan
