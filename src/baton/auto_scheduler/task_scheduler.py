"""Tuning the tasks of networks."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baton import ir
from baton.auto_scheduler.options import RecordToFile, Setting, TuningOptions, seconds_for
from baton.auto_scheduler.records import carry_over
from baton.auto_scheduler.search_task import Network, SearchTask
from baton.base.errors import ArgumentError
from baton.base.files import PathLike
from baton.base.precision import as_keywords
from baton.te import targets
from baton.te.ignored import warn_ignored
from baton.transforms.tuning import tune as tuning
from baton.transforms.tuning.layer import random_array

PrintTableInfo = LogEstimatedLatency = Setting


class TaskScheduler:
    """The search shares its time among the tasks by what they cost, and resumes from `load_log_file`."""

    def __init__(
        self,
        tasks: Sequence[SearchTask],
        task_weights: Sequence[float] | None = None,
        objective_func: object = None,
        strategy: str = "gradient",
        load_model_file: PathLike | None = None,
        load_log_file: PathLike | None = None,
        **search_options: Any,
    ) -> None:
        warn_ignored("Baton has one search, its own", objective_func=objective_func, load_model_file=load_model_file)
        self.tasks, self.load_log_file = list(tasks), load_log_file

    def tune(self, tune_option: TuningOptions, search_policy: object = "default", **search_options: Any) -> None:
        """Run `baton.tune` for as long as the trials stand for, and add its records to each `RecordToFile`."""
        callbacks = tune_option.measure_callbacks or ()
        logs = [callback.filename for callback in callbacks if isinstance(callback, RecordToFile)]
        if not logs:
            raise ArgumentError("the results would be lost; give TuningOptions measure_callbacks=[RecordToFile(path)]")
        warn_ignored("only RecordToFile is acted on", measure_callbacks=len(logs) < len(callbacks))
        if self.load_log_file and Path(self.load_log_file).exists():
            carry_over(self.load_log_file, logs[0])
        networks = dict.fromkeys(task.network for task in self.tasks if tune_option.num_measure_trials > 0)
        for network in networks:
            chosen = {task.workload_key: task for task in self.tasks if task.network is network}
            tuning.tune(
                _module(network, chosen.values()),
                seconds_for(tune_option.num_measure_trials) / len(networks),
                output=logs[0],
                target=targets.as_string(network.target),
                **as_keywords(network.precision),
            )
        for other in logs[1:] if networks else ():
            carry_over(logs[0], other)


def _module(network: Network, tasks: Collection[SearchTask]) -> ir.IRModule:
    """The network; or, if some of its tasks are left out, the other layers side by side."""
    if len(tasks) == len(network.workloads):
        return network.module
    random, layers = np.random.default_rng(0), [task.compute_dag.layer for task in tasks]
    calls = ir.Tuple(
        layer.call([random_array(random, operand.shape, operand.dtype) for operand in layer.operands])
        for layer in layers
    )
    inputs = {old: ir.Var(f"x{number}", old.checked_type) for number, old in enumerate(ir.free_vars(calls))}
    return ir.IRModule.from_expr(ir.substitute(calls, inputs))
