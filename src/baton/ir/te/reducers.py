"""Reductions with any function that is associative and commutative."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

from baton.base import dims, dtypes
from baton.base.dims import Dim, Size, Symbol
from baton.base.errors import ArgumentError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.loops.expr import in_formula, promoted, traced
from baton.ir.te.rewriting import substitute
from baton.ir.te.tensor import Reduce
from baton.ir.te.variables import IterVar, Var, as_value


@dataclass(frozen=True, eq=False)
class CommReducer:
    """A combining function as a formula: `result` in terms of the totals `lhs` and the terms `rhs`."""

    lhs: tuple[Expr, ...]
    rhs: tuple[Expr, ...]
    result: tuple[Expr, ...]

    @staticmethod
    def of(combine: Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]], types: Sequence[str]) -> CommReducer:
        lhs, rhs = (tuple(loops.Var(dtype, 1) for dtype in types) for _ in range(2))
        return CommReducer(lhs, rhs, tuple(combine(lhs, rhs)))

    def __call__(self, totals: Sequence[Expr], terms: Sequence[Expr]) -> list[Expr]:
        given = dict(zip(self.lhs + self.rhs, [*totals, *terms], strict=True))

        def change(node: Expr) -> Expr:
            if isinstance(node, loops.Apply):  # The operands may be vectors.
                lanes = functools.reduce(lambda most, arg: arg.lanes if arg.lanes > most else most, node.args, 1)
                return loops.Apply(node.dtype, lanes, node.operation, node.args)
            return given.get(node, node)

        return [substitute(result, {}, change=change) for result in self.result]


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, tuple | list) else [values]


def _is_reduced(axis: Any) -> bool:
    if isinstance(axis, IterVar):
        return axis.iter_type == IterVar.CommReduce
    return isinstance(axis, Symbol) and axis.extent is not None


class Reducer:
    """Given axes, it reduces an expression over them. Given values, it combines them."""

    def __init__(self, fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce") -> None:
        if len(inspect.signature(fcombine).parameters) != 2:
            raise ArgumentError(f"the combining function of {name} must take two arguments")
        self._combine, self._identity, self.__name__ = fcombine, fidentity, name

    @overload
    def __call__(self, expr: Expr, axis: Symbol | Sequence[Symbol]) -> Expr: ...
    @overload
    def __call__(self, expr: Any, axis: Any, where: Any = None, init: Any = None, *args: Any) -> Any: ...
    def __call__(self, expr: Any, axis: Any, where: Any = None, init: Any = None, *args: Any) -> Any:
        if not isinstance(axis, tuple | list) and not _is_reduced(axis):
            return functools.reduce(self._combine, [x for x in (expr, axis, where, init, *args) if x is not None])
        if not all(map(_is_reduced, axes := tuple(_listed(axis)))):
            raise ArgumentError(f"{self.__name__} reduces over axes from te.reduce_axis, not over {axis}")
        sources, several = tuple(map(as_value, _listed(expr))), isinstance(expr, tuple | list)
        types = [source.dtype for source in sources]

        def typed(what: str, values: Any) -> tuple[Expr, ...]:
            if len(_listed(values)) != len(types):
                raise ArgumentError(f"{self.__name__} has {len(_listed(values))} {what} for {len(types)} values")
            pairs = zip(_listed(values), types, strict=True)
            return tuple(loops.const(x, t) if isinstance(x, int | float) else as_value(x).astype(t) for x, t in pairs)

        def combine(a: Sequence[Expr], b: Sequence[Expr]) -> Sequence[Expr]:
            return typed("results", traced(self._combine, *((a, b) if several else (a[0], b[0])), as_user=False))

        identities = typed("identities", self._identity(*types))
        if where is not None:
            condition = as_value(where).astype("bool")
            sources = tuple(loops.branch(condition, *pair) for pair in zip(sources, identities, strict=True))
        combiner, start = CommReducer.of(combine, types), () if init is None else typed("initial values", init)
        results = tuple(Reduce(t, 1, axes, sources, identities, combiner, i, start) for i, t in enumerate(types))
        return results if several else results[0]


def _extreme(kind: str, a: Any, b: Any) -> Size | Expr:
    if not isinstance(a, int | Dim) or not isinstance(b, int | Dim):
        return loops.apply(kind, *promoted(a if isinstance(b, Expr) else as_value(a), b))
    if in_formula.get() and any(isinstance(symbol, Var) for symbol in dims.symbols(a) | dims.symbols(b)):
        return dims.Extreme(kind, a, b)  # It may be an argument, and so be negative: nothing can be proved yet.
    return dims.minimum(a, b) if kind == "min" else dims.maximum(a, b)


sum = Reducer(lambda a, b: a | b if getattr(a, "dtype", "") == "bool" else operator.add(a, b), lambda _: 0, "sum")
min = Reducer(functools.partial(_extreme, "min"), dtypes.highest, "min")
max = Reducer(functools.partial(_extreme, "max"), dtypes.lowest, "max")
