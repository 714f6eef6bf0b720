"""Tuning a model from start to finish, within a budget of time."""

from __future__ import annotations

import math
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from baton import cluster, dims, ir
from baton import target as targets
from baton.compiler import models
from baton.compiler.driver import Progress, quiet
from baton.dims import Symbol
from baton.dtypes import Array
from baton.errors import BatonError, InputError
from baton.files import PathLike
from baton.formats.parameters import Params
from baton.formats.tuning_records import TuningRecord, TuningRecords, recording
from baton.ir import IRModule
from baton.ir.signature import input_specs
from baton.offload.calibration.driver import opened
from baton.runtime.inputs import gather, solve
from baton.runtime.model import thread_count
from baton.tuning import confirmation, remote, tasks
from baton.tuning.contest import Conditions, Contest, Entry
from baton.tuning.cost_model import CostModel
from baton.tuning.layer import random_array
from baton.tuning.processes import Measurer, Processes

if TYPE_CHECKING:
    from onnx import ModelProto

_MOST_PROCESSES = 4  # Timing is serial, so more would mostly wait.
_RACE_SHARE = 0.05  # Of the budget, for racing the whole model.
_CONFIRMATION_SHARE = 0.35  # The most that compiling and racing it may take from the search.


def tune(
    module: IRModule | PathLike | ModelProto,
    seconds: float = 60,
    *,
    output: PathLike | None = None,
    target: str = "llvm",
    threads: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    params: Params | None = None,
    exact: bool = False,
    inputs: Mapping[str, ArrayLike] | None = None,
    timeout: float = 20,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> TuningRecords:
    """Search for faster configs of a model's layers for `seconds`, and give the records for `baton.compile`.

    Records are appended to the file `output` as they come, and a run resumes from those that it already holds.
    `inputs` is an example, at whose sizes the symbolic layers are measured. A candidate gets `timeout` seconds.
    `scheduler` is the address of a Dask scheduler, or a client, whose workers are to do the measuring.
    `target`, `threads`, `shapes`, `params` and `exact` are as in `baton.compile`, and `progress` as in `calibrate`.
    """
    budget = _Budget(_duration("seconds", seconds), progress or quiet)
    machine, threads, timeout = targets.parse(target), thread_count(threads), _duration("timeout", timeout)
    if scheduler is None and (obstacle := targets.obstacle(machine)):
        raise BatonError(f"code for this target cannot be timed here: {obstacle}; name a scheduler whose workers can")
    records = list(TuningRecords.load(output)) if output is not None and Path(output).is_file() else []
    with ExitStack() as stack:
        measurer: Measurer
        if scheduler is None:  # The processes start up while the model is read.
            width = min(targets.available_cores(), _MOST_PROCESSES)
            measurer = stack.enter_context(closing(Processes(width, timeout)))
        else:
            measurer = remote.Cluster(stack.enter_context(cluster.connected(scheduler)), machine, timeout)
        module = ir.infer_types(opened(module, shapes, params))
        example, sizes = _example(module, inputs)
        # Made-up inputs could keep a loop going for ever.
        confirmable = remote.suits(targets.host(), machine) or scheduler is None
        confirmable &= inputs is not None or models.plain_graph(module, {}) is not None
        write = stack.enter_context(recording(output)) if output is not None else None
        run = _Run(confirmation.numbered(module), records, write, budget, example if confirmable else None)
        with suppress(_OutOfTime):
            run.start(machine, exact, threads, sizes)
            run.search(measurer)
            run.confirm()
        if run.complaint:
            warnings.warn(run.complaint, stacklevel=2)
    return TuningRecords(records)


def _duration(name: str, value: object) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise BatonError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def _example(module: IRModule, inputs: Mapping[str, ArrayLike] | None) -> tuple[dict[str, Array], dict[Symbol, int]]:
    """Inputs for the whole model, and its symbolic sizes in them."""
    specs = input_specs(module["main"])
    if inputs is not None:
        arrays = gather(specs, inputs)
    else:
        if unknown := sorted({str(size) for spec in specs for size in spec.shape if not isinstance(size, int)}):
            advice = "for other sizes give an example (`inputs`, --inputs), or fix them (`shapes`, --input-shapes)"
            warnings.warn(f"layers are measured with 1 for {', '.join(unknown)}; {advice}", stacklevel=3)
        random = np.random.default_rng(0)
        arrays = [random_array(random, list(map(_with_ones, spec.shape)), spec.dtype, 2) for spec in specs]
    return {spec.name: x for spec, x in zip(specs, arrays, strict=True)}, solve(specs, [x.shape for x in arrays])


def _with_ones(size: dims.Size) -> int:
    return 1 if size is dims.ANY else dims.evaluate(size, dict.fromkeys(dims.symbols(size), 1))


class _OutOfTime(Exception):
    pass


class _Budget:
    def __init__(self, seconds: float, progress: Progress) -> None:
        self.seconds, self.end, self._progress = seconds, time.monotonic() + seconds, progress

    def report(self, stage: str) -> None:
        self._progress(
            stage, int(min(self.seconds, self.seconds - self.end + time.monotonic())), math.ceil(self.seconds)
        )

    def check(self, stage: str, needed: float = 0) -> None:
        """Called as the compiler reports its progress, this stops it at the end of the budget."""
        self.report(stage)
        if time.monotonic() + needed >= self.end:
            raise _OutOfTime


class _Run:
    def __init__(
        self,
        module: IRModule,
        records: list[TuningRecord],
        write: Callable[[TuningRecord], None] | None,
        budget: _Budget,
        example: Mapping[str, Array] | None,
    ) -> None:
        self._module, self._records, self._write, self._budget, self._example = module, records, write, budget, example
        self._contests: dict[str, Contest] = {}
        self._batch_times: list[float] = []
        self.complaint: str | None = "the time ran out before anything was measured"

    def start(self, target: targets.Target, exact: bool, threads: int, sizes: Mapping[Symbol, int]) -> None:
        start = time.monotonic()
        found = tasks.extract(self._module, target, exact, sizes, lambda *_: self._budget.check("Optimizing"))
        self._passes_time = time.monotonic() - start
        footprint = sum(task.layer.weight_bytes * len(task.places) for task in found)
        self._conditions, model = Conditions(target, exact, threads, footprint), CostModel()
        self._contests = {task.workload: Contest(task, self._conditions, model) for task in found}
        for record in self._records:
            if record.workload in self._contests:
                self._contests[record.workload].learn(record)
        if not found:
            self.complaint = "the model has no convolution or matrix product to tune"

    def search(self, measurer: Measurer) -> None:
        measured = False
        while (start := time.monotonic()) < (deadline := self._budget.end - self._reserve()):
            self._budget.report("Tuning")
            if not (batch := self._batch(measurer.width)):
                self.complaint = self.complaint if self._batch_times or not self._contests else None
                return
            for position, outcome in measurer.measure([entry.trial for _, entry in batch], deadline):
                contest, entry = batch[position]
                for record in contest.judge(entry, outcome):
                    self._keep(record)
                measured |= not outcome.error
                self.complaint = None if measured else f"no candidate could be measured: {outcome.error}"
            self._batch_times.append(time.monotonic() - start)
            for contest, _ in batch:
                contest.spent += self._batch_times[-1] / len(batch)

    def _batch(self, width: int) -> list[tuple[Contest, Entry]]:
        """Retrials come first; then the tasks that have had least time for their weight."""
        batch: list[tuple[Contest, Entry]] = []
        cost = (statistics.fmean(self._batch_times) if self._batch_times else 1) / width

        def urgency(contest: Contest) -> tuple[bool, float]:
            booked = sum(other is contest for other, _ in batch)
            return contest.challenger is None, (contest.spent + cost * (booked + 0.5)) / contest.weight

        while len(batch) < width and (going := [each for each in self._contests.values() if not each.finished]):
            contest = min(going, key=urgency)
            if entry := contest.next_entry():
                batch.append((contest, entry))
        return batch

    def _keep(self, record: TuningRecord) -> None:
        if self._write:
            self._write(record)
        self._records.append(record)
        self._contests[record.workload].learn(record)

    def _reserve(self) -> float:
        """The seconds to leave for the whole model, if there is a winner to confirm and the budget has room."""
        winners = sum(contest.choice is not None for contest in self._contests.values())
        if not winners or self._example is None or not self._batch_times:
            return 0
        # A task has a kernel for each epilogue, and the model has others besides.
        compiling = 2 * self._passes_time + (len(self._contests) + winners) * statistics.median(self._batch_times)
        needed = compiling + _RACE_SHARE * self._budget.seconds
        return needed if needed <= _CONFIRMATION_SHARE * self._budget.seconds else 0

    def confirm(self) -> None:
        winners = {each.task: each.choice.config for each in self._contests.values() if each.choice}
        if not winners or self._example is None:
            return

        def watch(stage: str, done: int, total: int) -> None:
            self._budget.check("Confirming", self._passes_time if stage == "Optimizing" else 0)

        with suppress(InputError):  # Made-up inputs may not suit the model.
            end = self._budget.end
            for task in confirmation.losers(self._module, self._example, winners, self._conditions, end, watch):
                self._keep(self._contests[task.workload].record("choice", {}))
