"""Graphs as trees of text."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from baton import ir
from baton.base import files
from baton.compat._api.contrib.relay_viz.interface import (
    DefaultVizParser,
    Identities,
    Parsed,
    Plotter,
    VizEdge,
    VizGraph,
    VizNode,
    parsed,
)


class TermVizParser(DefaultVizParser):
    """What a call calls is its first branch."""

    def get_node_edges(self, node: ir.Expr, relay_param: Mapping[str, Any], node_to_id: Identities) -> Parsed:
        if isinstance(node, ir.Call):
            return parsed(node, "Call", "", [node.op, *node.args], node_to_id)
        if isinstance(node, ir.Op):
            return parsed(node, node.name, "", [], node_to_id)
        return super().get_node_edges(node, relay_param, node_to_id)


class TermGraph(VizGraph):
    """The last node is the root. One that is shared shows its operands the first time only."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes: dict[str, VizNode] = {}
        self._operands: defaultdict[str, list[str]] = defaultdict(list)

    def node(self, viz_node: VizNode) -> None:
        self._nodes[viz_node.identity] = viz_node

    def edge(self, viz_edge: VizEdge) -> None:
        self._operands[viz_edge.end].append(viz_edge.start)

    def render(self) -> str:
        lines, shown = [f"@{self._name}"], set()
        pending = [(root, "", True) for root in list(self._nodes)[-1:]]
        while pending:
            identity, margin, is_last = pending.pop()
            node = self._nodes.get(identity) or VizNode(identity, "?", "")
            operands, is_repeat = self._operands[identity], identity in shown
            label = f"{node.type_name} {', '.join(node.detail.splitlines())}".strip()
            lines.append(f"{margin}{'`' if is_last else '|'}--{label}{' ...' if is_repeat and operands else ''}")
            shown.add(identity)
            margin += "   " if is_last else "|  "
            pending += [] if is_repeat else [(each, margin, n == 0) for n, each in enumerate(reversed(operands))]
        return "\n".join(lines)


class TermPlotter(Plotter):
    def __init__(self) -> None:
        self._name_to_graph: dict[str, TermGraph] = {}  # Subclasses fill it too.

    def create_graph(self, name: str) -> TermGraph:
        self._name_to_graph[name] = TermGraph(name)
        return self._name_to_graph[name]

    def render(self, filename: str | None = None) -> None:
        text = "\n".join(graph.render() for graph in self._name_to_graph.values())
        if filename is None:
            print(text)
            return
        with files.writing(filename) as file:
            file.write(f"{text}\n".encode())
