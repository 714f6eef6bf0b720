"""Tuners that follow up their best configs, on the search and the cost model of `baton.tune`."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from baton.autotvm.measure import MeasureInput, MeasureResult
from baton.autotvm.task.entities import SplitEntity, value_of
from baton.autotvm.task.space import ConfigEntity
from baton.autotvm.tuner.tuner import Tuner
from baton.base.errors import ArgumentError
from baton.te.ignored import warn_ignored
from baton.transforms.tuning.cost_model import CostModel, Features
from baton.transforms.tuning.search import Point, Search

_LOSSES = ("reg", "rank", "rank-binary")


class _SearchingTuner(Tuner):
    def __init__(self, task: Any, model: CostModel | None, random_start: int = 8, **breeding: Any) -> None:
        """`random_start` trials are spread over the space before any is followed up."""
        super().__init__(task)
        self.cost_model, self.visited, self._random_start = model, set[int](), random_start
        self._search = Search(self.space.dims, lambda p: _features(self._config(p)), model, self._is_valid, **breeding)

    def _is_valid(self, point: Point) -> bool:
        index = self.space.knob2point(point)
        return index not in self.visited and self.space.is_index_valid(index)

    def _config(self, point: Point) -> ConfigEntity:
        return self.space.get(self.space.knob2point(point))

    def has_next(self) -> bool:
        return len(self.visited) < len(self.space)

    def next_batch(self, batch_size: int) -> list[ConfigEntity]:
        indices: list[int] = []
        while len(indices) < batch_size and self.has_next() and (index := self._opening()) is not None:
            indices.append(index)
            self.visited.add(index)
        if len(indices) < batch_size and self.has_next():
            indices += map(self.space.knob2point, self._search.propose(batch_size - len(indices)))
        self.visited.update(indices)
        return list(map(self.space.get, indices))

    def _opening(self) -> int | None:
        if self.task.is_built_in:  # The default is the place to start from.
            return None if 0 in self.visited else 0
        if len(self.visited) >= self._random_start or (self.cost_model and self.cost_model.ready):
            return None
        return self.space.get_rand_index(to_exclude=self.visited)

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        for inp, result in zip(inputs, results, strict=True):
            self.visited.add(inp.config.index)
            self._search.observe(tuple(self.space.point2knob(inp.config.index)), _cost(result))

    def load_history(self, data_set: Iterable[tuple[MeasureInput, MeasureResult]], min_seed_records: int = 500) -> None:
        """Records of this workload are not measured again. However few there are, they are used."""
        for inp, result in data_set:
            if inp.task.workload == self.task.workload and (index := self._index_of(inp.config)) is not None:
                self.update([inp._replace(config=self.space.get(index))], [result])

    def _index_of(self, config: ConfigEntity) -> int | None:
        """By its values, since the template may have changed."""
        try:
            index = self.space.knob2point(
                [knob.entities.index(config[name]) for name, knob in self.space.space_map.items()]
            )
        except (KeyError, ValueError):
            return None
        return index if self.space.is_index_valid(index) else None


class GATuner(_SearchingTuner):
    """Tries `pop_size` configs at random, and then mutates the `elite_num` best so far."""

    def __init__(self, task: Any, pop_size: int = 100, elite_num: int = 3, mutation_prob: float = 0.1) -> None:
        if not 1 <= elite_num <= pop_size or not 0 <= mutation_prob <= 1:
            raise ArgumentError("elite_num must be from 1 to pop_size, and mutation_prob from 0 to 1")
        super().__init__(task, None, pop_size, parents=elite_num, mutation=mutation_prob)


class XGBTuner(_SearchingTuner):
    """Lets boosted trees pick among the mutations. They see the knobs, and are fitted again as the trials grow."""

    def __init__(
        self,
        task: Any,
        plan_size: int = 64,
        feature_type: str = "itervar",
        loss_type: str = "reg",
        num_threads: int | None = None,
        optimizer: object = "sa",
        diversity_filter_ratio: float | None = None,
        log_interval: int = 50,
    ) -> None:
        if loss_type not in _LOSSES:
            raise ArgumentError(f"loss_type is one of {', '.join(_LOSSES)}, not {loss_type!r}")
        warn_ignored(
            "Baton's search is its own",
            plan_size=plan_size != 64,
            feature_type=feature_type not in ("itervar", "knob"),
            optimizer=optimizer != "sa",
            diversity_filter_ratio=diversity_filter_ratio is not None,
            log_interval=log_interval != 50,
        )
        super().__init__(task, CostModel(by_rank=loss_type != "reg", threads=num_threads or 1))


def _cost(result: MeasureResult) -> float:
    return math.inf if result.error_no else statistics.fmean(result.costs)


def _features(config: ConfigEntity) -> Features:
    features: dict[str, float] = {}
    for name, entity in config._entity_map.items():
        for position, leaf in enumerate(np.ravel(np.array(value_of(entity), object))):
            key = f"{name}.{position}"
            features |= {key: float(leaf)} if isinstance(leaf, int | float) else {f"{key}={leaf}": 1.0}
    tiles = [entity.size for entity in config._entity_map.values() if isinstance(entity, SplitEntity)]
    return features | {
        "innermost": math.prod(size[-1] for size in tiles),
        "tile": math.prod(math.prod(size[1:]) for size in tiles),
    }
