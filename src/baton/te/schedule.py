"""A schedule: the stages of a computation, and the changes that add one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from baton.base.dims import Size, Symbol
from baton.base.errors import ScheduleError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te import rewriting
from baton.ir.te.formulas import ComputeOp
from baton.ir.te.tensor import Operation, Reduce, Tensor
from baton.ir.te.variables import IterVar
from baton.te.stage import Fuse, Split, Stage


def _operation(thing: Any) -> Operation:
    op = getattr(thing, "op", thing) if isinstance(thing, Tensor) else thing
    if not isinstance(op, Operation):
        raise ScheduleError(f"expected a tensor or its operation, such as C.op, not {thing!r}")
    return op


def _operations(things: Any) -> list[Operation]:
    return list(dict.fromkeys(map(_operation, things if isinstance(things, tuple | list | set) else [things])))


def in_order(roots: Iterable[Any], inputs: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """`roots` and all that they need, each after its `inputs`."""
    done: dict[Any, None] = {}
    stack = list(roots)[::-1]
    while stack:
        if waiting := [each for each in inputs(stack[-1]) if each not in done]:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


def operations(outputs: Any) -> list[Operation]:
    return in_order(_operations(outputs), lambda op: [_operation(tensor) for tensor in op.input_tensors])


class Schedule:
    """`schedule[tensor]` is the stage that computes `tensor`. `stages` lists each after those that it reads."""

    def __init__(self, ops: Operation | Tensor | Sequence[Operation | Tensor]) -> None:
        self.outputs = tuple(_operations(ops))
        self.stage_map = {op: Stage(op) for op in operations(self.outputs)}
        self.stages = list(self.stage_map.values())
        for op, stage in self.stage_map.items():
            stage.is_output = op in self.outputs
            if isinstance(op, ComputeOp):
                op.check()

    def __getitem__(self, k: Tensor | Operation) -> Stage:
        if (op := _operation(k)) not in self.stage_map:
            raise ScheduleError(f"{op.name} is not part of this schedule, which computes {list(self.outputs)}")
        return self.stage_map[op]

    def normalize(self) -> Schedule:
        """`lower` takes a schedule as it is, so there is nothing to change."""
        return self

    def _add(self, op: Operation, scope: str, place: int) -> Stage:
        self.stages.insert(place, stage := Stage(op, scope))
        self.stage_map[op] = stage
        return stage

    def _computed(self, thing: Tensor | Operation, method: str) -> tuple[Stage, ComputeOp]:
        stage = self[thing]
        if type(stage.op) is not ComputeOp:
            raise ScheduleError(f"{method} needs a te.compute, and {stage.op.name} is not a plain one")
        return stage, stage.op

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """A copy of `tensor` in `scope`, which `readers` read in its place."""
        source = self[tensor]
        axes = [IterVar(f"ax{number}", size) for number, size in enumerate(tensor.shape)]
        copy = ComputeOp(f"{tensor.name}.{scope}", axes, [tensor(*axes)]).output(0)

        def is_source(read: Tensor) -> bool:
            return self[read] is source and read.value_index == tensor.value_index

        def redirected(expr: Expr) -> Expr:
            return rewriting.substitute(expr, {}, lambda read, at: (copy if is_source(read) else read)(*at))

        stages = dict(self._computed(reader, "cache_read") for reader in _operations(readers))
        for op in stages.values():
            if not any(map(is_source, op.input_tensors)):
                raise ScheduleError(f"{op.name} does not read {tensor.name}; it reads {list(op.input_tensors)}")
        for stage, op in stages.items():
            stage.op = op.with_body(redirected)
            self.stage_map[stage.op] = stage
        self._add(copy.op, scope, self.stages.index(source) + 1)
        return copy

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """Compute `tensor` in `scope`, laid out in the order of its loops so far. Its own stage becomes a copy."""
        [operation, *others] = _operations(tensor)
        if others:
            raise ScheduleError("cache_write takes the results of one operation")
        stage, op = self._computed(operation, "cache_write")
        leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == IterVar.DataPar]
        axes = {leaf: IterVar(f"{leaf.name}_c", leaf.extent) for leaf in leaves}
        body = _over_loops(stage, op, axes).body
        cache = ComputeOp(f"{op.name}.{scope}", list(axes.values()), body, op.tag, op.attrs)

        at: dict[IterVar, Size] = {axis: axis for axis in op.axis}
        for each in stage.relations:
            if isinstance(each, Split) and each.parent in at:
                at[each.outer], at[each.inner] = (
                    at[each.parent] // each.inner.extent,
                    at[each.parent] % each.inner.extent,
                )
            elif isinstance(each, Fuse) and each.outer in at:
                at[each.fused] = at[each.outer] * each.inner.extent + at[each.inner]
        indices = [0 if leaf.extent == 1 else at[leaf] for leaf in leaves]
        self._become(
            stage, ComputeOp(op.name, op.axis, [result(*indices) for result in cache.outputs], op.tag, op.attrs)
        )
        self._add(cache, scope, self.stages.index(stage))
        return cache.outputs if isinstance(tensor, tuple | list) else cache.outputs[tensor.value_index]  # type: ignore[union-attr]

    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """Partial results, one for each iteration of the reduction loop `axis`. The stage of `tensor` combines them."""
        stage, op = self._computed(tensor, "rfactor")
        stage.place(axis)
        if axis.iter_type != IterVar.CommReduce:
            raise ScheduleError(f"rfactor takes a loop that {op.name} reduces over, and {axis} is not one")
        if not -len(op.axis) - 1 <= factor_axis <= len(op.axis):
            raise ScheduleError(f"factor_axis is {factor_axis}, and the partial results have {len(op.axis) + 1} axes")
        place = factor_axis % (len(op.axis) + 1)
        rest = [leaf for leaf in stage.leaf_iter_vars if leaf.iter_type == IterVar.CommReduce and leaf is not axis]
        rest.sort(key=lambda leaf: leaf not in op.reduce_axis)
        part, last = IterVar(axis.name, axis.extent), IterVar(f"{axis.name}_v", axis.extent, IterVar.CommReduce)
        reductions: Any = _over_loops(stage, op, {leaf: leaf - leaf.start for leaf in rest} | {axis: part}).body
        body = [replace(each, axes=tuple(rest), init=()) if rest else each.sources[each.result] for each in reductions]
        partial = ComputeOp(f"{op.name}.rf", (*op.axis[:place], part, *op.axis[place:]), body, op.tag, op.attrs)

        sources = tuple(result(*op.axis[:place], last, *op.axis[place:]) for result in partial.outputs)
        totals = [replace(each, axes=(last,), sources=sources) for each in reductions]
        self._become(stage, ComputeOp(op.name, op.axis, totals, op.tag, op.attrs))
        self._add(partial, "", self.stages.index(stage))
        return partial.results()

    def _become(self, stage: Stage, op: Operation) -> None:
        stage.reset(op)
        self.stage_map[op] = stage


def _over_loops(stage: Stage, op: ComputeOp, counters: dict[IterVar, Any]) -> ComputeOp:
    """`op`, with its formulas in terms of `counters` for some of its loops. Excess iterations do nothing."""
    extents = {axis: axis.extent for axis in stage.all_iter_vars}
    positions = stage.positions(counters, extents)
    values: dict[Symbol, Size] = {a: a.start + positions[a] for a in op.axis + op.reduce_axis if a in positions}
    inside = loops.const(True, "bool")
    for split in stage.ragged(extents):
        if split.parent in positions:
            inside &= loops.less(positions[split.parent], split.parent.extent)
    if any(not values.keys().isdisjoint(getattr(axis.extent, "symbols", ())) for axis in op.reduce_axis):
        raise ScheduleError(f"the range of a reduction of {op.name} depends on another axis, so it must keep its axes")

    def change(body: Expr) -> Expr:
        moved = rewriting.substitute(body, values)
        if not isinstance(moved, Reduce):
            return loops.branch(inside, moved, 0)
        pairs = zip(moved.sources, moved.identities, strict=True)
        return replace(
            moved,
            sources=tuple(loops.branch(inside, *pair) for pair in pairs),
            init=tuple(loops.branch(inside, start, 0) for start in moved.init)
            if op.axis and op.axis[0] in values
            else moved.init,
        )

    return op.with_body(change)


def create_schedule(ops: Operation | Tensor | Sequence[Operation | Tensor]) -> Schedule:
    """The plainest schedule for these outputs: one nest of loops after another."""
    return Schedule(ops)
