"""What parsers and plotters have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from baton import ir
from baton.ir import Expr

Identities = Mapping[Expr, str]


class VizNode:
    def __init__(self, node_id: str, node_type: str, node_detail: str) -> None:
        self.identity, self.type_name, self.detail = node_id, node_type, node_detail


class VizEdge:
    """From an operand to what uses it."""

    def __init__(self, start_node: str, end_node: str) -> None:
        self.start, self.end = start_node, end_node


Parsed = tuple[VizNode | None, list[VizEdge]]


class VizParser(ABC):
    @abstractmethod
    def get_node_edges(self, node: Expr, relay_param: Mapping[str, Any], node_to_id: Identities) -> Parsed:
        """How to show `node`, or None to leave it out; and the edges that end at it."""


class VizGraph(ABC):
    @abstractmethod
    def node(self, viz_node: VizNode) -> None: ...

    @abstractmethod
    def edge(self, viz_edge: VizEdge) -> None: ...


class Plotter(ABC):
    @abstractmethod
    def create_graph(self, name: str) -> VizGraph: ...

    @abstractmethod
    def render(self, filename: str | None) -> None: ...


def parsed(node: Expr, kind: str, detail: str, operands: Iterable[Expr], identities: Identities) -> Parsed:
    return VizNode(identities[node], kind, detail), [VizEdge(identities[each], identities[node]) for each in operands]


class DefaultVizParser(VizParser):
    """A call carries the name of what it calls, which has no node of its own."""

    def get_node_edges(self, node: Expr, relay_param: Mapping[str, Any], node_to_id: Identities) -> Parsed:
        kind, detail, operands = type(node).__name__, "", node.children
        match node:
            case ir.Op():
                return None, []
            case ir.GlobalVar():
                detail = node.name_hint
            case ir.Var():
                kind, detail = f"Var({'Param' if node.name_hint in relay_param else 'Input'})", _variable(node)
            case ir.Constant():
                kind, detail = "Const", f"shape: {node.value.shape}, dtype: {node.data.dtype}"
            case ir.Function():
                kind, detail, operands = f"Func {node.attrs.get('Composite', '')}", _listed(node.attrs), [node.body]
            case ir.Call(op=ir.Op() as op):
                kind, detail = f"Call {op.name}", _listed(node.attrs)
            case ir.TupleGetItem():
                detail = f"idx: {node.index}"
        return parsed(node, kind, detail, operands, node_to_id)


def _variable(node: ir.Var) -> str:
    type_ = node.type_annotation
    tensor = {"shape": type_.shape, "dtype": type_.dtype} if isinstance(type_, ir.TensorType) else {}
    return _listed({"name_hint": node.name_hint, **tensor})


def _listed(attrs: Any) -> str:
    return "\n".join(f"{name}: {value}" for name, value in dict(attrs).items())
