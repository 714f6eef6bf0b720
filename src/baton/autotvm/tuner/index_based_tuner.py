"""Tuners that learn nothing. `range_idx` is the first and the last index that they may try."""

from typing import Any

from baton.autotvm.task.space import ConfigEntity
from baton.autotvm.tuner.tuner import Tuner


class IndexBaseTuner(Tuner):
    def __init__(self, task: Any, range_idx: tuple[int, int] | None = None) -> None:
        super().__init__(task)
        self.begin_idx, last = range_idx or (0, self.space.range_length - 1)
        self.end_idx = last + 1
        self.range_length = self.end_idx - self.begin_idx
        self.visited_max = self.space.subrange_length(self.begin_idx, self.end_idx)
        self.visited: list[int] = []

    def has_next(self) -> bool:
        return len(self.visited) < self.visited_max

    def next_batch(self, batch_size: int) -> list[ConfigEntity]:
        first = len(self.visited)
        while len(self.visited) < min(first + batch_size, self.visited_max):
            self.visited.append(self._next_index())
        return list(map(self.space.get, self.visited[first:]))

    def _next_index(self) -> int:
        raise NotImplementedError


class GridSearchTuner(IndexBaseTuner):
    def _next_index(self) -> int:
        index = self.space.get_next_index(self.visited[-1] if self.visited else -1, 1, self.begin_idx, self.end_idx)
        assert index is not None
        return index


class RandomTuner(IndexBaseTuner):
    def _next_index(self) -> int:
        if self.task.is_built_in and not self.visited and not self.begin_idx:
            return 0  # The default, so that the best record is no worse.
        return self.space.get_rand_index(self.begin_idx, self.end_idx, self.visited)
