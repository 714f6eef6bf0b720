"""Building one config of a layer, checking its answer, and timing it against the default. Workers run this."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import cycle
from typing import Any

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.precision import FAST_TOLERANCE, Precision
from baton.base.target import Target
from baton.compiler import driver
from baton.compiler.kernels.product.choice import Config
from baton.compiler.options import Options
from baton.ops import interpreter
from baton.runtime import abi, memory
from baton.runtime.profiling import profile
from baton.runtime.region import Region
from baton.transforms.tuning.layer import LayerSpec, random_array

WRONG_ANSWER, CRASHED, TIMED_OUT = "the answer is wrong", "the worker crashed", "it ran out of time"

_TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "float16": 1e-2, "bfloat16": 5e-2}  # Of the largest value.
_MOST_ROUNDS = 300
_LARGEST_FOOTPRINT = 256 << 20  # No cache holds more.
_LAYERS_KEPT = 32


@dataclass(frozen=True)
class Trial:
    layer: LayerSpec
    config: Config
    default: Config
    target: Target
    precision: Precision
    threads: int
    footprint: int  # The bytes of weights that the model reads before it comes back to this layer's.
    rounds: int  # Each is timed at least this many times,
    seconds: float  # and both together for at least this long.

    def to_json(self) -> dict[str, Any]:
        configs = {"config": dict(self.config), "default": dict(self.default)}
        return vars(self) | configs | {"layer": self.layer.to_json(), "target": asdict(self.target)}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Trial:
        target = Target(**data["target"] | {"features": tuple(data["target"]["features"])})
        fields: dict[str, Any] = data | {"layer": LayerSpec.from_json(data["layer"]), "target": target}
        return Trial(**fields)


@dataclass(frozen=True)
class Outcome:
    """The seconds of each round, or why there are none."""

    times: Sequence[float] = ()
    default_times: Sequence[float] = ()
    error: str | None = None

    @property
    def ratio(self) -> float:
        """Round against round, so that a machine which drifts between a fast and a slow state does not decide it."""
        return statistics.median(a / b for a, b in zip(self.times, self.default_times, strict=True))

    @property
    def share_won(self) -> float:
        return statistics.fmean(a < b for a, b in zip(self.times, self.default_times, strict=True))


def serve(request: bytes) -> bytes:
    """A request that is not `timed` only builds and checks, which many workers can do at once."""
    message = json.loads(request)
    try:
        outcome = _attempt(Trial.from_json(message["trial"]), message["timed"])
    except Exception as error:  # A template may fail in any way on a config that nobody has tried.
        outcome = Outcome(error=f"{type(error).__name__}: {error}")
    return json.dumps(asdict(outcome)).encode()


def _attempt(trial: Trial, timed: bool) -> Outcome:
    bench = _bench(trial.layer, tuple(trial.default.items()), trial.target, trial.precision, trial.threads)
    if (candidate := bench.candidate(trial.config)) is None:
        return Outcome(error=WRONG_ANSWER)
    if not timed:
        return Outcome()
    if candidate.artifact.objects == bench.default.artifact.objects:  # Any difference in their times is noise.
        times = _race(replace(trial, seconds=0), candidate, candidate, bench.timed_inputs).times
        return Outcome(times, times)
    return _race(trial, candidate, bench.default, bench.timed_inputs)


class _Bench:
    """What all the trials of a layer share."""

    def __init__(
        self, layer: LayerSpec, default: tuple[Any, ...], target: Target, precision: Precision, threads: int
    ) -> None:
        random = np.random.default_rng(0)
        arrays = [random_array(random, shape, dtype) for shape, dtype, *_ in layer.operands]
        call = layer.call(arrays)
        self._module = ir.IRModule({"main": ir.Function(ir.free_vars(call), call)})
        self._options, self._threads = Options(target, precision), threads
        self._inputs = [array for array, operand in zip(arrays, layer.operands, strict=True) if not operand.constant]
        self._expected = interpreter.apply_operator(layer.attrs, arrays)
        # Other values, or the memory of a result could hold the right answer before a kernel has written to it.
        self.timed_inputs = [_aligned(np.flip(array)) for array in self._inputs]
        self.default = self._build(dict(default))
        self._latest: tuple[Config, Region | None] | None = None

    def candidate(self, config: Config) -> Region | None:
        """None if its answer is wrong."""
        if not self._latest or self._latest[0] != config:
            region = self._build(config)
            [result] = region(self._inputs)
            self._latest = config, region if agrees(result, self._expected, self._options.precision) else None
            result.fill(0)
        return self._latest[1]

    def _build(self, config: Config) -> Region:
        return Region(driver.build(self._module, self._options.choosing(lambda *_: config)), self._threads)


_bench = lru_cache(_LAYERS_KEPT)(_Bench)


def agrees(actual: Array, expected: Array, precision: Precision = "float32") -> bool:
    if (tolerance := _TOLERANCES.get(expected.dtype.name)) is None:
        return np.array_equal(actual, expected)
    if precision == "fast" and expected.dtype == np.float32:
        tolerance = FAST_TOLERANCE
    actual, expected = dtypes.widen(actual), dtypes.widen(expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(actual, expected, 0, tolerance * largest, equal_nan=True))


def _aligned(array: Array) -> Array:
    """A copy that starts on a cache line, as tensors inside a model do."""
    copy = memory.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
    np.copyto(copy, array)
    return copy


def _race(trial: Trial, candidate: Region, default: Region, inputs: Sequence[Array]) -> Outcome:
    rivals = (candidate, default)
    for region in rivals:
        region(inputs)
    times: tuple[list[float], list[float]] = [], []
    pairs, most = cycle(_spread(rivals, trial.footprint)), max(_MOST_ROUNDS, trial.rounds)
    end = time.monotonic() + trial.seconds
    while (index := len(times[0])) < trial.rounds or (index < most and time.monotonic() < end):
        pair = next(pairs)
        for side in (0, 1) if index % 2 else (1, 0):
            times[side].append(max(int(profile(pair[side], inputs)[1].sum()), 1) / 1e9)
    return Outcome(*times)


def _spread(regions: Sequence[Region], footprint: int) -> list[Sequence[Region]]:
    """The regions on many copies of their weights. Taken in rotation, each is as far from the core as in the model."""
    sizes = [-(-region.artifact.weights.nbytes // abi.ALIGNMENT) * abi.ALIGNMENT for region in regions]
    footprint = min(footprint, _LARGEST_FOOTPRINT)
    if not 0 < sum(sizes) < footprint:
        return [regions]
    space, start, copies = _space(footprint), 0, list[Sequence[Region]]()
    for _ in range(min(footprint // sum(sizes), _MOST_ROUNDS)):
        moved = []
        for region, size in zip(regions, sizes, strict=True):
            weights = space[start : start + region.artifact.weights.nbytes]
            np.copyto(weights, region.artifact.weights)
            moved.append(region.with_weights(weights))
            start += size
        copies.append(moved)
    space[start :: abi.ALIGNMENT].sum()  # Reading the rest pushes the copies out of the caches.
    return copies


@lru_cache(1)
def _space(size: int) -> Array:
    space = memory.allocate(size)
    space.fill(1)  # Untouched pages are all one page.
    return space


def encode(trial: Mapping[str, Any], timed: bool) -> bytes:
    return json.dumps({"trial": trial, "timed": timed}).encode()
