"""The kinds of node that are stored field by field. The reader and the writer both follow this table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from baton.base.dims import Dim
from baton.ir import adt, expr, functional, types
from baton.ir.expr import Expr, Var
from baton.ir.node import DictAttrs
from baton.ir.relations import EnvFunc, TypeRelation
from baton.ir.span import SourceName, Span
from baton.ir.types import GlobalTypeVar, Type, TypeKind, TypeVar


@dataclass(frozen=True)
class InPlace:
    """A field whose value is written out as a string. Any other holds the number of a node."""

    read: Callable[[str], Any]


def flag(text: str) -> bool:
    return bool(int(text))


_NUMBER, _KIND, _SPAN = InPlace(int), InPlace(lambda text: TypeKind(int(text))), Span | None


class Record:
    """`fields` are the constructor's arguments, in order. Each has a class, a list of one class, or is InPlace."""

    def __init__(self, type_key: str, node: type, **fields: Any) -> None:
        self.type_key, self.node, self.fields = type_key, node, fields


SIZE = int | Dim

RECORDS = (
    Record(
        "Span", Span, source_name=SourceName | None, line=_NUMBER, end_line=_NUMBER, column=_NUMBER, end_column=_NUMBER
    ),
    Record("relay.TensorType", types.TensorType, shape=[SIZE], dtype=InPlace(str)),
    Record("TupleType", types.TupleType, fields=[Type]),
    Record("TypeVar", TypeVar, name_hint=str, kind=_KIND),
    Record("GlobalTypeVar", GlobalTypeVar, name_hint=str, kind=_KIND),
    Record("IncompleteType", types.IncompleteType, kind=_KIND),
    Record("FuncType", types.FuncType, arg_types=[Type], ret_type=Type, type_params=[TypeVar], type_constraints=[Type]),
    Record("TypeRelation", TypeRelation, func=EnvFunc, args=[Type], num_inputs=_NUMBER, attrs=object),
    Record("relay.RefType", types.RefType, value=Type),
    Record("TypeCall", types.TypeCall, func=Type, args=[Type]),
    Record("relay.Id", expr.Id, name_hint=str),
    Record("relay.Var", Var, vid=expr.Id, type_annotation=Type | None, span=_SPAN),
    Record("GlobalVar", expr.GlobalVar, name_hint=str),
    Record("relay.Constant", expr.Constant, data=_NUMBER, span=_SPAN),  # Its place in the list of tensors.
    Record("relay.Call", expr.Call, op=Expr, args=[Expr], attrs=object, type_args=[Type], span=_SPAN),
    Record("relay.Tuple", expr.Tuple, fields=[Expr], span=_SPAN),
    Record("relay.TupleGetItem", expr.TupleGetItem, tuple_value=Expr, index=_NUMBER, span=_SPAN),
    Record(
        "relay.Function",
        functional.Function,
        params=[Var],
        body=Expr,
        ret_type=Type | None,
        type_params=[TypeVar],
        attrs=DictAttrs | None,
        span=_SPAN,
    ),
    Record("relay.Let", functional.Let, var=Var, value=Expr, body=Expr, span=_SPAN),
    Record("relay.If", functional.If, cond=Expr, true_branch=Expr, false_branch=Expr, span=_SPAN),
    Record("relay.RefCreate", functional.RefCreate, value=Expr, span=_SPAN),
    Record("relay.RefRead", functional.RefRead, ref=Expr, span=_SPAN),
    Record("relay.RefWrite", functional.RefWrite, ref=Expr, value=Expr, span=_SPAN),
    Record("relay.Constructor", adt.Constructor, name_hint=str, inputs=[Type], belong_to=GlobalTypeVar, tag=_NUMBER),
    Record("relay.TypeData", adt.TypeData, header=GlobalTypeVar, type_vars=[TypeVar], constructors=[adt.Constructor]),
    Record("relay.PatternWildcard", adt.PatternWildcard),
    Record("relay.PatternVar", adt.PatternVar, var=Var),
    Record("relay.PatternTuple", adt.PatternTuple, patterns=[adt.Pattern]),
    Record("relay.PatternConstructor", adt.PatternConstructor, constructor=adt.Constructor, patterns=[adt.Pattern]),
    Record("relay.Clause", adt.Clause, lhs=adt.Pattern, rhs=Expr),
    Record("relay.Match", adt.Match, data=Expr, clauses=[adt.Clause], complete=InPlace(flag), span=_SPAN),
)
BY_KEY = {record.type_key: record for record in RECORDS}
_BY_CLASS = {record.node: record for record in RECORDS}

OWN_ATTRS = "baton.Attrs"  # Attributes that none of TVM's records can hold: their operator or type key, and a map.


def record_of(node: object) -> Record | None:
    return _BY_CLASS.get(type(node)) or next((_BY_CLASS[c] for c in type(node).__mro__ if c in _BY_CLASS), None)
