"""What the partial evaluator knows of a value, and the blocks of the program that it leaves behind."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from baton import ir
from baton.compiler.passes.bindings import Binding
from baton.ir import Expr, Type, Var


class Block:
    """A scope of the residual program: a function's body, or an arm of a choice that is made at run time."""

    def __init__(self, around: Block | None = None) -> None:
        self.function: Block = around.function if around else self
        self.bindings: list[Binding] = []
        self.unwritten: list[Cell] = []  # Created with their first contents, and yet to be given their latest.


@dataclass(eq=False)
class Frame:
    """One unfolding of a function: what its variables and its type parameters stand for."""

    parent: Frame | None = None
    types: dict[Type, Type] = field(default_factory=dict)
    values: dict[Expr, Value] = field(default_factory=dict)
    function: ir.Function | None = None

    def __getitem__(self, variable: Var) -> Value:
        frame = self
        while variable not in frame.values and frame.parent:
            frame = frame.parent
        return self.values.setdefault(variable, frame.values.get(variable, variable))

    def type_of(self, node: Expr) -> Type:
        return node.checked_type.substitute(self.types) if self.types else node.checked_type


@dataclass(eq=False)
class Static:
    """A value that is known by its parts. It enters the residual program only if something there needs it."""

    source: Expr
    frame: Frame
    home: Block
    residual: Expr | None = field(default=None, kw_only=True)


@dataclass(eq=False)
class Record(Static):
    """A tuple, or a value of a data type."""

    fields: Sequence[Value]
    constructor: ir.Constructor | None = None


@dataclass(eq=False)
class Closure(Static):
    source: ir.Function


@dataclass(eq=False)
class Cell(Static):
    """A reference. Its contents are known only until it has a `residual`, through which anything may write."""

    first: Value
    latest: Value


Value = Static | Expr  # The expression is a constant, a variable, a global, a constructor or a sealed function.

_SMALL_BYTES = 64


def fingerprint(value: Value) -> Hashable:
    """Equal for values of which the same is known."""
    if isinstance(value, ir.Constant) and value.value.nbytes <= _SMALL_BYTES:
        return value.value.tobytes()
    return None if isinstance(value, Var) else value


def matches(pattern: ir.Pattern, value: Value, frame: Frame) -> bool | None:
    """None if only the running program can tell."""
    if isinstance(pattern, ir.PatternVar):
        frame.values[pattern.var] = value
    if not isinstance(pattern, ir.PatternTuple | ir.PatternConstructor):
        return True
    if not isinstance(value, Record):
        return None
    if isinstance(pattern, ir.PatternConstructor) and pattern.constructor is not value.constructor:
        return False
    answers = {matches(part, item, frame) for part, item in zip(pattern.patterns, value.fields, strict=True)}
    return False if False in answers else None if None in answers else True


def type_arguments(function: ir.Function, used_as: Type) -> dict[Type, Type]:
    """What the type parameters of `function` stand for where it is used with a type that has none."""
    found: dict[Type, Type] = {}
    pairs = [(function.checked_type, used_as)]
    while pairs:
        generic, actual = pairs.pop()
        if generic in function.type_params:
            found[generic] = actual
        elif not (isinstance(actual, ir.FuncType) and actual.type_params):  # A generic argument decides nothing.
            pairs += zip(generic.children, actual.children, strict=False)
    return found
