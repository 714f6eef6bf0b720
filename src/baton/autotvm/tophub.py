"""TopHub held records for TVM's own schedules. Baton's defaults come from a formula, and nothing is downloaded."""

from collections.abc import Iterable
from typing import Any

from baton.autotvm.task.dispatcher import ApplyHistoryBest
from baton.base.files import PathLike


def context(target: Any, extra_files: Iterable[PathLike] | None = None) -> ApplyHistoryBest:
    return ApplyHistoryBest(extra_files)
