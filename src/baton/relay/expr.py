"""Expressions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from baton import ir
from baton.base.errors import TypeCheckError
from baton.ir import (
    Call,
    Constant,
    Expr,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
    const,
    var,
)

__all__ = [
    "Call",
    "CallWithFields",
    "Constant",
    "Expr",
    "GlobalVar",
    "If",
    "IfWithFields",
    "Let",
    "LetWithFields",
    "RefCreate",
    "RefRead",
    "RefWrite",
    "Tuple",
    "TupleGetItem",
    "TupleGetItemWithFields",
    "TupleWithFields",
    "TupleWrapper",
    "Var",
    "bind",
    "const",
    "var",
]


class TupleWrapper:
    """The several results of an operator, to index or unpack."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        return self.tuple_value

    def astext(self) -> str:
        return self.tuple_value.astext()

    def astype(self, _: object) -> Expr:
        raise TypeCheckError("astype converts one tensor; index the tuple first")

    def __getitem__(self, index: int) -> Expr:
        if not -self.size <= index < self.size:
            raise IndexError(f"there is no result {index}; the operator gives {self.size}")
        return TupleGetItem(self.tuple_value, range(self.size)[index], self.tuple_value.span)

    def __iter__(self) -> Iterator[Expr]:
        return map(self.__getitem__, range(self.size))

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"TupleWrapper({self.tuple_value!r}, {self.size})"


def bind(expr: Expr, binds: Mapping[Var, Expr]) -> Any:
    """Replace free variables. A function loses the parameters that are bound, and gains the variables that come in."""
    is_function = isinstance(expr, ir.Function)
    body = expr.body if isinstance(expr, ir.Function) else expr
    for node in ir.post_order(body):
        for variable in ir.traversal.binders(node):
            if variable in binds:
                raise TypeCheckError(f"%{variable.name_hint} cannot be replaced: the expression itself binds it")
    body = ir.substitute(body, binds)
    if not is_function:
        return body
    assert isinstance(expr, ir.Function)
    params = [param for param in expr.params if param not in binds]
    if body is expr.body and len(params) == len(expr.params):
        return expr
    known = {*params, *ir.free_vars(expr)}
    params += [variable for variable in ir.free_vars(body) if variable not in known]
    return ir.Function(params, body, expr.ret_type, expr.type_params, expr.attrs, expr.span)


_Node = TypeVar("_Node", bound=Expr)
_FIELDS = {"ty_params": "type_params", "variable": "var"}


def with_fields(node: _Node, names: str, args: Sequence[Any], changes: Mapping[str, Any]) -> _Node:
    """`node` with the fields that are given, by name or in the order of `names`. A virtual device has no effect."""
    if unknown := changes.keys() - set(names.split()):
        raise TypeError(f"{type(node).__name__} has no field {min(unknown)!r}")
    given = {**dict(zip(names.split(), args, strict=False)), **changes}
    fields = [
        getattr(node, _FIELDS.get(name, name)) if given.get(name) is None else given[name]
        for name in names.split()
        if name != "virtual_device"
    ]
    return type(node)(*fields)


def CallWithFields(call: Call, *args: Any, **changes: Any) -> Call:
    return with_fields(call, "op args attrs type_args virtual_device span", args, changes)


def TupleWithFields(tup: Tuple, *args: Any, **changes: Any) -> Tuple:
    return with_fields(tup, "fields virtual_device span", args, changes)


def TupleGetItemWithFields(tuple_get_item: TupleGetItem, *args: Any, **changes: Any) -> TupleGetItem:
    return with_fields(tuple_get_item, "tuple_value index virtual_device span", args, changes)


def LetWithFields(let: Let, *args: Any, **changes: Any) -> Let:
    return with_fields(let, "variable value body virtual_device span", args, changes)


def IfWithFields(if_expr: If, *args: Any, **changes: Any) -> If:
    return with_fields(if_expr, "cond true_branch false_branch virtual_device span", args, changes)
