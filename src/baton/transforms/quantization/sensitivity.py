"""Measuring what int8 layers do to a model's outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from baton.base import dtypes, target
from baton.base.dtypes import Array
from baton.base.progress import Progress
from baton.compiler.options import Options
from baton.compiler.state import plan_state
from baton.export.compiling import build_model
from baton.ir import IRModule
from baton.ir.state import state_of, with_state
from baton.runtime import CompiledModel
from baton.transforms.quantization.activations import Grid
from baton.transforms.quantization.building import (
    Followers,
    Knob,
    Setting,
    Stored,
    completed,
    grid_of,
    shortcuts,
    with_knobs,
)
from baton.transforms.quantization.layers import Users
from baton.transforms.quantization.observing import Sample
from baton.transforms.quantization.output_parts import Part, SampledOutput, parts_of
from baton.transforms.quantization.recipes import Recipe

_COMPARED = 1 << 16  # Elements of an output. A larger one is compared at this many places.


class Runnable(Protocol):
    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]: ...


class Trial:
    """The model with some of its layers in int8. A user's metric runs it as it would a `CompiledModel`."""

    def __init__(self, model: CompiledModel, numbers: Array) -> None:
        self._model, self._numbers = model, numbers
        self.input_names, self.output_names = model.input_names[:-1], model.output_names

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        return self._model.run(self._with_setting(inputs))

    def run_in_numbers(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Its strings and maps stay as the code gives them."""
        return CompiledModel.run(self._model, self._with_setting(inputs))

    def _with_setting(self, inputs: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
        return {**inputs, self._model.input_names[-1]: self._numbers}

    def reset(self) -> None:
        self._model.reset()

    def session(self) -> Trial:
        return Trial(self._model.session(), self._numbers)


class Bench:
    """Tries settings on the samples, against the float model."""

    def __init__(
        self,
        module: IRModule,
        users: Users,
        recipes: Sequence[Recipe],
        samples: Sequence[Sample],
        threads: int,
        progress: Progress,
        stored: Sequence[Stored] = (),
        devices: Sequence[Followers] = (),
    ) -> None:
        grids = dict.fromkeys([*filter(None, map(grid_of, recipes)), *(each.grid for each in stored)])
        rounded = {each.node for each in stored}
        self.recipes, self.stored, self._devices = recipes, stored, devices
        self.has_tails = any(device.tails for device in devices)
        self.wider = {narrow: wide for device in devices for narrow, wide in device.wider.items()}
        self.shortcuts = {x: grid for x, grid in shortcuts(recipes, users).items() if not (devices or x in rounded)}
        following = (each for device in devices for each in device.stored)
        self._knobs: list[Knob] = [*recipes, *self.wider.values(), *stored, *following, *grids, *self.shortcuts]
        pure = with_state(with_knobs(module, users, self._knobs), ())  # Each sample brings the state that it finds.
        built = build_model(pure, Options(target.host(), progress=progress))
        self._model = self._keeping = CompiledModel(built, threads)
        if state := plan_state(built, state_of(module)):
            self._keeping = CompiledModel(replace(built, state=state), threads)
        self._samples = samples
        self._expected = [self._outputs(self._trial(self._model, {}), sample) for sample in samples]
        self._parts = [parts_of(column) for column in zip(*self._expected, strict=True)]

    def trial(self, setting: Setting) -> Trial:
        """For a metric. It has a fresh state of its own."""
        return self._trial(self._keeping.session(), setting)

    def _trial(self, model: CompiledModel, setting: Setting) -> Trial:
        setting = completed(setting, self._devices)
        return Trial(model, np.array([setting.get(knob, isinstance(knob, Grid)) for knob in self._knobs], "f"))

    def error(self, setting: Setting, samples: int | None = None) -> float:
        """That of the worst part of any output, over all the samples or over so many."""
        return self.error_of(self._trial(self._model, setting), samples)

    def error_of(self, trial: Runnable, samples: int | None = None) -> float:
        count = min(samples or math.inf, len(self._samples))
        numbers = np.linspace(0, len(self._samples) - 1, int(count)).astype(int)
        actual = [self._outputs(trial, self._samples[number]) for number in numbers]
        pairs = zip(zip(*actual, strict=True), zip(*(self._expected[n] for n in numbers), strict=True), strict=True)
        return max((_error(*pair, parts) for pair, parts in zip(pairs, self._parts, strict=True)), default=0.0)

    @staticmethod
    def _outputs(trial: Runnable, sample: Sample) -> list[SampledOutput]:
        outputs = trial.run_in_numbers(sample) if isinstance(trial, Trial) else trial.run(sample)
        return [SampledOutput(x.shape, _places(x.size), x.ravel()[_places(x.size)]) for x in outputs.values()]


@lru_cache(64)
def _places(size: int) -> Array:
    return np.arange(size) if size <= _COMPARED else np.random.default_rng(0).integers(size, size=_COMPARED)


def _error(actual: Sequence[SampledOutput], expected: Sequence[SampledOutput], parts: Sequence[Part]) -> float:
    """Of floats, the worst part's root mean square as a share of its spread. Of integers, the share that differs."""
    if expected[0].values.dtype.name not in dtypes.FLOATS:
        return _mean(actual, expected, parts[0])
    return math.sqrt(max(_mean(actual, expected, part) for part in parts))


def _mean(actual: Sequence[SampledOutput], expected: Sequence[SampledOutput], part: Part) -> float:
    squares = []
    for found, wanted in zip(actual, expected, strict=True):
        if found.shape != wanted.shape:
            squares.append(np.ones(max(wanted.values.size, 1)))
        elif wanted.values.dtype.name in dtypes.FLOATS:
            new, old = (seen.values[part.of(wanted)].astype(np.float64) for seen in (found, wanted))
            with np.errstate(all="ignore"):
                differences = np.where((new == old) | np.isnan(old), 0, (new - old) / part.spread) ** 2
            squares.append(np.where(np.isfinite(differences), differences, old.size))
        else:
            squares.append(found.values != wanted.values)
    joined = np.concatenate(squares)
    return float(joined.mean()) if joined.size else 0.0
