"""Graphs drawn by the `graphviz` package."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from baton.base.errors import UnsupportedError
from baton.compat._api.contrib.relay_viz.interface import DefaultVizParser, Plotter, VizEdge, VizGraph, VizNode

DotVizParser = DefaultVizParser
Style = Mapping[str, str] | None


def _graphviz() -> Any:
    try:
        return import_module("graphviz")
    except ImportError as error:
        raise UnsupportedError("DotPlotter draws with the package graphviz: pip install graphviz") from error


class DotGraph(VizGraph):
    def __init__(
        self,
        name: str,
        graph_attr: Style = None,
        node_attr: Style = None,
        edge_attr: Style = None,
        get_node_attr: Callable[[VizNode], Style] | None = None,
    ) -> None:
        self._name, self._style_of = name, get_node_attr or (lambda _: None)
        styles = {"graph_attr": graph_attr, "node_attr": {"shape": "box", **(node_attr or {})}, "edge_attr": edge_attr}
        self.digraph = _graphviz().Digraph(f"cluster_{name}", **styles)
        self.digraph.attr(label=_graphviz().escape(name))

    def node(self, viz_node: VizNode) -> None:
        label = _graphviz().escape(f"{viz_node.type_name}\n{viz_node.detail}".strip())
        self.digraph.node(self._key(viz_node.identity), label, **(self._style_of(viz_node) or {}))

    def edge(self, viz_edge: VizEdge) -> None:
        self.digraph.edge(self._key(viz_edge.start), self._key(viz_edge.end))

    def _key(self, identity: str) -> str:
        """Distinct among the functions of one picture, and with no colon, which would name a port."""
        return f"{self._name}/{identity}".encode().hex()


class DotPlotter(Plotter):
    def __init__(
        self,
        graph_attr: Style = None,
        node_attr: Style = None,
        edge_attr: Style = None,
        get_node_attr: Callable[[VizNode], Style] | None = None,
        render_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._styles, self._options = (graph_attr, node_attr, edge_attr, get_node_attr), dict(render_kwargs or {})
        self._name_to_graph: dict[str, DotGraph] = {}

    def create_graph(self, name: str) -> DotGraph:
        self._name_to_graph[name] = DotGraph(name, *self._styles)
        return self._name_to_graph[name]

    def render(self, filename: str | None = None) -> None:
        """One picture, a PDF unless `render_kwargs` names another format."""
        picture = _graphviz().Digraph("_".join(self._name_to_graph))
        for graph in self._name_to_graph.values():
            picture.subgraph(graph.digraph)
        picture.render(**{"filename": filename, "cleanup": True, **self._options})
