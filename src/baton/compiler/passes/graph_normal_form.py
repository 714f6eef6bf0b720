"""Graph normal form: the users of a value point at it, and share it, without a let between them."""

from baton.compiler.passes.bindings import evaluation_order, let_values
from baton.compiler.passes.effects import Effects
from baton.ir import Expr, Let, rebuilt


def to_graph_normal_form(root: Expr, effects: Effects) -> Expr:
    """The lets that a graph cannot express stay: those that order effects, and those of recursive functions."""
    nodes = evaluation_order(root)
    values = let_values(nodes)
    done: dict[Expr, Expr] = {}
    for node in nodes:
        if node in values and values[node] in done and not effects[values[node]]:
            done[node] = done[values[node]]
        elif isinstance(node, Let) and done[node.var] is not node.var:
            done[node] = done[node.body]
        else:
            done[node] = rebuilt(node, done)
    return done[root]
