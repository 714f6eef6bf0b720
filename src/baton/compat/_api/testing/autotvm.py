"""`tvm.testing.autotvm`: a small task and a runner that measures nothing, for tests of tuning scripts."""

import random
import time
from collections.abc import Sequence
from typing import Any

from baton import autotvm, te
from baton.autotvm.measure import MeasureInput, MeasureResult, Runner
from baton.autotvm.task import Task
from baton.te.targets import Target


class DummyRunner(Runner):
    def __init__(self) -> None:
        super().__init__(timeout=1, n_parallel=1)

    def run(self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[Any]) -> list[MeasureResult]:
        return [MeasureResult((random.random(),), 0, 0.2, time.time()) for _ in measure_inputs]


def _tiled_product(rows: int, depth: int, columns: int, dtype: str) -> tuple[Any, list[te.Tensor]]:
    left, right = te.placeholder((rows, depth), dtype, "A"), te.placeholder((depth, columns), dtype, "B")
    step = te.reduce_axis((0, depth), "k")
    result = te.compute((rows, columns), lambda y, x: te.sum(left[y, step] * right[step, x], step), "C")
    schedule, config, loops = te.create_schedule(result.op), autotvm.get_config(), []
    for name, axis in zip(("tile_y", "tile_x"), result.op.axis, strict=True):
        config.define_split(name, axis, num_outputs=2)
        loops.append(config[name].apply(schedule, result, axis))
    outer, inner = zip(*loops, strict=True)
    schedule[result].reorder(*outer, step, *inner)
    return schedule, [left, right, result]


matmul = autotvm.template("testing/matmul", _tiled_product)


def get_sample_task(n: int = 128) -> tuple[Task, Target]:
    target = Target("llvm")
    return autotvm.task.create("testing/matmul", (n, n, n, "float32"), target), target


def get_sample_records(n: int) -> list[tuple[MeasureInput, MeasureResult]]:
    task, target = get_sample_task()
    configs = (task.config_space.get(number % len(task.config_space)) for number in range(n))
    return [
        (MeasureInput(target, task, each), MeasureResult((i + 1,), 0, i, time.time())) for i, each in enumerate(configs)
    ]
