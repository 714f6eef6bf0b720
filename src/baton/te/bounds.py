"""Which part of a tensor some loops read."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from baton.base import dims
from baton.base.dims import Atom, Dim, Extreme, FloorDiv, Size, Symbol
from baton.ir.loops import Expr


class Span(NamedTuple):
    """Holds every value from `start` to `start + reach`. Only `start` depends on loop counters."""

    start: Size
    reach: Size


def moves(size: Size) -> bool:
    """Whether `size` depends on a loop counter."""
    return any(symbol.extent is not None for symbol in dims.symbols(size))


def span(size: Size, held: Collection[Symbol]) -> Span | None:
    """The values that `size` takes while all counters but those `held` run through theirs, if that can be told."""
    if not isinstance(size, Dim) or not _runs(size, held):
        return Span(size, 0)
    if isinstance(size, Atom):
        return _span_of_atom(size, held)
    start: Size = 0
    reach: Size = 0
    for atoms, factor in size.terms.items():
        running = [atom for atom in atoms if _runs(atom, held)]
        scale = factor * dims.product(atom for atom in atoms if not _runs(atom, held))
        if not running:
            start += scale
        elif len(running) > 1 or moves(scale) or (part := _span_of_atom(running[0], held)) is None:
            return None
        elif dims.nonnegative(scale):
            start, reach = start + scale * part.start, reach + scale * part.reach
        elif dims.nonnegative(-scale):
            start, reach = start + scale * (part.start + part.reach), reach - scale * part.reach
        else:
            return None
    return Span(start, reach)


def _runs(size: Dim, held: Collection[Symbol]) -> bool:
    return any(symbol.extent is not None and symbol not in held for symbol in size.symbols)


def _span_of_atom(atom: Atom, held: Collection[Symbol]) -> Span | None:
    if isinstance(atom, Symbol):
        assert atom.extent is not None
        return None if moves(atom.extent) else Span(0, atom.extent - 1)
    if isinstance(atom, FloorDiv):
        if moves(atom.divisor) or (whole := span(atom.numerator, held)) is None:
            return None
        start = whole.start // atom.divisor
        reach = (whole.start + whole.reach) // atom.divisor - start
        return Span(start, dims.ceildiv(whole.reach, atom.divisor) if moves(reach) else reach)
    assert isinstance(atom, Extreme)
    a, b = (span(operand, held) for operand in atom.operands)
    if a is None or b is None:
        return None
    pick = dims.minimum if atom.kind == "min" else dims.maximum
    reach = pick(a.start + a.reach, b.start + b.reach) - (start := pick(a.start, b.start))
    return Span(start, dims.maximum(a.reach, b.reach) if moves(reach) else reach)


def hull(indices: Iterable[Size | Expr], held: Collection[Symbol]) -> Span | None:
    """One span that holds those of all the `indices`."""
    result: Span | None = None
    for index in indices:
        if isinstance(index, Expr) or (new := span(index, held)) is None:
            return None
        if result is not None:
            if moves(gap := new.start - result.start):
                return None
            low = dims.minimum(gap, 0)
            new = Span(result.start + low, dims.maximum(result.reach, gap + new.reach) - low)
        result = new
    return result


def region(shape: Sequence[Size], accesses: Sequence[Sequence[Size | Expr]], held: Collection[Symbol]) -> list[Span]:
    """A box that holds all the `accesses`. It may stick out of the tensor, but on no axis is it known to be longer."""
    spans = [hull((access[axis] for access in accesses), held) for axis in range(len(shape))]
    return [
        Span(0, size - 1) if each is None or dims.nonnegative(each.reach + 1 - size) else each
        for each, size in zip(spans, shape, strict=True)
    ]
