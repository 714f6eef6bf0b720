"""Choosing the matches to act on: from the result backwards, none overlapping another or needed from outside."""

from collections.abc import Iterator
from dataclasses import dataclass

from baton.ir.expr import Call, Expr, Op, Tuple, TupleGetItem
from baton.ir.functional import Function
from baton.ir.patterns import nodes as p
from baton.ir.patterns.graph import Graph
from baton.ir.patterns.matcher import Bindings, Matcher
from baton.ir.patterns.nodes import DFPattern

ORIGIN = "PartitionedFromPattern"
NodeMap = dict[DFPattern, list[Expr]]
_STRUCTURAL = (p.CallPattern, p.TuplePattern, p.TupleGetItemPattern, p.IfPattern, p.LetPattern, p.DominatorPattern)


@dataclass(frozen=True)
class Group:
    root: Expr
    node_map: NodeMap  # In the order of `parts_of`.
    inner: set[Expr]  # The computations that the pattern spells out, other than those in the body of a function.


def find_groups(pattern: DFPattern, graph: Graph) -> dict[Expr, Group]:
    """The groups by their roots."""
    matcher, parts = Matcher(graph), p.parts_of(pattern)
    groups: dict[Expr, Group] = {}
    taken: set[Expr] = set()
    for node in _candidates(graph):
        if node not in taken and (bindings := matcher.match(pattern, node)):
            node_map, covered = _collect(matcher, bindings, parts)
            inner = _reachable(node, covered)
            if taken.isdisjoint(inner) and _is_private(node, inner, graph):
                groups[node] = Group(node, node_map, inner)
                taken |= covered
    return groups


def _candidates(graph: Graph) -> Iterator[Expr]:
    """Users first. What an earlier `partition` has made stays as it is."""
    visible = {graph.root}
    for node in reversed(graph.position):
        if node in visible and not (isinstance(node, Function) and ORIGIN in node.attrs):
            visible.update(node.children)
            yield node


def _collect(matcher: Matcher, bindings: Bindings, parts: list[DFPattern]) -> tuple[NodeMap, set[Expr]]:
    found: NodeMap = {}
    for pattern, node in matcher.pairs(bindings):
        found.setdefault(pattern, []).append(node)
    paths = {part.path for part in found if isinstance(part, p.DominatorPattern)}
    covered = {
        node for part, nodes in found.items() if isinstance(part, _STRUCTURAL) or part in paths for node in nodes
    }
    return {part: found[part] for part in parts if part in found}, covered


def _reachable(root: Expr, allowed: set[Expr]) -> set[Expr]:
    reached, stack = set(), [root]
    while stack:
        if (node := stack.pop()) in allowed and node not in reached:
            reached.add(node)
            stack.extend(node.children)
    return reached


def _is_private(root: Expr, inner: set[Expr], graph: Graph) -> bool:
    """Whether the inner values serve only `root`. One that also feeds an input of the match is computed twice."""
    repeatable = all(
        isinstance(node, Tuple | TupleGetItem) or (isinstance(node, Call) and isinstance(node.op, Op)) for node in inner
    )
    users = (user for node in inner if node is not root for user in graph.users[node])
    return all(user in inner or (repeatable and graph.dominates(root, user)) for user in users)
