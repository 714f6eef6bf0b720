"""The loop that every tuner shares: propose, measure, learn."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

from baton.autotvm.callback import Callback, flops_of
from baton.autotvm.measure import MeasureInput, MeasureResult, create_measure_batch
from baton.autotvm.task.space import ConfigEntity, ConfigSpace
from baton.base.errors import warn


class Tuner:
    """A subclass gives `has_next` and `next_batch`, and learns in `update`."""

    def __init__(self, task: Any, **kwargs: Any) -> None:
        self.task, self.param = task, kwargs
        self.space: ConfigSpace = task.config_space
        self.best_config: ConfigEntity | None = None
        self.best_flops = 0.0
        self.best_measure_pair: tuple[MeasureInput, MeasureResult] | None = None
        self.best_iter = 0

    def has_next(self) -> bool:
        raise NotImplementedError

    def next_batch(self, batch_size: int) -> Sequence[ConfigEntity]:
        raise NotImplementedError

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        """Hear how a batch did."""

    def load_history(self, data_set: Iterable[tuple[MeasureInput, MeasureResult]], min_seed_records: int = 500) -> None:
        """Learn from earlier records, if this tuner learns."""

    def reset(self) -> None:
        self.best_config, self.best_flops, self.best_measure_pair = None, 0.0, None

    def tune(
        self,
        n_trial: int,
        measure_option: Mapping[str, Any],
        early_stopping: int | None = None,
        callbacks: Iterable[Callback] = (),
        si_prefix: str = "G",
    ) -> None:
        """Measure up to `n_trial` configs, or until `early_stopping` in a row have brought no gain."""
        done, callbacks, failure = 0, list(callbacks), None
        self.n_trial, self.early_stopping, self.best_iter = n_trial, early_stopping, 0
        with closing(create_measure_batch(self.task, measure_option)) as measure:
            while (
                done < n_trial and self.has_next() and not (early_stopping and done > self.best_iter + early_stopping)
            ):
                if not (configs := self.next_batch(min(measure.n_parallel, n_trial - done))):
                    break
                inputs = [MeasureInput(self.task.target, self.task, config) for config in configs]
                results = measure(inputs)
                for inp, result in zip(inputs, results, strict=True):
                    if (flops := flops_of(inp, result)) > self.best_flops:
                        self.best_flops, self.best_config, self.best_iter = flops, inp.config, done
                        self.best_measure_pair = inp, result
                    failure = result.costs[0] if result.error_no else failure
                    done += 1
                self.update(inputs, results)
                for callback in callbacks:
                    callback(self, inputs, results)
        if done and self.best_config is None:
            warn(f"every config of {self.task.name} that was tried has failed; the last: {failure}")
