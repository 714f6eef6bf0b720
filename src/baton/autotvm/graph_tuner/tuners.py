"""The graph tuners. They pose the same problem, and differ in how far they go to solve it exactly."""

import logging
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from baton.autotvm.callback import log_to_file
from baton.autotvm.graph_tuner import layouts
from baton.autotvm.graph_tuner._base import INVALID_LAYOUT_TIME
from baton.autotvm.graph_tuner.elimination import Table, minimise
from baton.autotvm.graph_tuner.utils.traverse_graph import expr2graph
from baton.autotvm.graph_tuner.utils.utils import Node, bind_inputs
from baton.autotvm.measure import LocalRunner, MeasureInput, MeasureResult
from baton.autotvm.record import Record
from baton.autotvm.task import ConfigEntity, Task
from baton.autotvm.task.builtin import Workload
from baton.autotvm.task.dispatcher import flattened
from baton.base.errors import BatonError, UnsupportedError
from baton.base.files import PathLike
from baton.compiler.tuning_records import appending
from baton.ir import Function, IRModule, Op
from baton.te import targets
from baton.te.ignored import warn_ignored

_MOST_STATES = 1 << 24


class BaseGraphTuner:
    """For each call of the `target_ops`, the candidates are its fastest record in each pair of layouts."""

    def __init__(
        self,
        graph: IRModule | Function,
        input_shapes: Mapping[str, Sequence[int]],
        records: Any,
        target_ops: Iterable[Op | str],
        target: Any,
        max_sch_num: int = 20,
        dtype: str = "float32",
        verbose: bool = True,
        log_file: PathLike | None = "graph_tuner.log",
        log_level: int = logging.DEBUG,
        name: str = "graph_tuner",
    ) -> None:
        self._target, self._log_file = targets.describe(target), log_file if log_level <= logging.INFO else None
        self._logger = logging.getLogger(name) if verbose else None
        nodes: list[Node] = []
        function = bind_inputs(graph["main"] if isinstance(graph, IRModule) else graph, input_shapes, dtype)
        expr2graph(function, target_ops, {}, nodes, self._target)
        by_arguments: defaultdict[Workload, list[Record]] = defaultdict(list)
        for record in sorted((each for each in flattened(records) if not each[1].error_no), key=_cost):
            by_arguments[record[0].task.workload[1:]].append(record)  # Any template that takes them is a candidate.
        self._candidates: dict[int, list[Record]] = {}
        for index, node in enumerate(nodes):
            for workload in node.get("workloads", ())[:1]:
                if not (found := by_arguments[workload[1:]]):
                    raise BatonError(f"there is no record of {workload}; tune that task first")
                fastest = {layouts.layouts_of(record[0]): record for record in reversed(found)}
                self._candidates[index] = sorted(fastest.values(), key=_cost)[:max_sch_num]
        if not self._candidates:
            raise BatonError("the graph has none of the target operators")
        self._edges = list(layouts.edges(nodes, self._candidates, input_shapes))
        self._layout_transform_perf_records: dict[Workload, Record] = {}
        self._chosen: dict[int, int] = {}

    @property
    def layout_transform_perf_records(self) -> dict[Workload, Record]:
        return self._layout_transform_perf_records

    def benchmark_layout_transform(
        self,
        min_exec_num: int = 100,
        timeout: float = 10,
        use_rpc: bool = False,
        device_key: str | None = None,
        host: str = "127.0.0.1",
        port: int = 9190,
        n_parallel: int = 1,
        build_func: str = "default",
        layout_records: Any = None,
        target_host: Any = None,
        infer_layout: bool = False,
        runner: object = None,
    ) -> None:
        """Time, on this machine, each conversion that may be needed and is not among the `layout_records`.

        With `infer_layout` nothing is timed: a conversion takes as long for each element as those records do.
        """
        if use_rpc or not isinstance(runner, LocalRunner | None):
            raise UnsupportedError("conversions are timed on this machine; for another, give layout_records")
        reason = "each conversion is run `min_exec_num` times in this process"
        warn_ignored(reason, device_key=device_key, host=host != "127.0.0.1", port=port != 9190, runner=runner)
        known = self._layout_transform_perf_records
        known.update((record[0].task.workload, record) for record in flattened(layout_records or ()))
        if infer_layout and not known:
            raise BatonError("infer_layout needs some layout_records to infer from")
        rate = sum(map(_cost, known.values())) / max(sum(math.prod(each[1][1]) for each in known), 1)
        for workload in (each for edge in self._edges for each in self._conversions(edge)):
            if isinstance(workload, tuple) and workload not in known:
                start, elements = time.time(), math.prod(workload[1][1])
                cost = (
                    elements * rate if infer_layout else layouts.time_conversion(workload, self._target, min_exec_num)
                )
                inp = MeasureInput(self._target, Task(workload[0], workload[1:]), ConfigEntity(0, None, {}))
                known[workload] = inp, MeasureResult((cost,), 0, time.time() - start, time.time())
        self._log(f"the costs of {len(known)} conversions are known")

    def _conversions(self, edge: layouts.Edge) -> Iterator[Workload | float]:
        """For each pair of candidates, what has to run between them, or its cost if that is plain."""
        for (before, _), (after, _) in product(self._candidates[edge.source], self._candidates[edge.sink]):
            source = layouts.layouts_of(before)[1] or edge.layout
            destination = layouts.layouts_of(after)[edge.side] or edge.layout
            yield 0.0 if source == destination else layouts.conversion(edge, source, destination) or INVALID_LAYOUT_TIME

    def _solve(self, is_affordable: Callable[[Sequence[int]], bool]) -> None:
        tables = [Table((index,), np.array(list(map(_cost, each)))) for index, each in self._candidates.items()]
        for edge in self._edges:
            if any(
                isinstance(each, tuple) and each not in self.layout_transform_perf_records
                for each in self._conversions(edge)
            ):
                self.benchmark_layout_transform()
            known = self.layout_transform_perf_records
            costs = np.array(
                [_cost(known[each]) if isinstance(each, tuple) else each for each in self._conversions(edge)]
            )
            costs = costs.reshape(len(self._candidates[edge.source]), -1)
            tables.append(
                Table((edge.source, edge.sink), costs)
                if edge.source < edge.sink
                else Table((edge.sink, edge.source), costs.T)
            )
        self._chosen = minimise(tables, is_affordable)
        total = sum(table.costs[tuple(self._chosen[each] for each in table.variables)] for table in tables)
        self._log(f"the {len(self._chosen)} layers and their conversions take {total:.6g} s")

    def run(self, **kwargs: Any) -> None:
        raise NotImplementedError

    def get_optimal_records(self) -> list[Record]:
        """One for each layer, in order."""
        if not self._chosen:
            raise BatonError("nothing is chosen yet; call run first")
        return [records[self._chosen[index]] for index, records in self._candidates.items()]

    def write_opt_sch2record_file(self, record_file: PathLike = "graph_opt_schedule.log") -> None:
        """Add the chosen records to a log, for `apply_graph_best`."""
        inputs, results = zip(*self.get_optimal_records(), strict=True)
        log_to_file(record_file)(self, inputs, results)

    def _log(self, message: str) -> None:
        if self._logger:
            self._logger.info(message)
        if self._log_file:
            with appending(self._log_file) as append:
                append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n".encode())


class DPTuner(BaseGraphTuner):
    """Finds the optimum, unless that takes a table of more than `max_num_states` entries."""

    def run(self, **kwargs: Any) -> None:
        most = kwargs.get("max_num_states") or _MOST_STATES

        def check(sizes: Sequence[int]) -> bool:
            if math.prod(sizes) > most:
                raise BatonError(f"the graph needs {math.prod(sizes)} states, more than {most}; use PBQPTuner")
            return True

        self._solve(check)


class PBQPTuner(BaseGraphTuner):
    """Never needs a table over more than two layers. It is exact on chains and on residual blocks."""

    def run(self, **kwargs: Any) -> None:
        self._solve(lambda sizes: sum(size > 1 for size in sizes) <= 2)


def _cost(record: Record) -> float:
    return INVALID_LAYOUT_TIME if record[1].error_no else statistics.fmean(record[1].costs)
