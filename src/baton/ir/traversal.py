"""Walking graphs without recursion, because users' graphs run 100,000 nodes deep."""

from collections.abc import Container, Generator
from typing import Any, TypeAlias, TypeVar

from baton.ir.adt import Match
from baton.ir.expr import Expr, Function, Let, Var

Result = TypeVar("Result")
Steps: TypeAlias = Generator[Any, Any, Result]


def post_order(root: Expr, known: Container[Expr] = (), *, enter_functions: bool = True) -> list[Expr]:
    """Every node once, children first and from left to right. Nodes in `known` are left out, with all below them."""
    if root in known:
        return []
    order, seen = [], {root}
    stack = [(root, iter(root.children))]
    while stack:
        node, children = stack[-1]
        for child in children:
            if child not in seen and child not in known:
                seen.add(child)
                stack.append((child, iter(child.children if enter_functions or type(child) is not Function else ())))
                break
        else:
            order.append(node)
            stack.pop()
    return order


def drive(steps: Steps[Result]) -> Result:
    """Run a recursive generator on a stack of our own: `result = yield f(x)` stands for the call `result = f(x)`."""
    stack: list[Steps[Any]] = [steps]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[no-any-return]


def binders(node: Expr) -> list[Var]:
    """The variables that `node` itself brings into scope."""
    match node:
        case Function():
            return list(node.params)
        case Let():
            return [node.var]
        case Match():
            return [variable for clause in node.clauses for variable in clause.lhs.variables]
    return []


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` uses and does not bind, in order of first use."""
    nodes = post_order(expr)
    bound = {variable for node in nodes for variable in binders(node)}
    return [node for node in nodes if isinstance(node, Var) and node not in bound]
