"""Integers as polynomials over symbols, floor divisions, minima and maxima, always in one normal form.

A value that is known is a plain `int`. `a % b` is kept as `a - b * (a // b)`, so splitting an index into
coordinates and joining them again cancels with no rule for it.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from baton.base.errors import OpenSizeError

Monomial: TypeAlias = "tuple[Atom, ...]"  # A sorted product; () is the constant term.
_Bound: TypeAlias = "tuple[Size, int]"  # A fraction: numerator and positive denominator.
_Samples: TypeAlias = tuple[int | None, ...]  # The values at each of `_POINTS`; None where there is none.

# Most of what the prover is asked is false, and a counterexample is far cheaper than the search for a proof. It tries
# these points: how far each loop has come, in halves, and how large the free symbols may be.
_POINTS = ((0, 4093), (2, 4091), (0, 3), (1, 1021))
NO_SAMPLES: _Samples = (None,) * len(_POINTS)

_by_key = attrgetter("key")
_serials = itertools.count(1)


class Dim:
    """A sum of products of atoms. `==` compares normal forms."""

    __slots__ = ("_hash", "symbols", "terms")
    __array_priority__ = 1000  # A NumPy integer on the left defers to this class.

    terms: Mapping[Monomial, int]
    symbols: frozenset[Symbol]
    _hash: int  # Zero until it is wanted.

    def __init__(self, terms: Mapping[Monomial, int], symbols: frozenset[Symbol]) -> None:
        """`terms` are in normal form already: `from_terms` takes any."""
        self.terms, self.symbols, self._hash = terms, symbols, 0

    @property
    def key(self) -> tuple[Any, ...]:
        """Orders and identifies values, the same way in every process."""
        return 3, tuple((tuple(map(_by_key, atoms)), factor) for atoms, factor in self.terms.items())

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(tuple(self.terms.items()))
        return self._hash

    def _is_like(self, other: object) -> bool:
        return type(other) is Dim and self.terms == other.terms

    def __eq__(self, other: object) -> bool:
        return self is other or self._is_like(other) or _as_data("eq", self, other)

    def __ne__(self, other: object) -> bool:
        return self is not other and not self._is_like(other) and _as_data("ne", self, other)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """An atom is a key among its own terms, so it has to be made again, not filled in."""
        return from_terms, (self.terms,)

    if not TYPE_CHECKING:  # Type checkers should still object.

        def _refuse(self, other: object = 0) -> Any:
            if not isinstance(other, int | float | Dim):
                return NotImplemented
            raise OpenSizeError(f"the size {self} is not known until the model runs")

        def _on_data(name: str, reflected: bool = False) -> Any:
            def method(self: Dim, other: object) -> Any:
                result = _as_data(name, other, self) if reflected else _as_data(name, self, other)
                return self._refuse(other) if result is NotImplemented else result

            return method

        __index__ = _refuse
        __lt__, __le__, __gt__, __ge__, __truediv__ = map(_on_data, ("lt", "le", "gt", "ge", "truediv"))
        __and__, __or__, __xor__, __lshift__, __rshift__ = map(_on_data, ("and", "or", "xor", "lshift", "rshift"))
        __rtruediv__, __rlshift__, __rrshift__ = map(_on_data, ("truediv", "lshift", "rshift"), [True] * 3)

        def astype(self, dtype: str) -> Any:
            """The size as data, if it holds a variable of a tensor expression."""
            owner = next((symbol for symbol in self.symbols if symbol.operate), None)
            return owner.convert(self, dtype) if owner else self._refuse()

    def __add__(self, other: Size) -> Size:
        if isinstance(other, Dim):
            return self._add_multiple(other, 1)
        if not isinstance(other, int):
            return _as_data("add", self, other)
        if not other or self is ANY:
            return self
        terms = dict(self.terms)  # Lowering mostly adds and multiplies by numbers, which keeps the terms in order.
        if constant := terms.pop((), 0) + other:
            terms[()] = constant
        return _from_ordered(terms, self.symbols)

    def _add_multiple(self, other: Dim, times: int) -> Size:
        if self is ANY or other is ANY:
            return ANY
        terms = dict(self.terms)
        for atoms, factor in other.terms.items():
            terms[atoms] = terms.get(atoms, 0) + times * factor
        return from_terms(terms, self.symbols | other.symbols)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            if other in (0, 1) or self is ANY:
                return self if other else 0
            return _from_ordered({atoms: factor * other for atoms, factor in self.terms.items()}, self.symbols)
        return dot([self], [other]) if isinstance(other, Dim) else _as_data("mul", self, other)

    def __radd__(self, other: int) -> Size:
        return self + other

    def __rmul__(self, other: int) -> Size:
        return self * other

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        if isinstance(other, Dim):
            return self._add_multiple(other, -1)
        return self + -other if isinstance(other, int) else _as_data("sub", self, other)

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other) if isinstance(other, int | Dim) else _as_data("floordiv", self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: int) -> Size:
        return other - self * (other // self)

    def __repr__(self) -> str:
        text = ""
        for atoms, factor in self.terms.items():
            parts = ([] if abs(factor) == 1 and atoms else [str(abs(factor))]) + [repr(atom) for atom in atoms]
            text += (" - " if factor < 0 else " + ") + "*".join(parts)
        return text[3:] if text.startswith(" + ") else f"-{text[3:]}"

    def _substitute(self, values: Mapping[Symbol, Size]) -> Size:
        total: dict[Monomial, int] = {}
        for atoms, factor in self.terms.items():
            term = product(substitute(atom, values) for atom in atoms)
            if term is ANY:
                return ANY
            for new_atoms, scale in terms_of(term).items():
                total[new_atoms] = total.get(new_atoms, 0) + factor * scale
        return from_terms(total)

    def _evaluate(self, values: Mapping[Symbol, int]) -> int:
        """Many times quicker than `_substitute`. A decoder meets new sizes with every token."""
        total = 0
        for atoms, term in self.terms.items():
            for atom in atoms:
                term *= atom._evaluate(values)
            total += term
        return total


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]


class Atom(Dim):
    """A factor that the polynomial form cannot see into, with the bounds that the prover may use for it."""

    __slots__ = ("is_nonnegative", "key", "lowers", "samples", "uppers")

    key: tuple[Any, ...]
    is_nonnegative: bool
    lowers: tuple[_Bound, ...]
    uppers: tuple[_Bound, ...]
    samples: _Samples

    def __init__(self, key: tuple[Any, ...], parts: Iterable[Size], samples: Iterable[int | None]) -> None:
        self.key, self._hash, self.samples = key, hash(key), tuple(samples)
        self.terms = {(self,): 1}
        self.symbols = frozenset().union(*map(symbols, parts))
        self.is_nonnegative, self.lowers, self.uppers = True, (), ()

    def __hash__(self) -> int:
        return self._hash

    def _is_like(self, other: object) -> bool:
        return isinstance(other, Atom) and self._hash == other._hash and self.key == other.key


class Symbol(Atom):
    """A non-negative unknown. Those of one name are the same, unless made by `fresh`."""

    __slots__ = ("extent", "name")

    # The variables of tensor expressions have one: it does to a size what only data can, such as to compare it.
    operate: ClassVar[Any] = None

    def __init__(self, name: str, _serial: int = 0, _extent: Size | None = None) -> None:
        if _extent is None:
            seed = zlib.crc32(name.encode(errors="replace")) + 7919 * _serial
            samples: list[int | None] = [seed % limit + 1 for _, limit in _POINTS]
        else:
            counts = zip(samples_of(_extent), _POINTS, strict=True)
            samples = [(count - 1) * halves // 2 if count and count > 0 else None for count, (halves, _) in counts]
        super().__init__((0, _serial, name), (), samples)
        self.name, self.extent, self.symbols = name, _extent, frozenset([self])
        if _extent is not None:
            self.uppers = ((_extent - 1, 1),)

    @staticmethod
    def fresh(name: str, extent: Size | None = None) -> Symbol:
        """A symbol unlike any other, known to lie in `range(extent)`."""
        return Symbol(name, next(_serials), extent)

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, self.key[1], self.extent)

    def __repr__(self) -> str:
        return self.name

    def _substitute(self, values: Mapping[Symbol, Size]) -> Size:
        return values[self]

    def _evaluate(self, values: Mapping[Symbol, int]) -> int:
        return values[self]


class Unknown(Atom):
    """Relay's `Any`: a size with no name. Two of them need not be equal, so nothing follows from one."""

    __slots__ = ()

    def __new__(cls) -> Unknown:
        """There is one, so that `is ANY` finds it."""
        return globals().get("ANY") or super().__new__(cls)

    def __init__(self) -> None:
        super().__init__((5,), (), NO_SAMPLES)

    def __reduce__(self) -> str:
        return "ANY"

    def __repr__(self) -> str:
        return "?"

    def _evaluate(self, values: Mapping[Symbol, int]) -> int:
        raise KeyError(self)


