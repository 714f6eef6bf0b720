"""A builder and a runner at work together."""

from collections.abc import Mapping, Sequence
from typing import Any

from baton.autotvm.measure.measure import Builder, MeasureInput, MeasureResult, Runner
from baton.autotvm.measure.measure_methods import LocalBuilder, LocalRunner
from baton.base.errors import ArgumentError


def measure_option(builder: Builder | str, runner: Runner | str) -> dict[str, Any]:
    """Either may be "local"."""
    option = {
        "builder": LocalBuilder() if builder == "local" else builder,
        "runner": LocalRunner() if runner == "local" else runner,
    }
    for (name, given), kind in zip(option.items(), (Builder, Runner), strict=True):
        if not isinstance(given, kind):
            raise ArgumentError(f'{name} is "local" or a {kind.__name__}, not {given!r}')
    return option


class MeasureBatch:
    """Called with inputs, it gives their results."""

    def __init__(self, task: Any, option: Mapping[str, Any]) -> None:
        self._builder: Builder = option["builder"]
        self._runner: Runner = option["runner"]
        self._runner.set_task(task)
        self._builder.set_task(task, self._runner.get_build_kwargs())
        self.n_parallel = self._builder.n_parallel

    def __call__(self, measure_inputs: Sequence[MeasureInput]) -> Sequence[MeasureResult]:
        built = self._builder.build(measure_inputs) if self._runner.needs_build else [None] * len(measure_inputs)
        return self._runner.run(measure_inputs, built)

    def close(self) -> None:
        self._runner.close()


def create_measure_batch(task: Any, option: Mapping[str, Any]) -> MeasureBatch:
    return MeasureBatch(task, option)
