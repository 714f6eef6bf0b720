"""The short ways to write patterns."""

from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import DTypeLike

from baton.base.dims import Size
from baton.ir.expr import Expr, Op
from baton.ir.patterns import nodes as p
from baton.ir.patterns.nodes import DFPattern
from baton.ir.types import Type


def wildcard() -> p.WildcardPattern:
    """Anything."""
    return p.WildcardPattern()


def is_op(op_name: str) -> p.ExprPattern:
    """The operator of this name. Call the pattern to match a call of it."""
    return p.ExprPattern(Op.get(op_name))


def is_var(name: str = "") -> p.VarPattern:
    """A variable of this name, or of any."""
    return p.VarPattern(name)


def is_constant() -> p.ConstantPattern:
    return p.ConstantPattern()


def is_expr(expr: Expr) -> p.ExprPattern:
    """Whatever is structurally equal to `expr`."""
    return p.ExprPattern(expr)


def is_tuple(fields: Iterable[DFPattern] | None) -> p.TuplePattern:
    """A tuple of these fields, or with None, of any."""
    return p.TuplePattern(fields)


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> p.TupleGetItemPattern:
    """The field at `index`, or any field."""
    return p.TupleGetItemPattern(tuple_value, index)


def is_if(cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> p.IfPattern:
    return p.IfPattern(cond, true_branch, false_branch)


def is_let(var: DFPattern, value: DFPattern, body: DFPattern) -> p.LetPattern:
    return p.LetPattern(var, value, body)


def has_type(ttype: Type, pattern: DFPattern | None = None) -> p.TypePattern:
    return p.TypePattern(pattern or wildcard(), ttype)


def has_dtype(dtype: DTypeLike, pattern: DFPattern | None = None) -> p.DataTypePattern:
    return p.DataTypePattern(pattern or wildcard(), dtype)


def has_shape(shape: Iterable[Size], pattern: DFPattern | None = None) -> p.ShapePattern:
    return p.ShapePattern(pattern or wildcard(), shape)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> p.AttrPattern:
    """An operator, a call or a function that has at least these attributes."""
    return p.AttrPattern(pattern or wildcard(), attrs)


def dominates(parent: DFPattern, path: DFPattern, child: DFPattern) -> p.DominatorPattern:
    """A `child` in which all uses of one `parent` end, with only nodes that match `path` between the two."""
    return p.DominatorPattern(parent, path, child)
