"""Compiling with tuning records."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from baton import kernels
from baton.errors import ArgumentError
from baton.files import PathLike
from baton.formats.tuning_records import TuningRecords, choices, target_key
from baton.ir import Call
from baton.kernels.product.choice import Config
from baton.passes.configs import choosing
from baton.target import Target

Tuning = TuningRecords | Mapping[str, Config] | PathLike


@contextmanager
def applying(tuning: Tuning | None) -> Iterator[None]:
    """What is compiled inside follows the records, or the plain mapping from workload to config."""
    if tuning is None:
        yield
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

    def choose(call: Call, target: Target, exact: bool) -> Config:
        asked.add((workload := kernels.workload(call), target_key(target), exact))
        return configs(target, exact).get(workload, {})

    with choosing(choose):
        yield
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
