"""The loops of one stage, once the part of its result that they compute is known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import ScheduleError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te import rewriting
from baton.ir.te.variables import IterVar, Range, as_shape
from baton.te import bounds
from baton.te.bounds import Span
from baton.te.stage import IterVarAttr, Stage
from baton.te.statements import AttrStmt, For, ForKind, IfThenElse, Stmt

_KINDS = {
    IterVar.Parallelized: ForKind.PARALLEL,
    IterVar.Vectorized: ForKind.VECTORIZED,
    IterVar.Unrolled: ForKind.UNROLLED,
    IterVar.ThreadIndex: ForKind.THREAD_BINDING,
}


@dataclass(frozen=True, eq=False)
class Loop:
    """One of a single iteration has the counter 0, and leaves only its pragmas in the code."""

    axis: IterVar
    counter: Size
    extent: Size
    attrs: IterVarAttr

    @property
    def reduces(self) -> bool:
        return self.axis.iter_type == IterVar.CommReduce

    def around(self, body: Stmt) -> Stmt:
        if isinstance(self.counter, Symbol):
            kind = _KINDS.get(self.attrs.iter_type, ForKind.SERIAL)
            body = For(self.counter, self.extent, body, kind, self.attrs.bind_thread)
        return self.annotated(body)

    def annotated(self, body: Stmt) -> Stmt:
        for key, value in zip(self.attrs.pragma_keys[::-1], self.attrs.pragma_values[::-1], strict=True):
            body = AttrStmt(f"pragma_{key.value}", value, body)
        return body


def counters(nest: Sequence[Loop]) -> set[Symbol]:
    return {loop.counter for loop in nest if isinstance(loop.counter, Symbol)}


class Nest:
    """`outer` are the loops of other stages that lie around it, and `region` is what one iteration of them needs.

    `values` has each axis of the operation in terms of the counters, and `body` the formulas over the axes.
    """

    def __init__(self, stage: Stage, outer: Sequence[Loop], region: Sequence[Span], body: Sequence[Expr]) -> None:
        self.stage, self.outer, self.region, self.body = stage, list(outer), list(region), tuple(body)
        op = stage.op
        starts = {axis: part.start for axis, part in zip(op.axis, region, strict=True)}
        roots = {axis: part.reach + 1 for axis, part in zip(op.axis, region, strict=True)}
        self.extents = stage.extents(roots | {axis: self._longest(axis) for axis in op.reduce_axis})
        self.loops = [self._loop(axis) for axis in stage.leaf_iter_vars]
        self.positions = stage.positions({loop.axis: loop.counter for loop in self.loops}, self.extents)
        self.values: dict[Symbol, Size] = {axis: starts[axis] + self.positions[axis] for axis in op.axis}
        for axis in op.reduce_axis:
            self.values[axis] = dims.substitute(axis.start, self.values) + self.positions[axis]

        self.conditions: list[dims.Condition] = []
        limits: list[tuple[Size, Size]] = []
        for split in stage.ragged(self.extents):
            if split.disable_predication:
                covered = self.extents[split.outer] * self.extents[split.inner]
                self.conditions.append(dims.Condition(covered, "==", self.extents[split.parent]))
            else:
                limits.append((self.positions[split.parent], self.extents[split.parent]))
        for axis in op.axis + op.reduce_axis:
            start, extent = (dims.substitute(size, self.values) for size in (axis.start, axis.extent))
            if axis in starts and (starts[axis], roots[axis]) != (start, extent):
                limits += [(start - 1, self.values[axis]), (self.values[axis], start + extent)]
            elif bounds.moves(axis.extent):
                limits.append((self.positions[axis], extent))
        margins = dict.fromkeys(stop - value - 1 for value, stop in limits)
        self.guards = [margin for margin in margins if not dims.nonnegative(margin)]  # Each must not be negative.

    def _longest(self, axis: IterVar) -> Size:
        """The most terms of a reduction, whose range may depend on the element."""
        if (extents := bounds.span(axis.extent, ())) is None or not set(self.stage.op.reduce_axis).isdisjoint(
            dims.symbols(axis.extent) | dims.symbols(axis.start)
        ):
            raise ScheduleError(f"the range of {axis} in {self.stage.op.name} has no bound; use `where` instead")
        return extents.start + extents.reach

    def _loop(self, axis: IterVar) -> Loop:
        extent = self.extents[axis]
        counter = 0 if extent == 1 else Symbol.fresh(axis.name, extent)
        return Loop(axis, counter, extent, self.stage.iter_var_attrs.get(axis, IterVarAttr()))

    def ranges(self) -> dict[IterVar, Range]:
        starts = {axis: part.start for axis, part in zip(self.stage.op.axis, self.region, strict=True)}
        return {axis: Range(*as_shape([starts.get(axis, axis.start), size])) for axis, size in self.extents.items()}

    def formulas(self, held: Sequence[Loop]) -> list[Expr]:
        """The formulas, for inferring what they read in one iteration of `held`.

        An axis that the iteration runs right through becomes one counter, which has none of a ragged split's excess.
        """
        fixed, values = counters(held), dict(self.values)
        for axis, value in self.values.items():
            assert isinstance(axis, IterVar)
            if (position := self.positions[axis]) != 0 and dims.symbols(position).isdisjoint(fixed):
                values[axis] = value - position + Symbol.fresh(axis.name, self.extents[axis])
        return [rewriting.substitute(body, values) for body in self.body]

    def wrapped(
        self,
        nest: Sequence[Loop],
        body: Stmt,
        around: Sequence[Loop],
        attach: Callable[[Loop, Stmt], Stmt] = lambda _, body: body,
    ) -> Stmt:
        """`body` in the loops `nest`, which lie inside `around`. Each guard goes just inside the last loop it names."""
        for depth in reversed(range(len(nest))):
            known = counters([*self.outer, *around, *nest[: depth + 1]])
            mine = [margin for margin in self._decided(known) if nest[depth].counter in dims.symbols(margin)]
            body = nest[depth].around(_guarded(mine, attach(nest[depth], body)))
        return body

    def guarded(self, body: Stmt) -> Stmt:
        """`body`, in those iterations of the outer loops that need it."""
        return _guarded(self._decided(counters(self.outer)), body)

    def _decided(self, known: set[Symbol]) -> list[Size]:
        return [m for m in self.guards if all(s.extent is None or s in known for s in dims.symbols(m))]


def _guarded(margins: Sequence[Size], body: Stmt) -> Stmt:
    for margin in reversed(margins):
        body = IfThenElse(loops.less(-1, margin), body)
    return body
