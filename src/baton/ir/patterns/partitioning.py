"""Moving each match of a pattern into a function of its own."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from baton.ir.expr import Call, Constant, Expr, Op, TupleGetItem, Var
from baton.ir.functional import Function, If, Let
from baton.ir.patterns import nodes as p
from baton.ir.patterns.graph import Graph
from baton.ir.patterns.groups import ORIGIN, Group, find_groups
from baton.ir.patterns.matcher import expression
from baton.ir.patterns.nodes import DFPattern
from baton.ir.traversal import binders, post_order, rebuilt


def partition(
    pattern: DFPattern, expr: Expr, attrs: Mapping[str, Any] | None = None, check: Callable[[Any], Any] | None = None
) -> Expr:
    """`expr` with a call of a new function for each match whose root passes `check`.

    The function has `attrs`, and lists its operators in the attribute PartitionedFromPattern. Its parameters come in
    the order of the pattern. A constant is one of them unless the pattern asked for a constant there.
    """
    graph = Graph(expression(expr, "what is partitioned"))
    groups = find_groups(pattern, graph)
    numbers = {root: number for number, root in enumerate(groups)}
    done: dict[Expr, Expr] = {}
    for node in graph.position:
        if node in groups and groups[node].inner and (check is None or check(node)):
            done[node] = outlined(groups[node], graph, done, f"FunctionVar_{numbers[node]}", attrs or {})
        else:
            done[node] = rebuilt(node, done)
    return done[graph.root]


def outlined(group: Group, graph: Graph, done: dict[Expr, Expr], prefix: str, attrs: Mapping[str, Any]) -> Call:
    root, inner = group.root, _with_bodies(group, graph)
    operands = {child for node in inner for child in node.children} - inner
    members = post_order(root, operands)
    bound = {variable for node in inner for variable in binders(node)}
    values = (x for node in members for x in node.children if not isinstance(x, Constant))
    inputs = [
        node
        for node in dict.fromkeys([*_placeholders(group), *values])
        if node in operands and node not in bound and _is_passed(node)
    ]
    params = {
        node: Var(f"{prefix}_{index}", node.known_type if root.known_type else None, node.span)
        for index, node in enumerate(inputs)
    }
    moved: dict[Expr, Expr] = {node: params.get(node) or done[node] for node in operands}
    for node in members:
        moved[node] = node.with_children([moved[child] for child in node.children])
    covered = post_order(root, params)  # With the bodies of the functions that it calls.
    function = Function(params.values(), moved[root], None, None, {ORIGIN: _name(covered), **attrs}, root.span)
    return Call(function, [done[node] for node in inputs], span=root.span)


def _is_passed(node: Expr) -> bool:
    """Functions, globals and constructors stay where they are used."""
    return isinstance(node, Var | Constant) or (bool(node.children) and not isinstance(node, Function))


def _placeholders(group: Group) -> Iterator[Expr]:
    """The nodes that the pattern leaves open."""
    for part, nodes in group.node_map.items():
        match part:
            case p.ExprPattern(expr=Constant()):
                pass
            case p.WildcardPattern(pattern=None) | p.VarPattern() | p.ExprPattern():
                yield from nodes
            case p.CallPattern(args=None) | p.TuplePattern(fields=None):
                yield from (child for node in nodes for child in node.children)


def _with_bodies(group: Group, graph: Graph) -> set[Expr]:
    """The inner nodes, with what must move along: a branch may not run early, nor a let's body outside the let."""
    inner = set(group.inner)
    holders = [node for node in inner if isinstance(node, If | Let)]
    if not holders:
        return inner
    early, stack = set(), [group.root]
    while stack:
        if (node := stack.pop()) not in early:
            early.add(node)
            if node in inner:
                stack.extend(_evaluated_first(node))
    stack = [child for node in inner for child in node.children]
    while stack:
        node = stack.pop()
        movable = node.children and not isinstance(node, Function) and node not in inner and node not in early
        if movable and any(graph.dominates(holder, node) for holder in holders):
            inner.add(node)
            stack.extend(node.children)
    return inner


def _evaluated_first(node: Expr) -> list[Expr]:
    return [node.cond] if isinstance(node, If) else [node.value] if isinstance(node, Let) else list(node.children)


def _name(nodes: list[Expr]) -> str:
    def word(node: Expr) -> str:
        match node:
            case Call(op=Op() as op):
                return f"{op.name}_"
            case TupleGetItem():
                return f"TupleGetItem{node.index}_"
            case Function():
                return "Function"
        return f"{type(node).__name__}_"

    return "".join(word(node) for node in nodes if node.children)