def _floordiv(a: Size, b: Size) -> Size:
    from baton.base.dims.division import floordiv  # It needs the prover, which needs polynomials.

    return floordiv(a, b)


def _as_data(name: str, left: Any, right: Any) -> Any:
    for side in (left, right):
        for symbol in side.symbols if isinstance(side, Dim) else ():
            if symbol.operate:
                return symbol.operate(name, left, right)
    return NotImplemented


def terms_of(x: Size) -> Mapping[Monomial, int]:
    return x.terms if isinstance(x, Dim) else {(): x}


def key_of(x: Size) -> tuple[Any, ...]:
    return x.key if isinstance(x, Dim) else (4, x)


def samples_of(x: Size) -> _Samples:
    return tuple(_sample(x, point) for point in range(len(_POINTS))) if isinstance(x, Dim) else (x,) * len(_POINTS)


def is_ever_negative(x: Dim) -> bool:
    """Whether one of the sample points shows that it can be."""
    return any((_sample(x, point) or 0) < 0 for point in range(len(_POINTS)))


def _sample(x: Dim, point: int) -> int | None:
    total = 0
    for atoms, term in x.terms.items():
        for atom in atoms:
            if (value := atom.samples[point]) is None:
                return None
            term *= value
        total += term
    return total


def from_terms(terms: Mapping[Monomial, int], symbols: frozenset[Symbol] | None = None) -> Size:
    """The sum of each product of atoms times its factor. `symbols` are those of all the terms, if they are at hand."""
    if 0 in terms.values():
        terms, symbols = {atoms: factor for atoms, factor in terms.items() if factor}, None
    terms = dict(sorted(terms.items(), key=_term_order) if len(terms) > 1 else terms)
    if symbols is None:
        symbols = frozenset().union(*[atom.symbols for atoms in terms for atom in atoms])
    return _from_ordered(terms, symbols)


