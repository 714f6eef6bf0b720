"""A learned guess at how fast a config is, from those that have been measured."""

import math
import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import warn

Features = Mapping[str, float]  # By name, so that tasks with different knobs can share a model.

_FEWEST_SAMPLES = 12
_GROWTH = 1.15  # It is fitted again when its samples have grown by this factor.
_IMPORT_SECONDS = 4  # XGBoost may take this long to load, which is not worth it at the end of a budget.
_ROUNDS = 60
_SETTINGS = {"max_depth": 5, "eta": 0.15, "subsample": 0.9, "verbosity": 0, "seed": 0}


class CostModel:
    """Boosted trees over the logarithm of the cost. Without XGBoost it says so, and is never `ready`."""

    def __init__(self, deadline: float = math.inf, *, by_rank: bool = False, threads: int = 1) -> None:
        self._deadline = deadline
        objective = "rank:pairwise" if by_rank else "reg:squarederror"
        self._settings = _SETTINGS | {"objective": objective, "nthread": threads}
        self._available = find_spec("xgboost") is not None
        if not self._available:
            advice = "pip install 'baton-compiler[xgboost]'"
            warn(f"XGBoost is missing, so the search only climbs from the best config; {advice}")
        self._samples: list[Features] = []
        self._costs: list[float] = []
        self._columns: dict[str, int] = {}
        self._booster: Any = None
        self._fitted = 0

    @property
    def ready(self) -> bool:
        has_time = self._fitted > 0 or time.monotonic() + _IMPORT_SECONDS < self._deadline
        return self._available and has_time and sum(map(math.isfinite, self._costs)) >= _FEWEST_SAMPLES

    def add(self, features: Features, cost: float) -> None:
        """The cost of a failure is infinite."""
        self._samples.append(features)
        self._costs.append(cost)

    def predict(self, candidates: Sequence[Features]) -> Array:
        """A score for each; the lower, the faster."""
        if len(self._samples) > self._fitted * _GROWTH:
            self._fit()
        return np.asarray(self._booster.inplace_predict(self._matrix(candidates)))

    def _fit(self) -> None:
        import xgboost

        names = sorted({name for sample in self._samples for name in sample})
        self._columns, self._fitted = {name: column for column, name in enumerate(names)}, len(self._samples)
        labels = np.log(np.maximum(self._costs, 1e-30))
        finite = labels[np.isfinite(labels)]
        # How slow a slow config is does not matter, and a failure is just another of them.
        labels = np.minimum(labels, np.quantile(finite, 0.9) + 0.1)
        data = xgboost.DMatrix(self._matrix(self._samples), labels - labels.min(), nthread=1)
        self._booster = xgboost.train(self._settings, data, _ROUNDS)

    def _matrix(self, samples: Sequence[Features]) -> Array:
        matrix = np.full((len(samples), max(len(self._columns), 1)), np.nan, np.float32)
        for row, sample in zip(matrix, samples, strict=True):
            for name in sample.keys() & self._columns.keys():
                row[self._columns[name]] = sample[name]
        return matrix
