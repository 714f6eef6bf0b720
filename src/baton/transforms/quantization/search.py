"""Setting the ranges and the shortcuts by what the bench measures, and ranking the layers by their sensitivity."""

import math
from collections import defaultdict
from collections.abc import Collection

from baton.base.progress import Progress
from baton.runtime.backends import Arithmetic
from baton.transforms.quantization.activations import Grid
from baton.transforms.quantization.building import Knob, Setting, Stored, grid_of
from baton.transforms.quantization.recipes import Recipe
from baton.transforms.quantization.sensitivity import Bench

_WORK = 2e11  # Multiply-adds for one measurement of every layer, which decides on how many samples it is made.
_MOST_SAMPLES = 8
_SPARED = 0.2  # Of the squared tolerance: what wider ranges may add to the squared error, and so may shortcuts.


class Search:
    """Errors from different places are unrelated, so their squares add up."""

    def __init__(self, bench: Bench, multiply_adds: float, tolerance: float, progress: Progress) -> None:
        self._bench, self._base = bench, dict[Knob, float]()
        count = len(bench.recipes) + len(bench.stored)
        self._samples = min(max(int(_WORK / (count * multiply_adds + 1)), 1), _MOST_SAMPLES)
        self._errors: dict[frozenset[tuple[Knob, float]], float] = {}
        readers = defaultdict[Grid, list[Knob]](list)
        for stored in bench.stored:
            readers[stored.grid].append(stored)
        for recipe in bench.recipes:
            if grid := grid_of(recipe):
                readers[grid].append(recipe)
        spare, steps = _SPARED * min(tolerance, Arithmetic.tolerance) ** 2, len(readers) + len(bench.recipes)
        for number, (grid, recipes) in enumerate(readers.items(), 1):
            self._base[grid] = self._gain(grid, dict.fromkeys(recipes, 1), spare / len(readers))
            progress("Measuring", number, steps)
        costs = {data: self._error({data: 1, grid: self._base[grid]}) ** 2 for data, grid in bench.shortcuts.items()}
        for data in sorted(costs, key=costs.__getitem__):
            spare -= costs[data]
            self._base[data] = spare >= 0
        self.sensitivities: dict[Recipe, float] = {}
        for recipe in bench.recipes:
            grid = grid_of(recipe)
            self.sensitivities[recipe] = self._error({recipe: 1, grid: self._base[grid]} if grid else {recipe: 1})
            progress("Measuring", len(readers) + len(self.sensitivities), steps)
        self.ranked = sorted(bench.recipes, key=lambda recipe: -self.sensitivities[recipe])

    def setting(self, recipes: Collection[Recipe]) -> Setting:
        """A shortcut is of use only while some layer needs its tensor quantized."""
        read = {recipe.layer.data for recipe in recipes if grid_of(recipe)}
        needed = {knob: value for knob, value in self._base.items() if isinstance(knob, Grid) or knob in read}
        return needed | dict.fromkeys([*recipes, *self._bench.stored], 1)

    def rounding_error(self, stored: Stored) -> float:
        return self._error({stored: 1, stored.grid: self._base[stored.grid]})

    def _error(self, setting: Setting) -> float:
        if (key := frozenset(setting.items())) not in self._errors:
            self._errors[key] = self._bench.error(setting, self._samples)
        return self._errors[key]

    def _gain(self, grid: Grid, readers: Setting, spare: float) -> float:
        """Room for unseen inputs costs precision, and one layer feels that far more than another."""
        if grid.most_gain == 1:
            return 1.0
        if (wide := self._error({**readers, grid: grid.most_gain}) ** 2) <= spare:
            return grid.most_gain
        cost = wide - self._error(readers) ** 2
        return grid.most_gain if cost <= spare else math.sqrt(1 + (grid.most_gain**2 - 1) * spare / cost)
