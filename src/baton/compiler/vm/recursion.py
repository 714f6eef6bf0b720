"""Telling which recursive functions are loops."""

from collections.abc import Container

from baton import ir
from baton.ir import Call, Expr, Function, GlobalVar


def names(node: Expr, name: Expr) -> bool:
    if isinstance(node, GlobalVar) and isinstance(name, GlobalVar):
        return node.name_hint == name.name_hint
    return node is name


def tail_calls(function: Function, name: Expr, outside: Container[Expr]) -> set[Call]:
    """The calls that `function` makes of itself, by `name`. Empty unless it does nothing else with that name.

    The nodes in `outside` are values that it captures, and are not searched.
    """
    uses = ir.use_counts(ir.post_order(function.body, outside))
    calls: set[Call] = set()
    waiting = [function.body]
    while waiting:
        if uses[node := waiting.pop()] > 1:  # A shared node is computed before the branches that use it.
            continue
        if isinstance(node, ir.If):
            waiting += (node.true_branch, node.false_branch)
        elif isinstance(node, ir.Let):
            waiting.append(node.value if node.body is node.var else node.body)
        elif isinstance(node, Call) and names(node.op, name):
            calls.add(node)
    return calls if len(calls) == sum(count for node, count in uses.items() if names(node, name)) else set()
