"""Floor division. As much as can be is divided out, and the rest becomes an atom."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from baton.base.dims.polynomials import (
    ANY,
    Atom,
    Monomial,
    Size,
    Symbol,
    dot,
    evaluate,
    from_terms,
    key_of,
    product,
    samples_of,
    substitute,
    symbols,
    terms_of,
)
from baton.base.dims.proving import nonnegative


class FloorDiv(Atom):
    """`numerator // divisor`, for a positive divisor."""

    __slots__ = ("divisor", "numerator")

    def __init__(self, numerator: Size, divisor: Size) -> None:
        pairs = zip(samples_of(numerator), samples_of(divisor), strict=True)
        samples = (None if a is None or b is None or b < 1 else a // b for a, b in pairs)
        super().__init__((1, key_of(numerator), key_of(divisor)), (numerator, divisor), samples)
        self.numerator, self.divisor = numerator, divisor
        self.is_nonnegative = nonnegative(numerator)
        if isinstance(divisor, int):
            self.lowers, self.uppers = ((numerator - divisor + 1, divisor),), ((numerator, divisor),)
        if (largest := _largest(numerator)) != numerator and all(s.extent is None for s in symbols(divisor)):
            self.uppers = ((largest // divisor, 1), *self.uppers)

    def __reduce__(self) -> tuple[Any, ...]:
        return FloorDiv, (self.numerator, self.divisor)

    def __repr__(self) -> str:
        return f"floordiv({self.numerator}, {self.divisor})"

    def _substitute(self, values: Mapping[Symbol, Size]) -> Size:
        divisor = substitute(self.divisor, values)
        # Native code takes 1 for a divisor below that too. The two must agree, or buffers would lie outside the arena.
        return floordiv(substitute(self.numerator, values), max(divisor, 1) if isinstance(divisor, int) else divisor)

    def _evaluate(self, values: Mapping[Symbol, int]) -> int:
        return evaluate(self.numerator, values) // max(evaluate(self.divisor, values), 1)


def ceildiv(a: Size, b: Size) -> Size:
    return floordiv(a + b - 1, b)


def floordiv(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b else 0  # A zero divisor arises only from indexing an empty tensor.
    if a is ANY or b is ANY:
        return ANY
    if isinstance(b, int) and b <= 1:
        return a if b == 1 else floordiv(-a, -b) if b else 0
    return _divide(a, b)


@lru_cache(maxsize=1 << 14)
def _divide(a: Size, b: Size) -> Size:
    quotient, rest = _long_division(a, b)
    if nonnegative(rest) and nonnegative(b - 1 - rest):
        return quotient
    if rest == 0 or rest == -1:
        return quotient + rest
    for factor in _factors(rest, b):  # (f*high + low) // (f*n) is high // n, when 0 <= low < f.
        high, low = _long_division(rest, factor)
        if nonnegative(low) and nonnegative(factor - 1 - low):
            return quotient + floordiv(high, _long_division(b, factor)[0])
    if isinstance(rest, FloorDiv):
        return quotient + floordiv(rest.numerator, rest.divisor * b)
    return quotient + FloorDiv(rest, b)


def _factors(a: Size, b: Size) -> list[Size]:
    """The proper factors of `b` that it shares with a term of `a`, largest first."""
    if len(terms_of(b)) != 1:
        return []
    [(atoms, factor)] = terms_of(b).items()
    shared = {
        (tuple(atom for atom in dict.fromkeys(atoms) if atom in other), math.gcd(factor, scale))
        for other, scale in terms_of(a).items()
        if other
    }
    ordered = sorted(shared, key=lambda term: (len(term[0]), term[1], [atom.key for atom in term[0]]), reverse=True)
    return [size for size in (from_terms(dict([term])) for term in ordered) if size != 1 and size != b]


def _long_division(a: Size, b: Size) -> tuple[Size, Size]:
    """Some `(q, r)` with `a == q * b + r`, moving into `q` every term that `b`'s leading term divides."""
    lead, lead_factor = max(terms_of(b).items(), key=lambda term: len(term[0]))
    quotient: dict[Monomial, int] = {}
    for atoms, factor in terms_of(a).items():
        rest = list(atoms)
        for atom in lead:
            if atom not in rest:
                break
            rest.remove(atom)
        else:
            if factor % lead_factor == 0 or not atoms:
                quotient[tuple(rest)] = factor // lead_factor
    q = from_terms(quotient)
    return q, dot((a, q), (1, -b))


def _largest(x: Size) -> Size:
    """An upper bound of `x` with its loop counters at their last values, or `x` itself if that is not simple."""
    total: Size = 0
    for atoms, factor in terms_of(x).items():
        if atoms and (factor < 0 or not all(atom.is_nonnegative for atom in atoms)):
            return x
        total += factor * product(a.uppers[0][0] if a.uppers and a.uppers[0][1] == 1 else a for a in atoms)
    return total
