"""Algebraic data types: their declarations, constructors, and `match` with its patterns."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from baton.ir.expr import Expr, Var, expressions
from baton.ir.node import Node
from baton.ir.span import Span
from baton.ir.types import GlobalTypeVar, Type, TypeVar


class Constructor(Expr):
    name_hint: str
    inputs: tuple[Type, ...]
    belong_to: GlobalTypeVar
    tag: int  # Tells it from the constructors of every type; -1 until it is declared.

    def __init__(self, name_hint: str, inputs: Iterable[Type], belong_to: GlobalTypeVar) -> None:
        self._build(None, name_hint=name_hint, inputs=tuple(inputs), belong_to=belong_to, tag=-1)


@dataclass(frozen=True, eq=False, init=False)
class TypeData(Node):
    header: GlobalTypeVar
    type_vars: tuple[TypeVar, ...]
    constructors: tuple[Constructor, ...]

    def __init__(
        self, header: GlobalTypeVar, type_vars: Iterable[TypeVar], constructors: Iterable[Constructor]
    ) -> None:
        vars(self).update(header=header, type_vars=tuple(type_vars), constructors=tuple(constructors))
        first = (zlib.crc32(header.name_hint.encode()) % 0x7FFF + 1) << 16
        for tag, constructor in enumerate(self.constructors, first):
            vars(constructor)["tag"] = tag


class Pattern(Node):
    @property
    def variables(self) -> list[Var]:
        return []

    def with_variables(self, variables: Iterator[Var]) -> Pattern:
        """The same pattern, taking its variables in order from `variables`."""
        return self


@dataclass(frozen=True, eq=False)
class PatternWildcard(Pattern):
    pass


@dataclass(frozen=True, eq=False)
class PatternVar(Pattern):
    var: Var

    @property
    def variables(self) -> list[Var]:
        return [self.var]

    def with_variables(self, variables: Iterator[Var]) -> Pattern:
        return PatternVar(next(variables))


@dataclass(frozen=True, eq=False, init=False)
class PatternTuple(Pattern):
    patterns: tuple[Pattern, ...]

    def __init__(self, patterns: Iterable[Pattern] | None = None) -> None:
        vars(self).update(patterns=tuple(patterns or ()))

    @property
    def variables(self) -> list[Var]:
        return [variable for pattern in self.patterns for variable in pattern.variables]

    def with_variables(self, variables: Iterator[Var]) -> Pattern:
        return PatternTuple([pattern.with_variables(variables) for pattern in self.patterns])


@dataclass(frozen=True, eq=False, init=False)
class PatternConstructor(Pattern):
    constructor: Constructor
    patterns: tuple[Pattern, ...]

    def __init__(self, constructor: Constructor, patterns: Iterable[Pattern] | None = None) -> None:
        vars(self).update(constructor=constructor, patterns=tuple(patterns or ()))

    @property
    def variables(self) -> list[Var]:
        return PatternTuple(self.patterns).variables

    def with_variables(self, variables: Iterator[Var]) -> Pattern:
        return PatternConstructor(self.constructor, [pattern.with_variables(variables) for pattern in self.patterns])


@dataclass(frozen=True, eq=False)
class Clause(Node):
    lhs: Pattern
    rhs: Expr


class Match(Expr):
    data: Expr
    clauses: tuple[Clause, ...]
    complete: bool  # Whether the clauses must cover every value.

    def __init__(self, data: Expr, clauses: Iterable[Clause], complete: bool = True, span: Span | None = None) -> None:
        clauses = tuple(clauses)
        expressions([data, *(clause.rhs for clause in clauses)], "each part of a match")
        self._build(span, data=data, clauses=clauses, complete=complete)

    @property
    def children(self) -> Sequence[Expr]:
        return (self.data, *(node for clause in self.clauses for node in (*clause.lhs.variables, clause.rhs)))

    def _rebuild(self, children: Sequence[Any]) -> Expr:
        rest = iter(children[1:])
        clauses = [Clause(clause.lhs.with_variables(rest), next(rest)) for clause in self.clauses]
        return Match(children[0], clauses, self.complete, self.span)
