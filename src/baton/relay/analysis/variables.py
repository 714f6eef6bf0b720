"""The variables of a program, and whether they are used as they should be."""

from collections.abc import Callable

from baton import ir
from baton.base.errors import ArgumentError
from baton.ir import Expr, Type, TypeVar, Var, free_vars, traversal

__all__ = [
    "all_type_vars",
    "all_vars",
    "bound_type_vars",
    "bound_vars",
    "free_type_vars",
    "free_vars",
    "post_order_visit",
]


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], object]) -> None:
    """Call `fvisit` once for each node, after its parts. The operator of a call is one of them."""
    if not isinstance(expr, Expr):
        raise ArgumentError(f'post_order_visit takes an expression, such as mod["main"], not {type(expr).__name__}')
    seen: set[Expr] = set()

    def visit(node: Expr) -> ir.Steps[None]:
        seen.add(node)
        for part in (node.op, *node.args) if isinstance(node, ir.Call) else node.children:
            if part not in seen:
                yield visit(part)
        fvisit(node)

    ir.drive(visit(expr))


def all_vars(expr: Expr) -> list[Var]:
    return [node for node in ir.post_order(expr) if isinstance(node, Var)]


def bound_vars(expr: Expr) -> list[Var]:
    free = set(free_vars(expr))
    return [variable for variable in all_vars(expr) if variable not in free]


def all_type_vars(expr: Expr | Type, mod: ir.IRModule | None = None) -> list[TypeVar]:
    return traversal.type_variables(expr)[0]


def bound_type_vars(expr: Expr | Type, mod: ir.IRModule | None = None) -> list[TypeVar]:
    return traversal.type_variables(expr)[1]


def free_type_vars(expr: Expr | Type, mod: ir.IRModule | None = None) -> list[TypeVar]:
    return traversal.free_type_vars(expr)
