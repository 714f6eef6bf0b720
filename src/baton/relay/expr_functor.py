"""Visitors for users' own analyses and rewrites. They recurse, so Baton's passes do not use them."""

from functools import cached_property
from typing import Any

from baton import ir
from baton.base.errors import BatonError
from baton.ir import Expr

__all__ = ["ExprFunctor", "ExprMutator", "ExprVisitor"]

_METHODS: dict[type, str] = {
    ir.Call: "visit_call",
    ir.Constant: "visit_constant",
    ir.Constructor: "visit_constructor",
    ir.Function: "visit_function",
    ir.GlobalVar: "visit_global_var",
    ir.If: "visit_if",
    ir.Let: "visit_let",
    ir.Match: "visit_match",
    ir.Op: "visit_op",
    ir.RefCreate: "visit_ref_create",
    ir.RefRead: "visit_ref_read",
    ir.RefWrite: "visit_ref_write",
    ir.Tuple: "visit_tuple",
    ir.TupleGetItem: "visit_tuple_getitem",
    ir.Var: "visit_var",
}


def _method(node: Expr) -> str:
    return next(_METHODS[kind] for kind in type(node).__mro__ if kind in _METHODS)


class ExprFunctor:
    """`visit` calls the method for a node's kind, such as `visit_call`, once for each node."""

    def __init__(self) -> None:
        self.memo_map = {}

    @cached_property
    def memo_map(self) -> dict[Expr, Any]:
        """For a subclass whose `__init__` does not call this one's."""
        return {}

    def visit(self, expr: Expr) -> Any:
        if expr not in self.memo_map:
            if not isinstance(expr, Expr):
                raise BatonError(f"only an expression can be visited, not {type(expr).__name__}")
            self.memo_map[expr] = getattr(self, _method(expr))(expr)
        return self.memo_map[expr]

    def _default(self, node: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define {_method(node)}")

    def _dispatch(self, node: Any) -> Any:
        return self._default(node)

    visit_call = visit_constant = visit_constructor = visit_function = visit_global_var = _dispatch
    visit_if = visit_let = visit_match = visit_op = visit_tuple = visit_tuple_getitem = visit_var = _dispatch
    visit_ref_create = visit_ref_read = visit_ref_write = _dispatch


def _parts(node: Expr) -> tuple[Expr, ...]:
    """Unlike `children`, these include the operator of a call."""
    return (node.op, *node.args) if isinstance(node, ir.Call) else tuple(node.children)


class ExprVisitor(ExprFunctor):
    """By default, a method visits the node's parts."""

    def _default(self, node: Any) -> Any:
        for part in _parts(node):
            self.visit(part)


class ExprMutator(ExprFunctor):
    """By default, a method rebuilds the node from its visited parts, or keeps it if none has changed."""

    def _default(self, node: Any) -> Any:
        parts = []
        for part in _parts(node):
            parts.append(self.visit(part))
            if parts[-1] is None:
                raise BatonError(f"{type(self).__name__}.{_method(part)} must return an expression, and returned None")
        if not isinstance(node, ir.Call):
            return node.with_children(parts)
        if all(new is old for new, old in zip(parts, _parts(node), strict=True)):
            return node
        return ir.Call(parts[0], parts[1:], node.attrs, node.type_args, node.span)
