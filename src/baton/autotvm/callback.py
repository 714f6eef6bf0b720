"""Functions for `Tuner.tune` to call with itself and each batch of inputs and results."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baton.autotvm import record
from baton.autotvm.measure.measure import MeasureInput, MeasureResult
from baton.base.dtypes import Array
from baton.base.errors import BatonError
from baton.compiler.tuning_records import appending

__all__ = ["Monitor", "log_to_file", "progress_bar"]

Callback = Callable[[Any, Sequence[MeasureInput], Sequence[MeasureResult]], None]

_PREFIXES = "yzafpnum kMGTPEZY"


def log_to_file(file_out: Any, protocol: str = "json") -> Callback:
    """`file_out` is a path, which is added to, or an open file."""

    def log(tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        text = "".join(record.encode(*pair, protocol) + "\n" for pair in zip(inputs, results, strict=True))
        if isinstance(file_out, str | os.PathLike):
            with appending(Path(file_out)) as append:
                append(text.encode())
        else:
            file_out.write(text)
            file_out.flush()

    return log


def flops_of(inp: MeasureInput, result: MeasureResult) -> float:
    """Operations a second; a failure has none."""
    return 0.0 if result.error_no else (inp.task.flop or 1) / max(statistics.fmean(result.costs), 1e-30)


class Monitor:
    """Keeps the operations a second and the time of each trial."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.scores: list[float] = []
        self.timestamps: list[float] = []

    def __call__(self, tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        self.scores += map(flops_of, inputs, results)
        self.timestamps += (result.timestamp for result in results)

    def trial_scores(self) -> Array:
        return np.array(self.scores)

    def trial_timestamps(self) -> Array:
        return np.array(self.timestamps)


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    """One line on standard output, written over after each batch."""
    if len(si_prefix) > 1 or (si_prefix or " ") not in _PREFIXES:
        raise BatonError(f"{si_prefix!r} is not an SI prefix")
    scale = 1000.0 ** (_PREFIXES.index(si_prefix or " ") - _PREFIXES.index(" "))
    monitor, start = Monitor(), time.monotonic()

    def show(tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        monitor(tuner, inputs, results)
        rates = f"{monitor.scores[-1] / scale:7.2f}/{max(monitor.scores) / scale:7.2f} {si_prefix}FLOPS"
        done, elapsed = len(monitor.scores), time.monotonic() - start
        ending = " Done.\n" if done >= total or (tuner and not tuner.has_next()) else ""
        sys.stdout.write(f"\r{prefix} Current/Best: {rates} | Progress: ({done}/{total}) | {elapsed:.2f} s{ending}")
        sys.stdout.flush()

    return show
