"""Moving values between the lanes of vectors. Each of these is for outside a vector loop, or for variables inside."""

from collections.abc import Callable, Sequence

from baton.ir.loops.builder import Builder
from baton.ir.loops.expr import Expr, shuffle


def group_member(vector: Expr, size: int, member: int) -> Expr:
    """The lanes in groups of `size`, each of which repeats its lane `member`."""
    picks = [lane - lane % size + member for lane in range(vector.lanes)]
    return shuffle(vector, vector, picks) if vector.lanes > 1 else vector


def _exchanged(a: Expr, b: Expr, run: int, lanes: int) -> tuple[Expr, Expr]:
    """The two, once the odd runs of `a` have changed places with the even runs of `b`."""
    return (
        shuffle(a, b, [lanes + lane - run if lane & run else lane for lane in range(lanes)]),
        shuffle(a, b, [lanes + lane if lane & run else lane + run for lane in range(lanes)]),
    )


def transposed(b: Builder, rows: Sequence[Expr]) -> list[Expr]:
    """The columns of a square of vectors."""
    vectors, lanes = list(rows), len(rows)
    for run in (1 << bit for bit in range(lanes.bit_length() - 1)):
        for i in (i for i in range(lanes) if not i & run):
            vectors[i], vectors[i + run] = map(b.variable, _exchanged(vectors[i], vectors[i + run], run, lanes))
    return vectors


def reduced(b: Builder, vectors: Sequence[Expr], lanes: int, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """A vector whose lane `i` combines all the lanes of `vectors[i]`. That takes about two shuffles for each."""
    level = list(vectors)
    for run in (1 << bit for bit in range(lanes.bit_length() - 1)):
        pairs = [(level[i], level[min(i + 1, len(level) - 1)]) for i in range(0, len(level), 2)]
        level = [b.variable(combine(*_exchanged(*pair, run, lanes))) for pair in pairs]
    return level[0]
