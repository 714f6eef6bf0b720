"""Choosing which points of a space of knobs to measure next. `baton.tune` and AutoTVM's tuners share this."""

import heapq
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, product

from baton.transforms.tuning.cost_model import CostModel, Features

Point = tuple[int, ...]  # For each knob, the position of its value.

_BROOD = 48
_GENERATIONS = 2
_EXPLORATION = 0.1  # The share of proposals that ignore what is known, lest the model never learn better.


class Search:
    """Varies the best points so far, and lets the model pick among the variations. Without one, it climbs blindly.

    It varies as many as `parents`. With a `mutation`, each knob changes with that probability, and at least one does.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        describe: Callable[[Point], Features],
        model: CostModel | None,
        allowed: Callable[[Point], bool] = lambda point: True,
        parents: int = 4,
        mutation: float | None = None,
    ) -> None:
        self._parents, self._mutation = parents, mutation
        self._sizes, self._model, self._allowed = sizes, model, allowed
        self._describe = lru_cache(1 << 14)(describe)
        self._free = [knob for knob, size in enumerate(sizes) if size > 1]
        self._random = random.Random(0)
        self._taken: set[Point] = set()
        self._costs: dict[Point, float] = {}

    def observe(self, point: Point, cost: float) -> None:
        """The cost of a failure is infinite. A later cost of the same point replaces the earlier."""
        self._taken.add(point)
        self._costs[point] = cost
        if self._model:
            self._model.add(self._describe(point), cost)

    def propose(self, count: int = 1) -> list[Point]:
        """Points that have been neither proposed nor observed. There are fewer only when the space is used up."""
        measured = (point for point, cost in self._costs.items() if math.isfinite(cost))
        parents = heapq.nsmallest(self._parents, measured, key=self._costs.__getitem__)
        ranked, chosen = iter(self._candidates(parents, max(_BROOD, 2 * count))), list[Point]()
        while len(chosen) < count:
            source = () if self._random.random() < _EXPLORATION else ranked
            if (point := next(filter(self._is_new, chain(source, self._anywhere())), None)) is None:
                break
            self._taken.add(point)
            chosen.append(point)
        return chosen

    def _candidates(self, parents: Sequence[Point], brood: int) -> list[Point]:
        """The most promising first."""
        if not (self._model and self._model.ready):
            return self._new(self._vary(parent) for parent in parents for _ in range(brood))
        scores: dict[Point, float] = {}
        for _ in range(_GENERATIONS):
            varied = [self._vary(parent) for parent in parents for _ in range(brood // 2)]
            if points := [p for p in self._new([*varied, *(self._draw() for _ in range(brood))]) if p not in scores]:
                scores.update(zip(points, self._model.predict([self._describe(p) for p in points]), strict=True))
            parents = heapq.nsmallest(self._parents, scores, key=scores.__getitem__)
        return sorted(scores, key=scores.__getitem__)

    def _is_new(self, point: Point) -> bool:
        return point not in self._taken and self._allowed(point)

    def _new(self, points: Iterable[Point]) -> list[Point]:
        return list(filter(self._is_new, dict.fromkeys(points)))

    def _draw(self) -> Point:
        return tuple(map(self._random.randrange, self._sizes))

    def _vary(self, point: Point) -> Point:
        """Mostly one knob, and mostly to a value beside its own."""
        varied = list(point)
        if self._mutation is None:
            changes = self._random.choice((1, 1, 1, 2))
        else:
            changes = max(1, sum(self._random.random() < self._mutation for _ in self._free))
        for knob in self._random.sample(self._free, min(len(self._free), changes)):
            step = self._random.choice((-1, 1, self._random.randrange(1, self._sizes[knob])))
            varied[knob] = (point[knob] + step) % self._sizes[knob]
        return tuple(varied)

    def _anywhere(self) -> Iterator[Point]:
        """Some at random; and for a space that is nearly used up, all of them."""
        yield from (self._draw() for _ in range(_BROOD))
        yield from product(*map(range, self._sizes))
