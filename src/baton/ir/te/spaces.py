"""Iteration spaces: the axes of a formula, split and merged to suit the way that it walks through memory."""

from collections.abc import Iterator, Sequence

from baton.base import dims
from baton.base.dims import Dim, FloorDiv, Shape, Size, Symbol
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te.kernel import KernelBuilder
from baton.ir.te.rewriting import walk

_ROW_CHUNK = 4096  # A longer row is shared among tasks.


def probes(shape: Shape) -> tuple[list[Symbol], Shape]:
    """An axis for each size, and the position of any element."""
    axes = [Symbol.fresh("probe", extent) for extent in shape]
    return axes, tuple(0 if axis.extent == 1 else axis for axis in axes)


def positions_in(*exprs: Expr) -> list[Size]:
    """The offsets and other sizes that expressions of the loop language depend on."""
    return [
        node.offset if isinstance(node, loops.Load) else node.value
        for node in walk(*exprs)
        if isinstance(node, loops.Load | loops.Index | loops.NonNegative)
    ]


def is_below(size: Size, limit: int) -> bool:
    """Whether that is certain. A symbolic size is taken to be large."""
    return dims.nonnegative(limit - 1 - size)


class Space:
    """Neighbouring axes are merged wherever every access runs straight through both.

    Before that, given `lanes`, an axis `i` that is read as `i // n` and `i % n` becomes those two, which spares the
    division. The last is not cut shorter than a vector.
    """

    def __init__(self, axes: Sequence[Symbol], positions: list[Size], lanes: int = 1) -> None:
        self._factors: list[list[Symbol]] = []
        moving = [axis for axis in axes if axis.extent != 1]
        for axis in axes:
            factors = [axis]
            shortest = lanes if axis in moving[-1:] else 2
            while lanes > 1 and (divisor := _divisor(factors[0], positions, shortest)) is not None:
                whole, (parts, _) = factors[0], probes((_extent(factors[0]) // divisor, divisor))
                positions = [dims.substitute(each, {whole: parts[0] * divisor + parts[1]}) for each in positions]
                factors[:1], shortest = parts, 2
            self._factors.append(factors)
        self._runs: list[list[Size]] = []
        previous = None
        for axis in (factor for factors in self._factors for factor in factors):
            if self._runs and (axis.extent == 1 or previous is None or _continues(previous, axis, positions)):
                self._runs[-1].append(_extent(axis))
            else:
                self._runs.append([_extent(axis)])
            previous = previous if axis.extent == 1 else axis
        self.last = previous  # The innermost axis that moves.
        self.shape = tuple(map(dims.product, self._runs)) or (1,)

    def indices(self, merged: Sequence[Size]) -> Shape:
        fine = (i for position, run in zip(merged, self._runs, strict=False) for i in dims.unflatten(position, run))
        return tuple(dims.flatten([next(fine) for _ in each], list(map(_extent, each))) for each in self._factors)

    def points(self, kernel: KernelBuilder, lanes: int, work: Size) -> Iterator[Shape]:
        """Every point, in parallel, with the last axis in vectors."""
        *outer, row = self.shape
        if lanes == 1 or row == 1:
            yield from map(self.indices, kernel.parallel(self.shape, work))
            return
        chunk = max(_ROW_CHUNK // work // lanes, 2) * lanes if isinstance(work, int) else 2 * lanes
        if dims.nonnegative(chunk - row):
            for prefix in kernel.parallel(outer, work * row // lanes):
                for column in kernel.vectors(row, lanes):
                    yield self.indices((*prefix, column))
            return
        for *start, part in kernel.parallel([*outer, dims.ceildiv(row, chunk)], work * chunk // lanes):
            for column in kernel.vectors(kernel.piece(row, chunk, part, lanes), lanes):
                yield self.indices((*start, part * chunk + column))


def _extent(axis: Symbol) -> Size:
    assert axis.extent is not None
    return axis.extent


def _divisor(axis: Symbol, positions: list[Size], least: int) -> Size | None:
    """The smallest proper factor of its extent, from `least` up, by which `axis` is divided."""
    atoms = (atom for each in positions if isinstance(each, Dim) for term in each.terms for atom in term)
    found = dict.fromkeys(atom.divisor for atom in atoms if isinstance(atom, FloorDiv) and atom.numerator == axis)
    factors = [n for n in found if axis.extent != n and _extent(axis) % n == 0 and not is_below(n, least)]
    return next((n for n in factors if not any(other != n and n % other == 0 for other in factors)), None)


def _continues(outer: Symbol, inner: Symbol, positions: list[Size]) -> bool:
    slopes = [(dims.coefficient(position, outer), dims.coefficient(position, inner)) for position in positions]
    return all(step is not None and stride == step * _extent(inner) for stride, step in slopes)
