"""Setting the knobs by what the bench measures: ranges, shortcuts, and which layers to give up."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache

from baton.compiler.driver import Progress
from baton.quantization.activations import Grid
from baton.quantization.building import Knob, Setting, grid_of
from baton.quantization.harm import Bench
from baton.quantization.recipes import Recipe

_WORK = 2e11  # Multiply-adds for one measurement of every layer, which decides on how many samples it is made.
_MOST_SAMPLES = 16
_SPARED = 0.2  # Of the squared tolerance: what wider ranges may add to the squared error, and so may shortcuts.


class Search:
    """Errors from different places are unrelated, so their squares add up."""

    def __init__(self, bench: Bench, multiply_adds: float, tolerance: float, progress: Progress) -> None:
        self._bench, self._base = bench, dict[Knob, float]()
        self._samples = min(max(int(_WORK / (len(bench.recipes) * multiply_adds + 1)), 1), _MOST_SAMPLES)
        readers = defaultdict[Grid, list[Recipe]](list)
        for recipe in bench.recipes:
            if grid := grid_of(recipe):
                readers[grid].append(recipe)
        spare, steps = _SPARED * tolerance**2, len(readers) + len(bench.recipes)
        for number, (grid, recipes) in enumerate(readers.items(), 1):
            self._base[grid] = self._gain(grid, dict.fromkeys(recipes, 1), spare / len(readers))
            progress("Measuring", number, steps)
        costs = {data: self._error({data: 1}) ** 2 for data in bench.shortcuts}
        for data in sorted(costs, key=costs.__getitem__):
            spare -= costs[data]
            self._base[data] = spare >= 0
        self.harms: dict[Recipe, float] = {}
        for recipe in bench.recipes:
            self.harms[recipe] = bench.error(self._gains | {recipe: 1}, self._samples)
            progress("Measuring", len(readers) + len(self.harms), steps)
        self.ranked = sorted(bench.recipes, key=lambda recipe: -self.harms[recipe])

    def setting(self, recipes: Collection[Recipe]) -> Setting:
        """A shortcut is of use only while some layer needs its tensor quantized."""
        read = {recipe.layer.data for recipe in recipes if grid_of(recipe)}
        taken: Setting = {data: self._base[data] for data in self._bench.shortcuts if data in read}
        return {**self._gains, **taken, **dict.fromkeys(recipes, 1)}

    def fewest_given_up(self, is_enough: Callable[[int], bool]) -> int:
        """How many of the worst layers to leave in float. That is mostly few, so the search starts from that end."""
        is_enough, count, low, high = cache(is_enough), len(self.ranked), 0, 0
        while high < count and not is_enough(high):
            low, high = high + 1, min(2 * high + 1, count)
        return bisect_left(range(count), True, low, high, key=is_enough)

    @property
    def _gains(self) -> dict[Knob, float]:
        return {knob: gain for knob, gain in self._base.items() if isinstance(knob, Grid)}

    def _error(self, setting: Setting) -> float:
        return self._bench.error({**self._gains, **setting}, self._samples)

    def _gain(self, grid: Grid, readers: Setting, spare: float) -> float:
        """Room for unseen inputs costs precision, and one layer feels that far more than another."""
        if (wide := self._error({**readers, grid: grid.most_gain}) ** 2) <= spare:
            return grid.most_gain
        cost = wide - self._error(readers) ** 2
        return grid.most_gain if cost <= spare else math.sqrt(1 + (grid.most_gain**2 - 1) * spare / cost)
