"""Minima and maxima. One that the prover cannot settle becomes an atom."""

from collections.abc import Mapping
from typing import Any

from baton.base.dims.polynomials import ANY, Atom, Size, Symbol, evaluate, key_of, samples_of, substitute
from baton.base.dims.proving import nonnegative


class Extreme(Atom):
    """The smaller (`kind` "min") or the larger ("max") of two values."""

    __slots__ = ("kind", "operands")

    def __init__(self, kind: str, a: Size, b: Size) -> None:
        self.kind, self.operands = kind, sorted((a, b), key=key_of)
        pairs = zip(samples_of(a), samples_of(b), strict=True)
        samples = (None if x is None or y is None else (min if kind == "min" else max)(x, y) for x, y in pairs)
        super().__init__((2, kind, *map(key_of, self.operands)), self.operands, samples)
        self.is_nonnegative = (all if kind == "min" else any)(map(nonnegative, self.operands))
        bounds = tuple((operand, 1) for operand in self.operands)
        self.lowers, self.uppers = ((), bounds) if kind == "min" else (bounds, ())

    def __reduce__(self) -> tuple[Any, ...]:
        return Extreme, (self.kind, *self.operands)

    def __repr__(self) -> str:
        return f"{self.kind}({self.operands[0]}, {self.operands[1]})"

    def _substitute(self, values: Mapping[Symbol, Size]) -> Size:
        return (minimum if self.kind == "min" else maximum)(*(substitute(x, values) for x in self.operands))

    def _evaluate(self, values: Mapping[Symbol, int]) -> int:
        a, b = self.operands
        return (min if self.kind == "min" else max)(evaluate(a, values), evaluate(b, values))


def minimum(a: Size, b: Size) -> Size:
    if a is ANY or b is ANY:
        return ANY
    return a if nonnegative(b - a) else b if nonnegative(a - b) else Extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    if a is ANY or b is ANY:
        return ANY
    return a if nonnegative(a - b) else b if nonnegative(b - a) else Extreme("max", a, b)


def is_negative(x: Size) -> Size:
    """1 if it is, and otherwise 0. A product with it chooses between two sizes."""
    return 0 if nonnegative(x) else 1 if nonnegative(-x - 1) else minimum(maximum(-x, 0), 1)