def _term_order(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    atoms = term[0]
    return (False, atoms[0].key) if len(atoms) == 1 else (not atoms, *map(_by_key, atoms))


def _from_ordered(terms: Mapping[Monomial, int], symbols: frozenset[Symbol]) -> Size:
    if len(terms) > 1:
        return Dim(terms, symbols)
    atoms, factor = next(iter(terms.items()), ((), 0))
    return factor if not atoms else atoms[0] if len(atoms) == factor == 1 else Dim(terms, symbols)


def symbols(x: Size) -> frozenset[Symbol]:
    return x.symbols if isinstance(x, Dim) else frozenset()


def total(sizes: Iterable[Size]) -> Size:
    """`sum`, in time that is linear in the number of terms."""
    terms: dict[Monomial, int] = {}
    for size in sizes:
        if size is ANY:
            return ANY
        for atoms, factor in terms_of(size).items():
            terms[atoms] = terms.get(atoms, 0) + factor
    return from_terms(terms)


def dot(xs: Iterable[Size], ys: Iterable[Size]) -> Size:
    """The sum of the products, with no partial sums on the way."""
    terms: dict[Monomial, int] = {}
    for x, y in zip(xs, ys, strict=True):
        if x is ANY or y is ANY:
            return ANY
        rights = y.terms.items() if isinstance(y, Dim) else (((), y),) if y else ()
        for left, a in x.terms.items() if isinstance(x, Dim) else (((), x),) if x else ():
            for right, b in rights:
                atoms = tuple(sorted(left + right, key=_by_key)) if left and right else left + right
                terms[atoms] = terms.get(atoms, 0) + a * b
    return from_terms(terms)


def product(sizes: Iterable[Size]) -> Size:
    number = 1
    rest: Size | None = None
    for size in sizes:
        if isinstance(size, Dim):
            rest = size if rest is None else rest * size
        else:
            number *= size
    return number if rest is None else rest * number


def substitute(x: Size, values: Mapping[Symbol, Size]) -> Size:
    return x._substitute(values) if isinstance(x, Dim) and any(map(values.__contains__, x.symbols)) else x


def evaluate(x: Size, values: Mapping[Symbol, int]) -> int:
    try:
        return x._evaluate(values) if isinstance(x, Dim) else x
    except KeyError:  # A symbol that has no value may not matter.
        result = substitute(x, values)
    if isinstance(result, Dim):
        raise ValueError(f"{result} has no value")
    return result


def coefficient(x: Size, symbol: Symbol) -> Size | None:
    """How much `x` grows with each step of `symbol`; None unless it does so evenly."""
    slope: dict[Monomial, int] = {}
    for atoms, factor in terms_of(x).items():
        others = tuple(atom for atom in atoms if symbol not in atom.symbols)
        if len(others) == len(atoms) - 1 and symbol in atoms:
            slope[others] = factor
        elif len(others) != len(atoms):
            return None
    return from_terms(slope)


ANY: Dim = Unknown()
