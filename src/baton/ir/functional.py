"""The nodes that make a program of a graph: functions, lets, branches and references."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from baton.base.errors import TypeCheckError
from baton.ir.expr import Expr, Var, expressions
from baton.ir.node import DictAttrs
from baton.ir.span import Span
from baton.ir.types import FuncType, RefType, TensorType, TupleType, Type, TypeVar

BOOL = TensorType((), "bool")


def _variables(values: Iterable[Any], role: str) -> tuple[Var, ...]:
    nodes = expressions(values, role)
    for node in nodes:
        if not isinstance(node, Var):
            raise TypeCheckError(f"{role} must be a variable, not a {type(node).__name__}")
    return nodes


class Function(Expr):
    params: tuple[Var, ...]
    body: Expr
    ret_type: Type | None
    type_params: tuple[TypeVar, ...]
    attrs: DictAttrs

    def __init__(
        self,
        params: Iterable[Var],
        body: Expr,
        ret_type: Type | None = None,
        type_params: Iterable[TypeVar] | None = None,
        attrs: Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        params = _variables(params, "a function's parameter")
        expressions([body], "a function's body")
        if not isinstance(ret_type, Type | None):
            raise TypeCheckError(f"a function's ret_type must be a type, not {ret_type!r}")
        frozen = attrs if isinstance(attrs, DictAttrs) else DictAttrs(attrs)
        self._build(
            span, params=params, body=body, ret_type=ret_type, type_params=tuple(type_params or ()), attrs=frozen
        )

    @property
    def children(self) -> Sequence[Expr]:
        return (*self.params, self.body)

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        return Function(children[:-1], children[-1], self.ret_type, self.type_params, self.attrs, self.span)

    def _derive_type(self) -> Type | None:
        if self.ret_type not in (None, self.body.checked_type):
            return None
        return FuncType((param.checked_type for param in self.params), self.body.checked_type, self.type_params)

    def with_body(self, body: Expr) -> Function:
        function = self.with_children([*self.params, body])
        assert isinstance(function, Function)
        return function

    def with_attr(self, attr_key_or_dict: str | Mapping[str, Any], attr_value: Any = None) -> Self:
        added = {attr_key_or_dict: attr_value} if isinstance(attr_key_or_dict, str) else attr_key_or_dict
        return self._with_attrs({**self.attrs, **added})

    def with_attrs(self, attr_map: Mapping[str, Any]) -> Self:
        return self.with_attr(attr_map)

    def without_attr(self, attr_key: str) -> Self:
        return self._with_attrs({name: value for name, value in self.attrs.items() if name != attr_key})

    def _with_attrs(self, attrs: Mapping[str, Any]) -> Self:
        function = type(self)(self.params, self.body, self.ret_type, self.type_params, attrs, self.span)
        function.remember_type(self.known_type)
        return function


class Let(Expr):
    """`var` is in scope in `body`, and in `value` too if that is a function."""

    __match_args__ = ("var", "value", "body")
    var: Var
    value: Expr
    body: Expr

    def __init__(self, variable: Var, value: Expr, body: Expr, span: Span | None = None) -> None:
        _variables([variable], "what a let binds")
        expressions([value, body], "each part of a let")
        self._build(span, var=variable, value=value, body=body)

    @property
    def children(self) -> Sequence[Expr]:
        return (self.var, self.value, self.body)

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        return Let(children[0], children[1], children[2], self.span)

    def _derive_type(self) -> Type | None:
        return self.body.checked_type if self.var.checked_type == self.value.checked_type else None


class If(Expr):
    __match_args__ = ("cond", "true_branch", "false_branch")
    cond: Expr
    true_branch: Expr
    false_branch: Expr

    def __init__(self, cond: Expr, true_branch: Expr, false_branch: Expr, span: Span | None = None) -> None:
        expressions([cond, true_branch, false_branch], "each part of an if")
        self._build(span, cond=cond, true_branch=true_branch, false_branch=false_branch)

    @property
    def children(self) -> Sequence[Expr]:
        return (self.cond, self.true_branch, self.false_branch)

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        return If(children[0], children[1], children[2], self.span)

    def _derive_type(self) -> Type | None:
        result = self.true_branch.checked_type
        return result if self.cond.checked_type == BOOL and result == self.false_branch.checked_type else None


class RefCreate(Expr):
    value: Expr

    def __init__(self, value: Expr, span: Span | None = None) -> None:
        self._build(span, value=expressions([value], "a reference's value")[0])

    @property
    def children(self) -> Sequence[Expr]:
        return (self.value,)

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        return RefCreate(children[0], self.span)

    def _derive_type(self) -> Type | None:
        return RefType(self.value.checked_type)


class RefRead(Expr):
    ref: Expr

    def __init__(self, ref: Expr, span: Span | None = None) -> None:
        self._build(span, ref=expressions([ref], "a reference")[0])

    @property
    def children(self) -> Sequence[Expr]:
        return (self.ref,)

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        return RefRead(children[0], self.span)

    def _derive_type(self) -> Type | None:
        return cell.value if isinstance(cell := self.ref.checked_type, RefType) else None


class RefWrite(Expr):
    ref: Expr
    value: Expr

    def __init__(self, ref: Expr, value: Expr, span: Span | None = None) -> None:
        expressions([ref, value], "a reference or its value")
        self._build(span, ref=ref, value=value)

    @property
    def children(self) -> Sequence[Expr]:
        return (self.ref, self.value)

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        return RefWrite(children[0], children[1], self.span)

    def _derive_type(self) -> Type | None:
        return TupleType(()) if self.ref.checked_type == RefType(self.value.checked_type) else None
