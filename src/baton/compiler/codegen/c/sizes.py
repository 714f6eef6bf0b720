"""C for positions and extents. They are `ptrdiff_t` where their bounds fit 32 bits, and `int64_t` elsewhere."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from baton.base import dims
from baton.base.dims import Atom, Dim, Extreme, FloorDiv, Size, Symbol
from baton.compiler.codegen.c import arithmetic
from baton.compiler.codegen.c.arithmetic import corners
from baton.compiler.codegen.c.blocks import Block, Line
from baton.compiler.codegen.c.support import Support
from baton.compiler.codegen.c.text import Bounds, Operand, call, fits, infix, limits, literal, suffix, value_type


@dataclass
class _Scope:
    lines: Block
    atoms: dict[Atom, Operand] = field(default_factory=dict)


def _dtype(bounds: Bounds) -> str:
    return "int32" if fits(bounds, "int32") else "int64"


def index_type(bounds: Bounds) -> str:
    return "ptrdiff_t" if fits(bounds, "int32") else "int64_t"


class SizeWriter:
    """Knows the open blocks. A quotient, minimum or maximum gets a name in the outermost that has its symbols."""

    def __init__(self, support: Support, body: Block) -> None:
        self._support, self._scopes = support, [_Scope(body)]
        self._numbers: Counter[str] = Counter()

    @property
    def lines(self) -> Block:
        return self._scopes[-1].lines

    def fresh(self, stem: str) -> str:
        self._numbers[stem] += 1
        return f"{stem}{self._numbers[stem] - 1}"

    @contextmanager
    def scope(self, lines: Block) -> Iterator[None]:
        """Inside, code goes to `lines`. Add them to the block around them afterwards, behind what was hoisted there."""
        self._scopes.append(_Scope(lines))
        yield
        self._scopes.pop()

    def count(self, symbol: Symbol, name: str, extent: Operand) -> None:
        bounds = 0, max(extent.bounds[1] - 1, 0)
        self._scopes[-1].atoms[symbol] = Operand(name, _dtype(extent.bounds), known_bounds=bounds)

    def bind(self, symbol: Symbol, value: Operand) -> None:
        """From here to the end of the scope, `symbol` is `value`."""
        high = value.bounds[1] if symbol.extent is None else min(value.bounds[1], self[symbol.extent].bounds[1] - 1)
        high = max(high, 0)
        self._name(symbol, value.uncast or value, (min(max(value.bounds[0], 0), high), high), self._scopes[-1])

    def _name(self, atom: Atom, value: Operand, bounds: Bounds, scope: _Scope) -> Operand:
        name = self.fresh("p")
        scope.lines.append(Line(f"{name} = {value};", name, index_type(bounds)))
        scope.atoms[atom] = Operand(name, _dtype(bounds), known_bounds=bounds)
        return scope.atoms[atom]

    def __getitem__(self, size: Size) -> Operand:
        if not isinstance(size, Dim):
            return literal(size, _dtype((size, size)))
        return self._atom(size) if isinstance(size, Atom) else self._sum(size)

    def nonnegative(self, size: Size) -> Operand:
        if not isinstance(size, Dim):
            return literal(size >= 0, "bool")
        constant = size.terms.get((), 0)
        _, innermost = max((self._depth(dims.product(atoms)), factor) for atoms, factor in size.terms.items() if atoms)
        if innermost < 0:
            return arithmetic.compare("le", self[constant - size], self[constant])
        return arithmetic.compare("le", self[-constant], self[size - constant])

    def _depth(self, size: Size) -> int:
        symbols = dims.symbols(size)
        return max((i for i, scope in enumerate(self._scopes) if not symbols.isdisjoint(scope.atoms)), default=0)

    def _atom(self, atom: Atom) -> Operand:
        depth = self._depth(atom)
        for scope in reversed(self._scopes[depth:]):
            if atom in scope.atoms:
                return scope.atoms[atom]
        assert isinstance(atom, Extreme | FloorDiv), f"{atom} has no value"
        # An empty tensor must not divide by zero.
        sizes = atom.operands if isinstance(atom, Extreme) else [atom.numerator, dims.maximum(atom.divisor, 1)]
        a, b = (self[size] for size in sizes)
        is_small = a.dtype == b.dtype == "int32"
        if not is_small:
            a, b = (arithmetic.cast(self._support, x, "int64") for x in (a, b))
        if isinstance(atom, Extreme):
            value = arithmetic.compute(self._support, atom.kind, [a, b])
        else:
            value = self._quotient(a, b, atom.is_nonnegative)
        # A large size might overflow outside the test that guards it.
        return self._name(atom, value, value.bounds, self._scopes[depth if is_small else -1])

    def _quotient(self, a: Operand, b: Operand, is_nonnegative: bool) -> Operand:
        numerators = (max(x, 0) for x in a.bounds) if is_nonnegative else a.bounds
        quotients = [x // max(y, 1) for x in numerators for y in b.bounds]
        bounds = min(quotients), max(quotients)
        if is_nonnegative or a.bounds[0] >= 0:
            return infix("/", a, b, a.dtype, bounds)
        type_ = value_type(a.dtype)
        name = self._support.function(
            f"floor_div_{suffix(a.dtype)}", type_, f"{type_} a, {type_} b", "a / b - (a % b < 0)"
        )
        return call(name, [a, b], a.dtype, bounds)

    def _sum(self, size: Dim) -> Operand:
        """The terms that change least often come first, so that a compiler hoists them."""
        ordered = sorted(size.terms.items(), key=lambda term: (not term[0], max(map(self._depth, term[0]), default=0)))
        if leader := next((term for term in ordered if term[1] > 0), None):
            ordered = [leader, *(term for term in ordered if term is not leader)]
        terms: list[tuple[str, list[Operand]]] = []
        low = high = magnitude = 0
        for atoms, factor in ordered:
            shown = abs(factor) if terms else factor
            factors = [*map(self._atom, atoms), *[self[shown]] * (shown != 1 or not atoms)]
            terms.append(("-" if factor < 0 else "+", factors))
            bounds = reduce(partial(corners, "mul"), (self._atom(atom).bounds for atom in atoms), (factor, factor))
            low, high = low + bounds[0], high + bounds[1]
            magnitude += dims.evaluate(dims.product(max(1, *map(abs, x.bounds)) for x in factors), {})
        dtype = _dtype((0, magnitude))
        total = None
        for sign, (first, *rest) in terms:
            term = arithmetic.cast(self._support, first, dtype) if dtype == "int64" else first
            for x in rest:
                term = infix("*", term, x, dtype)
            total = term if total is None else infix(sign, total, term, dtype)
        assert total
        least, most = limits("int64")
        return replace(total, known_bounds=(max(low, least), min(high, most)))
