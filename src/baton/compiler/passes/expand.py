"""Replacing every operator that is a composition of others by that composition."""

from baton.compiler.passes.resolve_shapes import resolve_dynamic
from baton.ir import Call, Expr, Rules, Tuple, TupleGetItem, rewrite, rule
from baton.ops.base import Operator


@rule(Operator)
def expand_operator(call: Call) -> Expr | None:
    """op(x) -> the operators that define it"""
    expansion: Expr | None = call.attrs.expand(*call.args)
    return expansion


@rule(TupleGetItem)
def take_field(item: TupleGetItem) -> Expr | None:
    """(a, b)[0] -> a"""
    return item.tuple_value.fields[item.index] if isinstance(item.tuple_value, Tuple) else None


def expand_composites(body: Expr) -> Expr:
    return rewrite(body, Rules(resolve_dynamic(), expand_operator, take_field))
