"""Timing a function in batches, as TVM's `time_evaluator` does."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from baton.base.dtypes import Array
from baton.runtime.ndarray import NDArray

LARGER_THAN_CACHES = 256 << 20


class BenchmarkResult:
    """Seconds for one call, from each repeat."""

    def __init__(self, results: Iterable[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(self.results), statistics.median(self.results)
        self.min, self.max, self.std = min(self.results), max(self.results), statistics.pstdev(self.results)

    def __repr__(self) -> str:
        figures = (f"{name} {getattr(self, name) * 1e3:.4f} ms" for name in ("mean", "median", "min", "max", "std"))
        return ", ".join(figures)


@dataclass(frozen=True)
class Timer:
    """Times `repeat` batches of at least `number` calls, after one call to warm up. Flushes and pauses are untimed."""

    function: Callable[..., Any]
    number: int
    repeat: int
    min_repeat_ms: float
    cooldown_interval_ms: float
    repeats_to_cooldown: int
    flush_bytes: int  # How much other memory is read before each batch, to push the arguments out of the caches.

    def __call__(self, *args: Any) -> BenchmarkResult:
        self.function(*args)
        seconds = []
        for batch in range(self.repeat):
            if self.cooldown_interval_ms and batch and batch % max(self.repeats_to_cooldown, 1) == 0:
                time.sleep(self.cooldown_interval_ms / 1e3)
            if self.flush_bytes:
                self._flush(args)
            seconds.append(self._batch(args))
        return BenchmarkResult(seconds)

    def _batch(self, args: Sequence[Any]) -> float:
        start, calls = time.perf_counter(), 0
        while calls < max(self.number, 1) or time.perf_counter() - start < self.min_repeat_ms / 1e3:
            self.function(*args)
            calls += 1
        return (time.perf_counter() - start) / calls

    def _flush(self, args: Sequence[Any]) -> None:
        for array in (np.asarray(arg) for arg in args if isinstance(arg, NDArray | np.ndarray)):
            if array.flags.writeable:  # A write takes the lines away from the other cores, whose caches are private.
                np.copyto(array, array.copy())
        self._other_memory.max()

    @cached_property
    def _other_memory(self) -> Array:
        return np.ones(self.flush_bytes, np.uint8)  # Not zeros, whose untouched pages are all one page.
