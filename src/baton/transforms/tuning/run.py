"""Spending a budget of time: on the tasks, by their weight in the model, and on confirming the winners."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from baton.base.dims import Symbol
from baton.base.dtypes import Array
from baton.base.errors import InputError
from baton.base.precision import Precision
from baton.base.progress import Progress
from baton.base.target import Target
from baton.compiler.kernels.product.choice import Config
from baton.compiler.tuning_records import TuningRecord
from baton.ir import IRModule
from baton.transforms.tuning import confirmation, tasks
from baton.transforms.tuning.cost_model import CostModel
from baton.transforms.tuning.processes import Measurer
from baton.transforms.tuning.task_search import Conditions, Entry, TaskSearch
from baton.transforms.tuning.tasks import Task

_RACE_SHARE = 0.05  # Of the budget, for racing the whole model.
_CONFIRMATION_SHARE = 0.35  # The most that compiling and racing it may take from the search.


class OutOfTime(Exception):
    pass


class Budget:
    def __init__(self, seconds: float, progress: Progress) -> None:
        self.seconds, self.end, self._progress = seconds, time.monotonic() + seconds, progress

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    def check(self, stage: str, needed: float = 0) -> None:
        """Report progress, and stop unless more than the `needed` seconds are left."""
        self._progress(stage, int(min(self.seconds, self.seconds - self.left)), math.ceil(self.seconds))
        if self.left <= needed:
            raise OutOfTime


class Run:
    """It adds to `records`, and hands each new one to `write`. Without an `example`, the whole model is not raced."""

    def __init__(
        self,
        module: IRModule,
        records: list[TuningRecord],
        write: Callable[[TuningRecord], None] | None,
        budget: Budget,
        example: Mapping[str, Array] | None,
    ) -> None:
        self._module, self._records, self._write = confirmation.numbered(module), records, write
        self._budget, self._example = budget, example
        self._searches: dict[str, TaskSearch] = {}
        self._batch_times: list[float] = []
        self._confirmed: Mapping[Task, Config] = {}
        self._passes_time = self._confirmation_time = 0.0
        self.complaint: str | None = "the time ran out before anything was measured"

    def start(self, target: Target, precision: Precision, threads: int, sizes: Mapping[Symbol, int]) -> None:
        start = time.monotonic()
        found = tasks.extract(self._module, target, precision, sizes, lambda *_: self._budget.check("Optimizing"))
        self._passes_time = time.monotonic() - start
        footprint = sum(task.layer.weight_bytes * len(task.places) for task in found)
        self._conditions, model = Conditions(target, precision, threads, footprint), CostModel(self._budget.end)
        self._searches = {task.workload: TaskSearch(task, self._conditions, model) for task in found}
        for record in self._records:
            if record.workload in self._searches:
                self._searches[record.workload].learn(record)
        if not found:
            self.complaint = "nothing to tune: the model has no convolution or matrix product in floats of known sizes"

    def finish(self, measurer: Measurer) -> None:
        """What confirming leaves of the time goes back to the search."""
        self._search(measurer)
        while self._is_unconfirmed():
            self._confirm()
            self._search(measurer)

    def _search(self, measurer: Measurer) -> None:
        while self._searches and self._budget.left > (reserve := self._reserve()):
            self._budget.check("Tuning")
            start = time.monotonic()
            if not (batch := self._batch(measurer.width)):
                self.complaint = self.complaint if self._batch_times else None  # An earlier run has tried everything.
                return
            for position, outcome in measurer.measure([entry.trial for _, entry in batch], self._budget.end - reserve):
                search, entry = batch[position]
                for record in search.judge(entry, outcome):
                    self._keep(record)
                self.complaint = self.complaint and outcome.error and f"every candidate failed: {outcome.error}"
            self._batch_times.append(time.monotonic() - start)
            for search, _ in batch:
                search.spent += self._batch_times[-1] / len(batch)

    def _batch(self, width: int) -> list[tuple[TaskSearch, Entry]]:
        """Retrials come first; then the tasks that have had least time for their weight."""
        batch: list[tuple[TaskSearch, Entry]] = []
        usual = statistics.fmean(self._batch_times or [1])
        # Once the model has been raced, a new winner needs the time for another race. Else it waits for the next run.
        retrials = not self._confirmation_time or self._budget.left > self._confirmation_time + 2 * usual

        def urgency(search: TaskSearch) -> tuple[bool, float]:
            booked = usual / width * (0.5 + sum(other is search for other, _ in batch))
            return not retrials or search.challenger is None, (search.spent + booked) / search.weight

        while len(batch) < width and (going := [each for each in self._searches.values() if not each.finished]):
            search = min(going, key=urgency)
            if entry := search.next_entry(retrials):
                batch.append((search, entry))
        return batch

    def _keep(self, record: TuningRecord) -> None:
        if self._write:
            self._write(record)
        self._records.append(record)
        self._searches[record.workload].learn(record)

    def _winners(self) -> dict[Task, Config]:
        return {each.task: each.choice.config for each in self._searches.values() if each.choice}

    def _is_unconfirmed(self) -> bool:
        return self._example is not None and self._winners() != self._confirmed

    def _reserve(self) -> float:
        """The seconds to leave for the whole model, if there is a winner to confirm and the budget has room."""
        if not self._is_unconfirmed() or not self._batch_times:
            return 0
        # A task has a kernel for each epilogue, and the model has others besides.
        kernels = len(self._searches) + len(self._winners())
        compiling = 2 * self._passes_time + kernels * statistics.median(self._batch_times)
        needed = self._confirmation_time or compiling + _RACE_SHARE * self._budget.seconds
        return needed if self._confirmation_time or needed <= _CONFIRMATION_SHARE * self._budget.seconds else 0

    def _confirm(self) -> None:
        def watch(stage: str, done: int, total: int) -> None:
            self._budget.check("Confirming", self._passes_time if stage == "Optimizing" else 0)

        assert self._example is not None
        start, winners = time.monotonic(), self._winners()
        with suppress(InputError):  # Made-up inputs may not suit the model.
            models = confirmation.rivals(self._module, winners, self._conditions, watch)
            deadline = min(self._budget.end, time.monotonic() + _RACE_SHARE * self._budget.seconds)
            for task in confirmation.losers(models, self._example, list(winners), deadline, self._budget.end):
                self._keep(self._searches[task.workload].record("choice", {}))
        self._confirmed, self._confirmation_time = self._winners(), time.monotonic() - start
