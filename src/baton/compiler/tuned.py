"""Compiling with tuning records."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from baton.base.errors import ArgumentError
from baton.base.files import PathLike
from baton.base.target import Target
from baton.compiler import kernels
from baton.compiler.kernels.product.choice import Config
from baton.compiler.options import Chooser, Options
from baton.compiler.tuning_records import TuningRecords, choices, target_key
from baton.ir import Call

Tuning = TuningRecords | Mapping[str, Config] | PathLike


@contextmanager
def applying(tuning: Tuning | None) -> Iterator[Chooser | None]:
    """A chooser that follows the records, or the plain mapping from workload to config. It warns if none applied."""
    if tuning is None:
        yield None
        return
    records = TuningRecords.load(tuning) if isinstance(tuning, str | os.PathLike) else tuning
    if not isinstance(records, TuningRecords | Mapping):
        raise ArgumentError(f"tuning is what baton.tune gives, or the path of its file, not {type(tuning).__name__}")
    asked: set[tuple[str, str, bool]] = set()

    @cache
    def configs(target: Target, exact: bool) -> Mapping[str, Config]:
        if isinstance(records, Mapping):
            return records
        return {workload: record.config for workload, record in choices(records, target, exact).items()}

    def choose(call: Call, options: Options) -> Config:
        asked.add((workload := kernels.workload(call), target_key(options.target), options.exact))
        return configs(options.target, options.exact).get(workload, {})

    yield choose
    if isinstance(records, TuningRecords) and records and asked and (reason := _mismatch(records, asked)):
        warnings.warn(f"none of the tuning records applies: {reason}", stacklevel=4)


def _mismatch(records: TuningRecords, asked: set[tuple[str, str, bool]]) -> str | None:
    workloads = {workload for workload, _, _ in asked}
    known = {(record.target, record.exact) for record in records if record.workload in workloads}
    _, target, exact = min(asked)
    if not known:
        return "they are for other layers or other shapes; fix the same shapes for tuning as for compiling"
    if (target, exact) in known or ("", False) in known:
        return None
    if (target, not exact) in known:
        return f"they were made {'without' if exact else 'with'} `exact`"
    return f"they are for {min(known)[0]}, and the target is {target}"
