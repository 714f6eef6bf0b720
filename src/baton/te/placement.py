"""Where each stage of a schedule runs, and what it computes once the inlined ones are written into it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.errors import ScheduleError
from baton.ir.loops import Expr
from baton.ir.te import rewriting
from baton.ir.te.formulas import ComputeOp, PlaceholderOp
from baton.ir.te.tensor import Tensor
from baton.ir.te.variables import IterVar
from baton.te.recurrence import ScanOp
from baton.te.schedule import Schedule
from baton.te.stage import Stage

Site = tuple[Stage, IterVar]  # A loop, and the stage that it belongs to.


class Placement:
    """`stages` are those that have loops of their own, and `updates` the scan that each of some is a step of."""

    def __init__(self, schedule: Schedule, arguments: Collection[Tensor], values: Mapping[Symbol, Size]) -> None:
        self._schedule, self._values = schedule, values
        self.stages: list[Stage] = []
        self.bodies: dict[Stage, Sequence[Expr]] = {}
        self.readers: defaultdict[Stage, list[Stage]] = defaultdict(list)
        self.parents: dict[Stage, Site] = {}
        self.updates: dict[Stage, Stage] = {}
        self._inputs: dict[Stage, list[Stage]] = {}
        self._given = {schedule.stage_map.get(tensor.op) for tensor in arguments}
        for stage in schedule.stages:
            self._inline_into(stage)
        for stage in self.stages:
            if isinstance(stage.op, ScanOp):
                self._place_scan(stage, stage.op)
        for stage in self.stages:
            if stage.attach_stage and stage.attach_ivar:
                self._attach(stage, stage.attach_stage, stage.attach_ivar)
        self.attached: defaultdict[Site | None, list[Stage]] = defaultdict(list)
        for stage in self.stages:
            self.attached[self.parents.get(stage)].append(stage)

    def known(self, tensor: Tensor) -> Tensor:
        """The one name for a result, whose stage may have been given new operations since."""
        stage = self._schedule.stage_map.get(tensor.op)
        return stage.origin_op.outputs[tensor.value_index] if stage else tensor

    def _inline_into(self, stage: Stage) -> None:
        op, inputs = stage.op, stage.op.input_tensors
        if isinstance(op, ComputeOp):
            self.bodies[stage] = op.with_body(lambda body: rewriting.substitute(body, self._values, self._element)).body
            inputs = tuple(read.tensor for read in rewriting.reads(*self.bodies[stage]))
        elif inlined := [tensor.name for tensor in inputs if self._schedule[tensor].is_inlined]:
            raise ScheduleError(f"{inlined[0]} cannot be inlined, since {op.name} needs it in memory")
        if stage.is_inlined and stage.is_output:
            raise ScheduleError(f"{op.name} is an output of the kernel, and cannot be inlined")
        # An argument is filled even if its readers have it inlined.
        if (not stage.is_inlined or stage in self._given) and not isinstance(op, PlaceholderOp):
            self.stages.append(stage)
            self._inputs[stage] = list(dict.fromkeys(self._schedule[tensor] for tensor in inputs))
            for source in self._inputs[stage]:
                self.readers[source].append(stage)

    def _element(self, tensor: Tensor, indices: Sequence[Size | Expr]) -> Expr:
        stage = self._schedule[tensor]
        if not stage.is_inlined:
            return self.known(tensor)(*indices)
        own, body = stage.op.outputs[tensor.value_index], self.bodies[stage][tensor.value_index]
        return rewriting.element(own, indices, body, lambda source, at: source(*at))

    def _attach(self, stage: Stage, parent: Stage, axis: IterVar) -> None:
        name = stage.op.name
        if parent not in self.stages:
            raise ScheduleError(f"{name} is computed at {parent.op.name}, which has no loops in this schedule")
        if self.stages.index(parent) <= self.stages.index(stage):
            raise ScheduleError(f"{name} is computed at {parent.op.name}, which does not read it")
        if stage in self.updates or any(isinstance(reader.op, ScanOp) for reader in self.readers[stage]):
            raise ScheduleError(f"{name} is the init or the update of a scan, which decides where it is computed")
        if stage.is_output and stage not in self._given:
            raise ScheduleError(f"{name} is an output, and cannot be computed at {parent.op.name}")
        self.parents[stage] = parent, parent.leaf_for(axis)

    def _place_scan(self, scan: Stage, op: ScanOp) -> None:
        """All that depends on the state goes inside the scan's loop."""
        schedule = self._schedule
        inside = {schedule[state] for state in op.state_placeholder if state.op in schedule.stage_map}
        for stage in self.stages[: self.stages.index(scan)]:
            if not inside.isdisjoint(self._inputs[stage]):
                inside.add(stage)
        for tensor in op.init + op.update:
            stage, is_update = schedule[tensor], tensor in op.update
            if self.readers[stage] != [scan] or stage in self._given or op.input_tensors.count(tensor) > 1:
                raise ScheduleError(f"{tensor.name} is part of {op.name}, and has no other use: read the scan's result")
            if not is_update and stage in inside:
                raise ScheduleError(f"{tensor.name} is the init of {op.name}, and cannot read its state")
            if is_update:
                self.updates[stage] = scan
                self._check_earlier(stage, op)
        for stage in self.stages:
            if stage in inside or self.updates.get(stage) is scan:
                if stage not in self.bodies:
                    raise ScheduleError(f"{stage.op.name} reads the state of {op.name}, and only a te.compute can")
                self.parents[stage] = scan, op.scan_axis

    def _check_earlier(self, update: Stage, op: ScanOp) -> None:
        for read in rewriting.reads(*self.bodies[update]):
            row = read.indices[0] if read.tensor in op.state_placeholder else None
            if isinstance(row, dims.Dim) and dims.nonnegative(row - update.op.axis[0]):
                raise ScheduleError(f"{update.op.name} reads row {row} of the state, which is not yet computed")
