"""Strategies for searching a task's configs."""

from baton.autotvm import callback
from baton.autotvm.tuner.index_based_tuner import GridSearchTuner, RandomTuner
from baton.autotvm.tuner.model_based_tuner import GATuner, XGBTuner
from baton.autotvm.tuner.tuner import Tuner

__all__ = ["GATuner", "GridSearchTuner", "RandomTuner", "Tuner", "XGBTuner", "callback"]
