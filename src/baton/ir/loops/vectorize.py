"""Turning scalar code that mentions a lane number into vector code."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile
from operator import add, mul

from baton.base import dims, dtypes
from baton.base.dims import Atom, Dim, Extreme, FloorDiv, Size, Symbol
from baton.ir.loops.expr import (
    REDUCTIONS,
    Apply,
    Bind,
    Branch,
    Buffer,
    Checked,
    Expr,
    Gather,
    Index,
    Load,
    NonNegative,
    Ramp,
    apply,
    branch,
    checked,
    index,
    less,
    maximum,
    select,
)
from baton.ir.loops.stmt import Scatter, Stmt, Store


@dataclass(frozen=True)
class Lanes:
    """The lanes of a vector loop. At least one is active; `mask` says which, unless all are."""

    symbol: Symbol
    count: int
    mask: Expr | None = None


class Vectorizer:
    """Evaluates an expression for all lanes at once. What is the same in every lane stays scalar."""

    def __init__(self, lanes: Lanes, varying: dict[Symbol, Expr] | None = None) -> None:
        self._lanes = lanes
        self._varying = varying or {lanes.symbol: Ramp("int64", lanes.count)}
        self._done: dict[Expr, Expr] = {}

    def store(self, buffer: Buffer, offset: Size, value: Expr) -> Stmt:
        if (first := self._contiguous(offset)) is not None:
            return Store(buffer, first, self.value(value), self._lanes.count, self._lanes.mask)
        if not self._varies(offset):  # Only one lane exists, or all write the same thing.
            return Store(buffer, offset, self._first_lane(self.value(value)))
        return Scatter(buffer, self._size(offset), self.value(value), self._lanes.mask)

    def value(self, expr: Expr) -> Expr:
        if expr not in self._done:
            self._done[expr] = self._vectorize(expr)
        return self._done[expr]

    def _vectorize(self, expr: Expr) -> Expr:
        count, mask = self._lanes.count, self._lanes.mask
        match expr:
            case Load(buffer=buffer, offset=offset) if self._varies(offset):
                if (first := self._contiguous(offset)) is not None:
                    return Load(expr.dtype, count, buffer, first, mask)
                return Gather(expr.dtype, count, buffer, self._size(offset), mask, self._places(offset))
            case Index(value=size):
                return self._size(size)
            case NonNegative(value=size) if self._varies(size):
                block = size // count  # Often the same in all lanes, and it has the sign of `size`.
                return self._size(size) >= 0 if self._varies(block) else less(-1, block)
            case Apply(operation=operation):
                args = tuple(map(self.value, expr.args))
                if operation in ("div", "rem") and expr.dtype in dtypes.INTEGERS and mask and args[1].lanes > 1:
                    args = args[0], select(mask, args[1], 1)  # A zero in an idle lane makes all lanes undefined.
                return Apply(expr.dtype, 1 if operation in REDUCTIONS else max(a.lanes for a in args), operation, args)
            case Branch():
                return self._branch(self.value(expr.condition), expr.then, expr.otherwise)
            case Bind(symbol=symbol):
                position = self.value(expr.value)
                if position.lanes > 1:
                    body = Vectorizer(self._lanes, self._varying | {symbol: position}).value(expr.body)
                    position = self._first_lane(position)  # It is checked even if the body never reads it.
                else:
                    body = self.value(expr.body)
                return Bind(body.dtype, body.lanes, symbol, position, body)
            case Checked():
                ok = self.value(expr.ok)
                return checked(self.value(expr.value), ok | ~mask if mask and ok.lanes > 1 else ok, expr.fault)
        return expr

    def _branch(self, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        if condition.lanes == 1:
            return branch(condition, self.value(then), self.value(otherwise))
        return select(condition, self._where(condition, then), self._where(~condition, otherwise))

    def _where(self, condition: Expr, expr: Expr) -> Expr:
        mask = condition & self._lanes.mask if self._lanes.mask else condition
        value = Vectorizer(replace(self._lanes, mask=mask), self._varying).value(expr)
        return branch(apply("reduce_or", mask), value, 0)

    def _varies(self, size: Size) -> bool:
        return not dims.symbols(size).isdisjoint(self._varying)

    def _contiguous(self, offset: Size) -> Size | None:
        """The first lane's offset, if the others follow it."""
        first = offset - self._lanes.symbol
        return None if self._varies(first) else first

    def _places(self, offset: Size) -> tuple[Size, ...]:
        lane, mask = self._lanes.symbol, self._lanes.mask
        count = self._lanes.count if mask is None else getattr(mask, "count", None)
        if not isinstance(count, int) or dims.symbols(offset) & self._varying.keys() != {lane}:
            return ()
        first = dims.substitute(offset, {lane: 0})
        if (step := dims.coefficient(offset, lane)) is not None:
            return tuple(first + number * step for number in range(count))
        places = (dims.substitute(offset, {lane: number}) for number in range(count))
        fixed = tuple(takewhile(lambda place: isinstance(place - first, int), places))
        return fixed if len(fixed) == count else ()

    def _first_lane(self, value: Expr) -> Expr:
        return value if value.lanes == 1 else Apply(value.dtype, 1, "first_lane", (value,))

    def _size(self, size: Size) -> Expr:
        if not isinstance(size, Dim) or not self._varies(size):
            return index(size)
        if isinstance(size, Atom):
            return self._atom(size)
        uniform: Size = 0
        varying = []
        for atoms, factor in size.terms.items():
            scale = factor * dims.product(atom for atom in atoms if not self._varies(atom))
            if factors := [self._atom(atom) for atom in atoms if self._varies(atom)]:
                varying.append(reduce(mul, factors) * index(scale))
            else:
                uniform += scale
        return reduce(add, varying, index(uniform))

    def _atom(self, atom: Atom) -> Expr:
        match atom:
            case FloorDiv():
                numerator, divisor = self._size(atom.numerator), maximum(self._size(atom.divisor), 1)
                if not atom.is_nonnegative:
                    numerator = select(numerator < 0, numerator - divisor + 1, numerator)
                return numerator / divisor
            case Extreme():
                return apply(atom.kind, *map(self._size, atom.operands))
        assert isinstance(atom, Symbol)
        return self._varying[atom]
