"""Compiling with tuning records."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from baton.base.errors import ArgumentError, warn
from baton.base.files import PathLike
from baton.base.precision import Precision
from baton.base.target import Target
from baton.compiler import kernels
from baton.compiler.kernels.product.choice import Config
from baton.compiler.options import Chooser, Options
from baton.compiler.tuning_records import TuningRecords, choices, settings_for, target_key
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
    asked: set[tuple[str, str, Precision]] = set()

    @cache
    def configs(target: Target, precision: Precision) -> Mapping[str, Config]:
        if isinstance(records, Mapping):
            return records
        return {workload: record.config for workload, record in choices(records, target, precision).items()}

    def choose(call: Call, options: Options) -> Config:
        asked.add((workload := kernels.workload(call), target_key(options.target), options.precision))
        return configs(options.target, options.precision).get(workload, {})

    yield choose
    if isinstance(records, TuningRecords) and records and asked and (reason := _mismatch(records, asked)):
        warn(f"none of the tuning records applies: {reason}")


def _mismatch(records: TuningRecords, asked: set[tuple[str, str, Precision]]) -> str | None:
    workloads = {workload for workload, _, _ in asked}
    known = {record.setting for record in records if record.workload in workloads}
    _, target, precision = min(asked, key=lambda each: (each[2] != "fast", each))
    if not known:
        return "they are for other layers or other shapes; fix the same shapes for tuning as for compiling"
    if any(known & settings_for(key, each) for _, key, each in asked):
        return None
    if others := {made for key, made in known if (key, made) in settings_for(target, made)}:
        if "fast" in (precision, made := max(others)):
            return f'they were made {"with" if made == "fast" else "without"} the precision "fast"'
        return f"they were made {'with' if made == 'exact' else 'without'} `exact`"
    return f"they are for {min(known)[0]}, and the target is {target}"
