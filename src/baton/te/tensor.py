"""Tensors, reads of them, and reductions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from baton import dims, dtypes, loops
from baton.dims import Shape, Size, Symbol
from baton.loops import Expr, Value

Combiner = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """Its element at `axes` is `body`. A tensor without a body is an input."""

    shape: Shape
    dtype: str
    name: str
    axes: tuple[Symbol, ...] = ()
    body: Expr | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, indices: Size | Expr | Sequence[Size | Expr]) -> Expr:
        positions = tuple(indices) if isinstance(indices, tuple | list) else (indices,)
        assert len(positions) == self.ndim, f"{len(positions)} indices for {self.ndim} axes"
        return Read(self.dtype, 1, self, positions)

    def __repr__(self) -> str:
        return f"Tensor({self.name}: {self.dtype}{dims.format_shape(self.shape)})"


@dataclass(frozen=True, eq=False, repr=False)
class Read(Expr):
    tensor: Tensor
    indices: tuple[Size | Expr, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Expr):
    """Combines `sources` over `axes`, in any order, and gives number `result` of the totals.

    It must be the whole body of a tensor.
    """

    axes: tuple[Symbol, ...]
    sources: tuple[Expr, ...]
    identities: tuple[Expr, ...]
    combine: Combiner
    result: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Extern(Expr):
    """The whole body of a tensor that `fill` writes. `sources` has one read of each tensor that it depends on."""

    sources: tuple[Expr, ...]
    fill: Callable[..., None]


def placeholder(shape: Iterable[Size], dtype: str = "float32", name: str = "placeholder") -> Tensor:
    return Tensor(tuple(shape), dtype, name)


def compute(shape: Iterable[Size], fcompute: Callable[..., Expr], name: str = "compute") -> Tensor:
    """The tensor whose element at `i, j, ...` is `fcompute(i, j, ...)`."""
    extents = tuple(shape)
    axes = tuple(Symbol.fresh("axis", extent) for extent in extents)
    body = fcompute(*(0 if extent == 1 else axis for axis, extent in zip(axes, extents, strict=True)))
    return Tensor(extents, body.dtype, name, axes, body)


def reduce_axis(dom: tuple[int, Size], name: str = "rv") -> Symbol:
    """An index to reduce over, which runs through `range(*dom)`; the range must start at 0."""
    start, stop = dom
    assert start == 0
    return Symbol.fresh(name, stop)


def if_then_else(cond: Expr, t: Value, f: Value) -> Expr:
    """Evaluates only the side that it takes, so `cond` may guard a read."""
    return loops.branch(cond, t, f)


def reduce(expr: Expr, axis: Symbol | Iterable[Symbol], combine: Callable[[Expr, Expr], Expr], identity: Value) -> Expr:
    axes = (axis,) if isinstance(axis, Symbol) else tuple(axis)
    return Reduce(
        expr.dtype, 1, axes, (expr,), (loops.const(identity, expr.dtype),), lambda a, b: [combine(a[0], b[0])]
    )


def sum(expr: Expr, axis: Symbol | Iterable[Symbol]) -> Expr:
    return reduce(expr, axis, operator.add, 0)


def max(expr: Expr, axis: Symbol | Iterable[Symbol]) -> Expr:
    return reduce(expr, axis, loops.maximum, dtypes.lowest(expr.dtype))


def min(expr: Expr, axis: Symbol | Iterable[Symbol]) -> Expr:
    return reduce(expr, axis, loops.minimum, dtypes.highest(expr.dtype))
