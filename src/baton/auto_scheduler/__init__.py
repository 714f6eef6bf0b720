"""The auto-scheduler's interface for whole networks, on `baton.tune`. See docs/tuning.md."""

from baton.auto_scheduler.options import (
    HardwareParams,
    LocalBuilder,
    LocalRPCMeasureContext,
    LocalRunner,
    RandomModel,
    RecordToFile,
    SketchPolicy,
    TuningOptions,
    XGBModel,
)
from baton.auto_scheduler.records import ApplyHistoryBest
from baton.auto_scheduler.search_task import SearchTask, extract_tasks
from baton.auto_scheduler.task_scheduler import TaskScheduler

__all__ = [
    "ApplyHistoryBest",
    "HardwareParams",
    "LocalBuilder",
    "LocalRPCMeasureContext",
    "LocalRunner",
    "RandomModel",
    "RecordToFile",
    "SearchTask",
    "SketchPolicy",
    "TaskScheduler",
    "TuningOptions",
    "XGBModel",
    "extract_tasks",
]
