"""Replacing what patterns match by what their callbacks build."""

from collections.abc import Iterable

from baton.base.errors import BatonError
from baton.ir.expr import Expr
from baton.ir.module import IRModule
from baton.ir.patterns.graph import Graph, with_types
from baton.ir.patterns.groups import NodeMap, find_groups
from baton.ir.patterns.matcher import expression
from baton.ir.patterns.nodes import DFPattern
from baton.ir.span import located
from baton.ir.structure import structural_equal
from baton.ir.traversal import post_order, rebuilt

_MOST_ROUNDS = 100
_FREE_ROUNDS = 4  # After these, growth counts against a rewrite: one that doubles the graph never reaches the last.
_MOST_GROWTH, _SPARE_NODES = 16, 10_000


class DFPatternCallback:
    """A rewrite. A subclass sets `pattern` and defines `callback`.

    With `require_type`, every node has its type when it is matched. With `rewrite_once`, the callback retires after
    the first sweep over the graph in which it changes something.
    """

    pattern: DFPattern
    require_type = False
    rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def callback(self, pre: Expr, post: Expr, node_map: NodeMap) -> Expr:
        """What replaces the match `pre`. In `post` and in `node_map`, its inputs are rewritten already."""
        raise NotImplementedError(f"{type(self).__name__} must define callback(pre, post, node_map)")

    def rewrite(self, expr: Expr) -> Expr:
        return rewrite(self, expr)


def rewrite(
    callbacks: DFPatternCallback | Iterable[DFPatternCallback], expr: Expr, mod: IRModule | None = None
) -> Expr:
    """Apply the callbacks in turn until nothing changes. `mod` defines the globals that `expr` names."""
    active = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in active:
        if not isinstance(callback, DFPatternCallback):
            raise BatonError(f"rewrite takes instances of DFPatternCallback, not {callback!r}")
        if not isinstance(getattr(callback, "pattern", None), DFPattern):
            raise BatonError(f"{type(callback).__name__} must set its attribute `pattern` to a pattern")
    expr = expression(expr, "what is rewritten")
    most_nodes = 0
    for rounds in range(1, _MOST_ROUNDS + 1):
        start, busy = expr, []
        for callback in list(active):
            before = with_types(expr, mod) if callback.require_type else expr
            expr = _sweep(callback, Graph(before, mod))
            if not _is_unchanged(before, expr):
                busy.append(type(callback).__name__)
                if callback.rewrite_once:
                    active.remove(callback)
        if not busy or _is_unchanged(start, expr):
            return expr
        if rounds == _FREE_ROUNDS:
            most_nodes = _MOST_GROWTH * len(post_order(expr)) + _SPARE_NODES
        elif most_nodes and len(post_order(expr)) > most_nodes:
            break
    raise BatonError(
        f"{', '.join(busy)} still changed the graph after {rounds} rounds; "
        "a callback whose result matches again needs rewrite_once=True"
    )


def _is_unchanged(before: Expr, after: Expr) -> bool:
    return before is after or structural_equal(before, after)


def _sweep(callback: DFPatternCallback, graph: Graph) -> Expr:
    if not (groups := find_groups(callback.pattern, graph)):
        return graph.root
    done: dict[Expr, Expr] = {}
    for node in graph.position:
        done[node] = rebuilt(node, done)
        if group := groups.get(node):
            node_map = {part: [done.get(x, x) for x in nodes] for part, nodes in group.node_map.items()}
            with located(node.span):
                result = callback.callback(node, done[node], node_map)
            done[node] = expression(result, f"the result of {type(callback).__name__}.callback")
    return done[graph.root]
