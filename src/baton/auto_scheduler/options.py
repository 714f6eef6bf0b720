"""How a script asks to search and to measure. Baton does both its own way, so most of this is only accepted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from baton.base.files import PathLike

_SECONDS_FOR_A_TRIAL, _LEAST_SECONDS, _MOST_SECONDS = 0.25, 10, 600


def seconds_for(trials: int) -> float:
    """`baton.tune` has a budget of time, where TVM's searches have one of trials."""
    return min(max(trials * _SECONDS_FOR_A_TRIAL, _LEAST_SECONDS), _MOST_SECONDS)


@dataclass
class RecordToFile:
    filename: PathLike


@dataclass
class TuningOptions:
    num_measure_trials: int = 0
    early_stopping: int | None = None
    num_measures_per_round: int = 64
    verbose: int = 1
    builder: Any = "local"
    runner: Any = "local"
    measure_callbacks: Sequence[Any] | None = None


class Setting:
    """A choice within TVM's own search, which has no effect on Baton's."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.args, self.kwargs = args, kwargs


HardwareParams = LocalBuilder = LocalRunner = RandomModel = SketchPolicy = XGBModel = Setting


class LocalRPCMeasureContext(Setting):
    """It starts no server: candidates always run in processes of their own."""

    runner = "local"
