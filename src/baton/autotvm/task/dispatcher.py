"""Contexts that decide which config a template gets. What one does not know, it asks of the one around it."""

from __future__ import annotations

import os
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from io import IOBase
from typing import Any, ClassVar, Self

from baton.autotvm.task import builtin
from baton.autotvm.task.builtin import Workload
from baton.autotvm.task.registry import templates
from baton.autotvm.task.space import ConfigSpace, FallbackConfigEntity
from baton.base.errors import ArgumentError, warn
from baton.compiler.kernels.product.choice import Config
from baton.compiler.options import Options, scope
from baton.compiler.tuning_records import PRECISION_KEY
from baton.ir import Call
from baton.te.targets import Target, describe

_TVMS_OWN = re.compile(r".*\.(x86|arm_cpu|cuda|gpu|rocm|mali|bifrost|intel_graphics|image2d|generic|hexagon)")


class DispatchContext:
    current: ClassVar[DispatchContext]

    def __init__(self) -> None:
        self._old_ctx: DispatchContext = getattr(DispatchContext, "current", self)

    def query(self, target: Any, workload: Workload | None) -> ConfigSpace:
        config = self._query_inside(describe(target), workload)
        return self._old_ctx.query(target, workload) if config is None else config

    def update(self, target: Any, workload: Workload, cfg: ConfigSpace) -> None:
        """From now on, give `cfg` for this workload."""
        raise NotImplementedError

    def _query_inside(self, target: Target, workload: Workload | None) -> ConfigSpace | None:
        raise NotImplementedError

    def _choose(self, call: Call, options: Options) -> Config | None:
        workload = builtin.workload_of(call)
        config = self._query_inside(describe(None), _keyed(workload, options.precision)) if workload else None
        return None if config is None else builtin.config_of(config)

    def __enter__(self) -> Self:
        self._old_ctx, DispatchContext.current = DispatchContext.current, self
        self._scope: AbstractContextManager[None] = scope(self._choose)
        self._scope.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.__exit__(None, None, None)
        DispatchContext.current = self._old_ctx


class ApplyConfig(DispatchContext):
    """One config, for every workload."""

    def __init__(self, config: ConfigSpace) -> None:
        super().__init__()
        self._config = config
        self.workload: Workload | None = None

    def _query_inside(self, target: Target, workload: Workload | None) -> ConfigSpace:
        self.workload = workload
        return self._config

    def update(self, target: Any, workload: Workload, cfg: ConfigSpace) -> None:
        self.workload, self._config = workload, cfg


class FallbackContext(DispatchContext):
    """The outermost context, which gives each workload a `FallbackConfigEntity` of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.memory: dict[tuple[str, Workload | None], ConfigSpace] = {}

    def _query_inside(self, target: Target, workload: Workload | None) -> ConfigSpace:
        if workload is None:
            return FallbackConfigEntity()
        return self.memory.setdefault((str(target), workload), FallbackConfigEntity())

    def clear_cache(self, target: Any, workload: Workload) -> None:
        self.memory.pop((str(describe(target)), workload), None)

    def update(self, target: Any, workload: Workload, cfg: ConfigSpace) -> None:
        self.memory[str(describe(target)), workload] = cfg


DispatchContext.current = FallbackContext()


def clear_fallback_cache(target: Any, workload: Workload) -> None:
    context = DispatchContext.current
    while not isinstance(context, FallbackContext):
        context = context._old_ctx
    context.clear_cache(target, workload)


class ApplyHistoryBest(DispatchContext):
    """The fastest record of each workload. `records` is a log, pairs of input and result, or any nesting of those."""

    def __init__(self, records: Any) -> None:
        super().__init__()
        self.best_by_targetkey: dict[tuple[str, Workload | None], tuple[Any, Any]] = {}
        self.best_by_model: dict[tuple[str, Workload | None], tuple[Any, Any]] = {}
        self._given: dict[tuple[str, Workload | None], ConfigSpace] = {}
        if records is not None:
            self.load(records)

    def load(self, records: Any) -> None:
        for inp, result in _applicable(records):
            target = describe(inp.target)
            workload = _key_of(inp.task)
            places = [(self.best_by_targetkey, key) for key in target.keys]
            for table, key in places + ([(self.best_by_model, target.model)] if target.model != "unknown" else []):
                best = table.setdefault((key, workload), (inp, result))
                if statistics.fmean(result.costs) < statistics.fmean(best[1].costs):
                    table[key, workload] = inp, result

    def _query_inside(self, target: Target, workload: Workload | None) -> ConfigSpace | None:
        for table, key in [(self.best_by_model, target.model), *((self.best_by_targetkey, key) for key in target.keys)]:
            if (key, workload) in self._given:
                return self._given[key, workload]
            if (key, workload) in table:
                inp, result = table[key, workload]
                inp.config.cost = statistics.fmean(result.costs)
                return inp.config  # type: ignore[no-any-return]
        return None

    def update(self, target: Any, workload: Workload, cfg: ConfigSpace) -> None:
        described = describe(target)
        keys = described.keys + ([described.model] if described.model != "unknown" else [])
        self._given.update({(key, workload): cfg for key in keys})


class ApplyGraphBest(DispatchContext):
    """What a graph tuner chose: the layers that share a workload take its records in turn."""

    def __init__(self, records: Any) -> None:
        super().__init__()
        self._configs: defaultdict[Workload | None, list[ConfigSpace]] = defaultdict(list)
        self._asked: Counter[Workload | None] = Counter()
        for inp, _ in _applicable(records):
            self._configs[_key_of(inp.task)].append(inp.config)

    def _query_inside(self, target: Target, workload: Workload | None) -> ConfigSpace | None:
        if not (configs := self._configs.get(workload)):
            return None
        self._asked[workload] += 1
        return configs[(self._asked[workload] - 1) % len(configs)]

    def update(self, target: Any, workload: Workload, cfg: ConfigSpace) -> None:
        self._configs[workload] = [cfg]


def _keyed(workload: Workload, precision: object) -> Workload:
    """What a config is filed under: those for "fast" are kept apart."""
    return (*workload, "fast") if precision == "fast" else workload


def _key_of(task: Any) -> Workload:
    return _keyed(task.workload, task.kwargs.get(PRECISION_KEY))


def flattened(records: Any) -> Iterator[tuple[Any, Any]]:
    from baton.autotvm import record  # It needs tasks, which need these contexts.

    if isinstance(records, str | bytes | os.PathLike):
        yield from record.load_from_file(os.fsdecode(records))
    elif isinstance(records, IOBase):
        yield from record.load_from_buffer(records)
    elif isinstance(records, tuple | list) and len(records) == 2 and isinstance(records[0], record.MeasureInput):
        yield records[0], records[1]
    elif hasattr(records, "__iter__"):
        yield from (pair for each in records for pair in flattened(each))
    else:
        raise ArgumentError(
            f"records are a log, or pairs of MeasureInput and MeasureResult, not {type(records).__name__}"
        )


def _applicable(records: Any) -> list[tuple[Any, Any]]:
    pairs = [(inp, result) for inp, result in flattened(records) if not result.error_no]
    if skipped := {inp.task.name for inp, _ in pairs if _TVMS_OWN.fullmatch(inp.task.name)} - templates.keys():
        names = ", ".join(sorted(skipped))
        warn(f"the records of TVM's own schedules are skipped, since Baton has others: {names}")
    return [(inp, result) for inp, result in pairs if inp.task.name not in skipped]
