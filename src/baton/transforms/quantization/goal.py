"""Leaving the worst layers in float, until the model is accurate enough."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from baton.base.errors import ArgumentError, BatonError
from baton.base.progress import Progress
from baton.ir import Constant
from baton.transforms.quantization.building import TAILS, Setting
from baton.transforms.quantization.layers import FloatLayer
from baton.transforms.quantization.search import Search
from baton.transforms.quantization.sensitivity import Bench

_METRIC_TOLERANCE = 0.01  # As a share of the float model's score.
# Where nobody asked for the goal, and the error is within so many times of it, only so much is worth giving up, and
# only while so much is still int8.
_LENIENCE, _MOST_GIVEN_UP, _LEAST_INT8 = 2, 0.14, 0.81
_WIDE_MARGIN = 0.85


class Goal(NamedTuple):
    metric: Callable[[Any], float] | None
    tolerance: float | None
    default: float  # The tolerance for the error.

    @property
    def allowed_error(self) -> float:
        """With a metric, the user's tolerance is for that."""
        return self.default if self.metric or self.tolerance is None else self.tolerance


class Choice(NamedTuple):
    setting: Setting
    sensitivities: Mapping[FloatLayer, float]
    error: float | None
    scores: tuple[float, float] | None
    tolerance: float


def choose(bench: Bench, goal: Goal, work: Mapping[FloatLayer, float], progress: Progress) -> Choice:
    metric, tolerance = goal.metric, goal.allowed_error
    search = Search(bench, sum(work.values()), tolerance, progress)
    ranked = search.ranked
    widened = len(ranked) if bench.wider else 0  # Steps that give a layer int16, before those that leave one in float.
    last = widened + len(ranked)

    def setting_at(step: int) -> Setting:
        wide = [bench.wider[recipe] for recipe in ranked[max(step - widened, 0) : step] if recipe in bench.wider]
        return search.setting(wide + ranked[step:])

    def score_of(setting: Setting) -> float:
        return as_score(metric(bench.trial(setting))) if metric else -bench.error(setting)

    @cache
    def score(step: int) -> float:
        progress("Choosing", step, last)
        return score_of(setting_at(step))

    best = score(last) if metric else 0.0
    if metric:
        tolerance = allowed_fall(goal, best)

    def is_enough(step: int) -> bool:
        loss, given_up = best - score(step), step - widened
        if 0 < step < widened and not metric:  # One more layer in int16 costs little, and other inputs fare worse.
            return loss <= _WIDE_MARGIN * tolerance
        if loss <= tolerance + 1e-12:  # A count of right answers may be exactly at the limit.
            return True
        if metric or goal.tolerance is not None or given_up < 0 or not loss <= _LENIENCE * tolerance:
            return False
        layers = [recipe.layer for recipe in ranked]
        left = sum(work[layer] for layer in layers[given_up + 1 :])
        return _share(layers[: given_up + 1], work) > _MOST_GIVEN_UP or left < _LEAST_INT8 * sum(work.values())

    step = _least(last, is_enough)
    setting, reached = setting_at(step), score(step)
    if bench.has_tails:  # They come last, since no layer is worth giving up for them.
        longer: Setting = {**setting, TAILS: 1}
        if best - (with_tails := score_of(longer)) <= tolerance:
            setting, reached = longer, with_tails
    sensitivities = {recipe.layer: search.sensitivities[recipe] for recipe in ranked}
    if metric:
        return Choice(setting, sensitivities, bench.error(setting), (best, reached), tolerance)
    return Choice(setting, sensitivities, abs(reached), None, tolerance)


def allowed_fall(goal: Goal, best: float) -> float:
    """Of the metric, from the float model's score."""
    if not math.isfinite(best):
        raise BatonError(f"the metric gives {best} for the float model")
    return _METRIC_TOLERANCE * abs(best) if goal.tolerance is None else goal.tolerance


def _least(most: int, is_enough: Callable[[int], bool]) -> int:
    """It is mostly small, so the search starts from that end."""
    low = high = 0
    while high < most and not is_enough(high):
        low, high = high + 1, min(2 * high + 1, most)
    return bisect_left(range(most), True, low, high, key=is_enough)


def _share(layers: Sequence[FloatLayer], work: Mapping[FloatLayer, float]) -> float:
    """Of the model's multiply-adds or of its weights, whichever is more."""
    weights = {each: sum(arg.value.size for arg in each.call.args if isinstance(arg, Constant)) for each in work}
    return max(sum(sizes[layer] for layer in layers) / (sum(sizes.values()) or 1) for sizes in (work, weights))


def as_score(score: Any) -> float:
    try:
        return float(score)
    except (TypeError, ValueError):
        raise ArgumentError(f"the metric must give a number, and gave {type(score).__name__}") from None
