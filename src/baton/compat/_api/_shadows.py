"""Assigning to a field of an expression, which changes what the program reads and never the graph.

TVM hands out a new Python wrapper each time that a node is reached, and an assignment stays on that wrapper. Here a
node is one object, so the value is kept beside it. Baton's own code never sees it, nor does another visitor; and it is
forgotten when the program, outside any visitor, reaches the node through its parent again.
"""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from baton import ir
from baton.ir import Expr
from baton.relay.analysis import post_order_visit
from baton.relay.expr_functor import ExprFunctor

_SHADOWS = "_shadows"
_WALKS = (ExprFunctor.visit.__code__, post_order_visit.__code__)
_LINKS = {
    ir.Call: "op args",
    ir.Function: "params body",
    ir.If: "cond true_branch false_branch",
    ir.Let: "var value body",
    ir.Tuple: "fields",
    ir.TupleGetItem: "tuple_value",
}
_refuse = Expr.__setattr__


class _Shadow(NamedTuple):
    value: Any
    visitor: object  # In whose visit it was assigned, if any.


class _Field:
    """Takes a field's place in its class, but only once a program has assigned to one."""

    def __init__(self, kind: type, name: str) -> None:
        self._name, self._covered = name, inspect.getattr_static(kind, name, None)

    def __get__(self, node: Expr | None, kind: type | None = None) -> Any:
        if node is None:
            return self
        if _is_ours(reader := sys._getframe(1)):
            return self._real(node)
        shadow = vars(node).get(_SHADOWS, {}).get(self._name)
        if shadow and (shadow.visitor is None or any(_visitor(reader) is each for each in (shadow.visitor, None))):
            return shadow.value
        real = self._real(node)
        for child in real if isinstance(real, tuple) else [real]:
            if isinstance(child, Expr) and _SHADOWS in vars(child) and _visitor(reader) is None:
                del vars(child)[_SHADOWS]
        return real

    def __set__(self, node: Expr, value: Any) -> None:
        """Only a descriptor that has this comes before the node's own dict."""
        _refuse(node, self._name, value)

    def _real(self, node: Expr) -> Any:
        if self._name in vars(node):
            return vars(node)[self._name]
        if not hasattr(self._covered, "__get__"):
            raise AttributeError(f"{type(node).__name__} has no attribute {self._name!r}")
        return self._covered.__get__(node, type(node))


def _is_ours(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("baton."))


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _visitor(frame: FrameType) -> object:
    """The first argument of the innermost walk that is under way."""
    walks = (each for each in _callers(frame) if each.f_code in _WALKS)
    return next((walk.f_locals[walk.f_code.co_varnames[0]] for walk in walks), None)


def _assign(node: Expr, name: str, value: Any) -> None:
    if name == "virtual_device_" or _is_ours(writer := sys._getframe(1)):
        _refuse(node, name, value)
        return
    for kind, field in [(type(node), name), *((each, link) for each in _LINKS for link in _LINKS[each].split())]:
        if not isinstance(vars(kind).get(field), _Field):
            setattr(kind, field, _Field(kind, field))
    vars(node)[_SHADOWS] = vars(node).get(_SHADOWS, {}) | {name: _Shadow(value, _visitor(writer))}


def allow() -> None:
    Expr.__setattr__ = _assign  # type: ignore[method-assign, assignment]
