"""What is measured, what comes of it, and the two halves of measuring: building and running."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from baton.base import target


class MeasureInput(NamedTuple):
    target: Any
    task: Any
    config: Any


class MeasureResult(NamedTuple):
    costs: Any  # The seconds of each repeat, or what went wrong.
    error_no: int
    all_cost: float  # The seconds that building and running took.
    timestamp: float


class BuildResult(NamedTuple):
    filename: Any
    arg_info: Any  # The shape and the element type of each argument.
    error: Any
    time_cost: float


class MeasureErrorNo:
    NO_ERROR = 0
    INSTANTIATION_ERROR = 1
    COMPILE_HOST = 2
    COMPILE_DEVICE = 3
    RUNTIME_DEVICE = 4
    WRONG_ANSWER = 5
    BUILD_TIMEOUT = 6
    RUN_TIMEOUT = 7
    UNKNOWN_ERROR = 8


class Builder:
    def __init__(
        self, timeout: float = 10, n_parallel: int | None = None, build_kwargs: Mapping[str, Any] | None = None
    ) -> None:
        self.timeout, self.n_parallel = timeout, n_parallel or target.available_cores()
        self.user_build_kwargs = dict(build_kwargs or {})
        self.build_kwargs = self.user_build_kwargs
        self.task: Any = None

    def set_task(self, task: Any, build_kwargs: Mapping[str, Any] | None = None) -> None:
        self.task, self.build_kwargs = task, {**(build_kwargs or {}), **self.user_build_kwargs}

    def build(self, measure_inputs: Sequence[MeasureInput]) -> Sequence[BuildResult | MeasureResult]:
        """A failure is given as its `MeasureResult`."""
        raise NotImplementedError


class Runner:
    needs_build = True  # If not, the builder is passed over, and `run` gets None for each of its results.

    def __init__(self, timeout: float = 5, n_parallel: int | None = None) -> None:
        self.timeout, self.n_parallel = timeout, n_parallel or target.available_cores()
        self.task: Any = None

    def set_task(self, task: Any) -> None:
        self.task = task

    def get_build_kwargs(self) -> dict[str, Any]:
        return {}

    def run(self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[Any]) -> Sequence[MeasureResult]:
        raise NotImplementedError

    def close(self) -> None:
        """Called when a tuner has finished with the task."""
