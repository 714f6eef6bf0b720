"""The search for one task's best config, and the evidence that it takes to replace the default."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

from baton.base.precision import Precision, as_keywords
from baton.base.target import Target
from baton.compiler.kernels.product.choice import Config
from baton.compiler.tuning_records import TuningRecord, target_key
from baton.transforms.tuning.cost_model import CostModel
from baton.transforms.tuning.search import Point, Search
from baton.transforms.tuning.tasks import Task
from baton.transforms.tuning.trial import Outcome, Trial

_CLEAR_RATIO = 0.98  # A winner takes at most this share of the time of the default,
_CLEAR_SHARE = 0.7  # and wins at least this share of the rounds.
_BETTER = 0.99  # Against a winner before it.
_LENGTHS = {"trial": (7, 0.04), "retrial": (21, 0.25)}  # The fewest rounds and seconds.
_FLOP_SECONDS, _BYTE_SECONDS = 2e-11, 1e-10  # For a guess at a task that has not been timed yet.


@dataclass(frozen=True)
class Conditions:
    target: Target
    precision: Precision
    threads: int
    footprint: int


@dataclass(frozen=True)
class Entry:
    kind: str  # Of the record that it makes.
    trial: Trial


class TaskSearch:
    """Its whole state follows from its records, so a run that is resumed just replays them."""

    def __init__(self, task: Task, conditions: Conditions, model: CostModel) -> None:
        self.task, self._conditions = task, conditions
        self._search = Search(list(map(len, task.knobs.values())), lambda p: task.features(task.config(p)), model)
        self._untested: dict[Point, float] = {}  # The ratios of the trials that have had no retrial.
        self._default_times: list[float] = []
        self.choice: TuningRecord | None = None
        self.spent = 0.0  # Seconds of this run.
        self.finished = False
        if (start := task.point(task.default)) is not None:
            self._search.observe(start, 1.0)

    @property
    def weight(self) -> float:
        """The seconds that the model spends on this task."""
        layer = self.task.layer
        once = statistics.median(
            self._default_times or [layer.flops * _FLOP_SECONDS + layer.weight_bytes * _BYTE_SECONDS]
        )
        return max(once, 1e-9) * len(self.task.places)

    @property
    def challenger(self) -> Point | None:
        """A point that did well enough in its trial to deserve a retrial."""
        best = min(self._untested, key=self._untested.__getitem__, default=None)
        return best if best is not None and self._untested[best] < self._to_beat else None

    @property
    def _to_beat(self) -> float:
        return min(_CLEAR_RATIO, _ratio(self.choice) * _BETTER) if self.choice else _CLEAR_RATIO

    def next_entry(self, retrials: bool) -> Entry | None:
        kind, point = "retrial", self.challenger if retrials else None
        if point is None:
            kind, point = "trial", next(iter(self._search.propose()), None)
        self.finished = point is None
        if point is None:
            return None
        self._untested.pop(point, None)
        c, task = self._conditions, self.task
        setting = c.target, c.precision, c.threads, c.footprint
        return Entry(kind, Trial(task.layer, task.config(point), task.default, *setting, *_LENGTHS[kind]))

    def judge(self, entry: Entry, outcome: Outcome) -> Iterator[TuningRecord]:
        record = self.record(entry.kind, entry.trial.config)
        if outcome.error:
            yield replace(record, error=outcome.error)
            return
        usual = statistics.median(outcome.default_times)
        record = replace(record, seconds=usual * outcome.ratio, default_seconds=usual)
        if entry.kind == "retrial" and outcome.ratio < self._to_beat and outcome.share_won >= _CLEAR_SHARE:
            yield replace(record, kind="choice")  # First, so that an interrupt between the two loses no winner.
        yield record

    def record(self, kind: str, config: Config) -> TuningRecord:
        c = self._conditions
        return TuningRecord(
            kind, target_key(c.target), self.task.workload, config, threads=c.threads, **as_keywords(c.precision)
        )

    def learn(self, record: TuningRecord) -> None:
        """Take in a record of this task, from this run or an earlier one."""
        c = self._conditions
        if record.setting != (target_key(c.target), c.precision):
            return
        if record.kind == "choice":
            self.choice = record if record.config else None
        elif record.threads == c.threads and (point := self.task.point(record.config)) is not None:
            self._search.observe(point, _ratio(record))
            self._default_times += filter(None, [record.default_seconds])
            self._untested.pop(point, None)
            if record.kind == "trial":
                self._untested[point], self.finished = _ratio(record), False


def _ratio(record: TuningRecord) -> float:
    return record.seconds / record.default_seconds if record.seconds and record.default_seconds else math.inf
