"""`tvm.contrib.relay_viz`: a parser describes each node, and a plotter draws the descriptions."""

from collections.abc import Mapping
from typing import Any

from baton.compat._api.contrib.relay_viz.dot import DotPlotter, DotVizParser
from baton.compat._api.contrib.relay_viz.interface import Plotter, VizGraph, VizParser
from baton.compat._api.contrib.relay_viz.terminal import TermPlotter, TermVizParser
from baton.ir import Expr, IRModule
from baton.relay.analysis import post_order_visit


class RelayVisualizer:
    """A graph for each function, `main` first. By default they are trees of text."""

    def __init__(
        self,
        relay_mod: IRModule,
        relay_param: Mapping[str, Any] | None = None,
        plotter: Plotter | None = None,
        parser: VizParser | None = None,
    ) -> None:
        self._plotter, parser = plotter or TermPlotter(), parser or TermVizParser()
        for name in sorted((each.name_hint for each in relay_mod.functions), key=lambda name: name != "main"):
            nodes: list[Expr] = []
            post_order_visit(relay_mod[name], nodes.append)
            graph, identities = self._plotter.create_graph(name), {node: str(n) for n, node in enumerate(nodes)}
            for node in nodes:
                described, edges = parser.get_node_edges(node, relay_param or {}, identities)
                if described is not None:
                    graph.node(described)
                for edge in edges:
                    graph.edge(edge)

    def render(self, filename: str | None = None) -> None:
        self._plotter.render(filename=filename)
