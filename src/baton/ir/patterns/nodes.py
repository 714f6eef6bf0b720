"""The patterns themselves. One that stands in several places of another must match the same node in all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from baton.base import dtypes
from baton.base.dims import Size
from baton.base.errors import BatonError
from baton.ir.expr import Expr, Op
from baton.ir.node import DictAttrs, Node
from baton.ir.types import TensorType, Type


class DFPattern(Node):
    """A description of part of a dataflow graph."""

    @property
    def children(self) -> Sequence[DFPattern]:
        values = (value if isinstance(value, tuple) else (value,) for value in vars(self).values())
        return [part for parts in values for part in parts if isinstance(part, DFPattern)]

    def __call__(self, *args: DFPattern | None) -> CallPattern:
        """A call of what this matches. A lone `None` stands for any arguments."""
        return CallPattern(self, None if args == (None,) else _patterns(args))

    def __or__(self, other: DFPattern) -> AltPattern:
        return AltPattern(self, other)

    def __add__(self, other: DFPattern) -> CallPattern:
        return ExprPattern(Op.get("add"))(self, other)

    def __sub__(self, other: DFPattern) -> CallPattern:
        return ExprPattern(Op.get("subtract"))(self, other)

    def __mul__(self, other: DFPattern) -> CallPattern:
        return ExprPattern(Op.get("multiply"))(self, other)

    def __truediv__(self, other: DFPattern) -> CallPattern:
        return ExprPattern(Op.get("divide"))(self, other)

    def has_attr(self, attrs: Mapping[str, Any]) -> AttrPattern:
        return AttrPattern(self, attrs)

    def has_type(self, ttype: Type) -> TypePattern:
        return TypePattern(self, ttype)

    def has_dtype(self, dtype: DTypeLike) -> DataTypePattern:
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Iterable[Size]) -> ShapePattern:
        return ShapePattern(self, shape)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> AltPattern:
        """This pattern, alone or followed by what `option_constructor` builds on it."""
        return self | option_constructor(self)

    def dominates(self, parent: DFPattern, path: DFPattern | None = None) -> DominatorPattern:
        return DominatorPattern(parent, WildcardPattern() if path is None else path, self)

    def match(self, expr: Expr) -> bool:
        from baton.ir.patterns.matcher import match

        return match(self, expr)

    def partition(
        self, expr: Expr, attrs: Mapping[str, Any] | None = None, check: Callable[[Any], Any] | None = None
    ) -> Expr:
        from baton.ir.patterns.partitioning import partition

        return partition(self, expr, attrs, check)

    def astext(self, show_meta_data: bool = True, annotate: Callable[[Any], str] | None = None) -> str:
        """One line for each pattern that this one is made of, and for itself."""
        numbers = {pattern: number for number, pattern in enumerate(parts_of(self))}

        def show(value: Any) -> str:
            if isinstance(value, tuple):
                return f"[{', '.join(map(show, value))}]"
            if isinstance(value, DFPattern):
                return f"%{numbers[value]}"
            return value.name if isinstance(value, Op) else repr(value)

        return "\n".join(
            f"%{number} = {type(pattern).__name__}({', '.join(map(show, vars(pattern).values()))})"
            for pattern, number in numbers.items()
        )

    def __repr__(self) -> str:
        return self.astext()


def parts_of(root: DFPattern) -> list[DFPattern]:
    """Every pattern in `root` once, children first and from left to right."""
    order, seen = [], {root}
    stack = [(root, iter(root.children))]
    while stack:
        if (child := next((child for child in stack[-1][1] if child not in seen), None)) is None:
            order.append(stack.pop()[0])
        else:
            seen.add(child)
            stack.append((child, iter(child.children)))
    return order


def _patterns(values: Iterable[Any]) -> tuple[DFPattern, ...]:
    patterns = tuple(values)
    for value in patterns:
        if not isinstance(value, DFPattern):
            fix = "; is_expr makes a pattern of an expression" if isinstance(value, Expr) else ""
            raise BatonError(f"a pattern is made of patterns, not of {type(value).__name__}{fix}")
    return patterns


class WildcardPattern(DFPattern):
    """Anything, until it is redirected."""

    pattern: DFPattern | None = None

    def redirect_to(self, pat: DFPattern) -> None:
        """Stand for `pat` from here on. If `pat` holds this wildcard, each repetition is matched on its own."""
        [self.pattern] = _patterns([pat])


class ExprPattern(DFPattern):
    """An operator, or whatever is structurally equal to an expression."""

    def __init__(self, expr: Expr) -> None:
        if not isinstance(expr, Expr):
            raise BatonError(f"is_expr takes an expression, not {type(expr).__name__}")
        self.expr = expr


class VarPattern(DFPattern):
    """A variable of this name, or of any if the name is empty."""

    def __init__(self, name_hint: str = "") -> None:
        self.name = name_hint


class ConstantPattern(DFPattern):
    """Any constant."""


class CallPattern(DFPattern):
    """A call. With `args` None, it may have any arguments."""

    def __init__(self, op: DFPattern, args: Iterable[DFPattern] | None) -> None:
        [self.op] = _patterns([op])
        self.args = None if args is None else _patterns(args)


class FunctionPattern(DFPattern):
    """A function. With `params` None, it may have any parameters."""

    def __init__(self, params: Iterable[DFPattern] | None, body: DFPattern) -> None:
        self.params = None if params is None else _patterns(params)
        [self.body] = _patterns([body])


class IfPattern(DFPattern):
    """A choice between two branches."""

    def __init__(self, cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> None:
        self.cond, self.true_branch, self.false_branch = _patterns([cond, true_branch, false_branch])


class LetPattern(DFPattern):
    """The binding of a variable."""

    def __init__(self, var: DFPattern, value: DFPattern, body: DFPattern) -> None:
        self.var, self.value, self.body = _patterns([var, value, body])


class TuplePattern(DFPattern):
    """A tuple. With `fields` None, it may have any fields."""

    def __init__(self, fields: Iterable[DFPattern] | None) -> None:
        self.fields = None if fields is None else _patterns(fields)

    def __getitem__(self, index: int) -> DFPattern:
        return (self.fields or ())[index]

    def __len__(self) -> int:
        return len(self.fields or ())

    def __bool__(self) -> bool:
        return True


class TupleGetItemPattern(DFPattern):
    """A field of a tuple: the one at `index`, or any."""

    def __init__(self, tuple_value: DFPattern, index: int | None = None) -> None:
        [self.tuple] = _patterns([tuple_value])
        self.index = -1 if index is None else index


class AltPattern(DFPattern):
    """Either of two patterns; `left`, where both would do."""

    def __init__(self, left: DFPattern, right: DFPattern) -> None:
        self.left, self.right = _patterns([left, right])


class Constraint(DFPattern):
    """What `pattern` matches, if it meets a further condition."""

    def __init__(self, pattern: DFPattern) -> None:
        [self.pattern] = _patterns([pattern])


class TypePattern(Constraint):
    def __init__(self, pattern: DFPattern, ttype: Type) -> None:
        super().__init__(pattern)
        self.type = ttype


class DataTypePattern(Constraint):
    def __init__(self, pattern: DFPattern, dtype: DTypeLike) -> None:
        super().__init__(pattern)
        self.dtype = dtypes.name_of(dtype)


class ShapePattern(Constraint):
    def __init__(self, pattern: DFPattern, shape: Iterable[Size]) -> None:
        super().__init__(pattern)
        self.shape = TensorType(shape).shape


class AttrPattern(Constraint):
    """An operator, a call or a function that has at least these attributes."""

    def __init__(self, pattern: DFPattern, attrs: Mapping[str, Any]) -> None:
        super().__init__(pattern)
        self.attrs = DictAttrs(attrs)


class DominatorPattern(DFPattern):
    """A `child` that is computed from one `parent`, by way of nodes that each match `path`.

    Variables and constants may join in on the way, and every use of the parent must lead to the child.
    """

    def __init__(self, parent: DFPattern, path: DFPattern, child: DFPattern) -> None:
        self.parent, self.path, self.child = _patterns([parent, path, child])
