"""Building and running on this machine, each candidate in a process apart. No socket is opened."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from baton import te
from baton.autotvm.measure.forking import Answer, run_forked
from baton.autotvm.measure.measure import Builder, BuildResult, MeasureErrorNo, MeasureInput, MeasureResult, Runner
from baton.autotvm.task import builtin
from baton.autotvm.task.space import InstantiationError
from baton.base import dims
from baton.base import target as machines
from baton.base.dtypes import Array
from baton.base.errors import BatonError, UnsupportedError
from baton.runtime import npz
from baton.runtime.ndarray import NDArray, cpu
from baton.te import targets
from baton.te.ignored import warn_ignored
from baton.te.timing import LARGER_THAN_CACHES
from baton.transforms.tuning.layer import random_array
from baton.transforms.tuning.processes import Processes
from baton.transforms.tuning.trial import TIMED_OUT, WRONG_ANSWER, Outcome, Trial, agrees

_MOST_PROCESSES = 4
_SHORTEST_TIMEOUT = 10  # For a built-in template, whose worker also has to start, and to compute the reference.


class LocalBuilder(Builder):
    """Compiles into the kernel cache, where the runner finds the code."""

    def __init__(
        self,
        timeout: float = 10,
        n_parallel: int | None = None,
        build_kwargs: Mapping[str, Any] | None = None,
        build_func: Any = "default",
        do_fork: bool = False,
        runtime: object = None,
    ) -> None:
        super().__init__(timeout, n_parallel, build_kwargs)
        if build_func != "default":
            raise UnsupportedError(f"Baton links its own code, so build_func is 'default', not {build_func!r}")

    def build(self, measure_inputs: Sequence[MeasureInput]) -> list[BuildResult | MeasureResult]:
        def job(inp: MeasureInput) -> Any:
            schedule, tensors = _instantiate(inp)
            te.build(schedule, tensors, inp.target)
            return [(tensor.shape, tensor.dtype) for tensor in tensors]

        if self.task.is_built_in:  # The runner's workers build those.
            return [BuildResult(None, (), None, 0.0) for _ in measure_inputs]
        answers = run_forked([partial(job, inp) for inp in measure_inputs], self.n_parallel, self.timeout)
        return [
            _failure(answer, MeasureErrorNo.COMPILE_HOST, MeasureErrorNo.BUILD_TIMEOUT)
            if answer.error
            else BuildResult(None, tuple((tuple(shape), dtype) for shape, dtype in answer.value), None, answer.seconds)
            for answer in answers
        ]


class LocalRunner(Runner):
    """Gives `repeat` costs, each the mean of `number` runs, or of as many as last `min_repeat_ms`.

    A candidate's results are first compared with those of the plain schedule, unless `check_correctness` is off.
    It is followed by a pause of `cooldown_interval` seconds. With `enable_cpu_cache_flush`, each repeat of a template
    of the user's starts with cold caches, and a built-in one always reads its weights from memory.
    """

    def __init__(
        self,
        timeout: float = 10,
        number: int = 4,
        repeat: int = 3,
        min_repeat_ms: float = 0,
        cooldown_interval: float = 0,
        enable_cpu_cache_flush: bool = False,
        module_loader: object = None,
        *,
        check_correctness: bool = True,
    ) -> None:
        super().__init__(timeout)
        self.number, self.repeat, self.min_repeat_ms = number, repeat, min_repeat_ms
        self.cooldown_interval, self.enable_cpu_cache_flush = cooldown_interval, enable_cpu_cache_flush
        warn_ignored("a candidate runs in a child of this process", module_loader=module_loader)
        self.check_correctness = check_correctness
        self.ref_input: Sequence[Array] | None = None  # An array for each argument, in place of random ones.
        self._processes: Processes | None = None
        self._references: dict[Any, dict[str, Array] | None] = {}

    def set_task(self, task: Any) -> None:
        if reason := machines.incompatibility(targets.resolve(task.target)):
            raise BatonError(f"code for the target {task.target} cannot be timed here: {reason}")
        self.close()
        super().set_task(task)

    def close(self) -> None:
        if self._processes:
            self._processes.close()
        self._processes, self._references = None, {}

    def run(self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[Any]) -> list[MeasureResult]:
        if self.task.is_built_in:
            return self._run_built_in(measure_inputs)
        pairs = zip(measure_inputs, build_results, strict=True)
        return [built if isinstance(built, MeasureResult) else self._run_one(inp, built) for inp, built in pairs]

    @property
    def _flush_bytes(self) -> int:
        return LARGER_THAN_CACHES if self.enable_cpu_cache_flush else 0

    def _run_one(self, inp: MeasureInput, built: BuildResult) -> MeasureResult:
        if self.check_correctness and built.arg_info not in self._references:
            self._references[built.arg_info] = self._reference(inp)
        expected = self._references.get(built.arg_info) or {}

        def job() -> list[float] | None:
            module, arrays = self._run_once(*_instantiate(inp), inp.target)
            if not all(agrees(arrays[int(position)].numpy(), array) for position, array in expected.items()):
                return None
            timing = self.number, self.repeat, self.min_repeat_ms
            timer = module.time_evaluator(module.entry_name, cpu(), *timing, cache_flush_bytes=self._flush_bytes)
            return list(timer(*arrays).results)

        [answer] = run_forked([job], 1, self.timeout)
        time.sleep(self.cooldown_interval)
        if answer.error or answer.value is None:
            answer = answer._replace(error=answer.error or WRONG_ANSWER)
            return _failure(answer, MeasureErrorNo.RUNTIME_DEVICE, MeasureErrorNo.RUN_TIMEOUT)
        return MeasureResult(
            tuple(answer.value), MeasureErrorNo.NO_ERROR, built.time_cost + answer.seconds, time.time()
        )

    def _run_once(self, schedule: Any, tensors: Sequence[te.Tensor], target: Any) -> tuple[Any, list[NDArray]]:
        random = np.random.default_rng(0)
        made_up = (random_array(random, [dims.evaluate(size, {}) for size in x.shape], x.dtype, 2) for x in tensors)
        module, arrays = te.build(schedule, tensors, target), [NDArray(np.array(x)) for x in self.ref_input or made_up]
        module(*arrays)
        return module, arrays

    def _reference(self, inp: MeasureInput) -> dict[str, Array] | None:
        """What the plain schedule makes of each output, by its position. None if that takes too long."""

        def job(path: Path) -> None:
            tensors = _instantiate(inp)[1]
            outputs = {position: tensor for position, tensor in enumerate(tensors) if tensor.body is not None}
            arrays = self._run_once(te.create_schedule([x.op for x in outputs.values()]), tensors, inp.target)[1]
            npz.write(path, {str(position): arrays[position].numpy() for position in outputs})

        with tempfile.TemporaryDirectory() as folder:
            [answer] = run_forked([partial(job, path := Path(folder, "reference.npz"))], 1, self.timeout)
            return None if answer.error else npz.read(path)

    def _run_built_in(self, measure_inputs: Sequence[MeasureInput]) -> list[MeasureResult]:
        width, timeout = min(self.n_parallel, _MOST_PROCESSES), max(self.timeout, _SHORTEST_TIMEOUT)
        self._processes = self._processes or Processes(width, timeout)
        task, start = self.task, time.monotonic()
        layer, default = builtin.layer_of(task.workload), builtin.config_of(task.config_space.get(0))
        footprint = max(task._footprint, self._flush_bytes)
        conditions = targets.resolve(task.target), task._precision, machines.available_cores(), footprint
        length = self.number * self.repeat, 2e-3 * self.min_repeat_ms * self.repeat
        trials = [Trial(layer, builtin.config_of(inp.config), default, *conditions, *length) for inp in measure_inputs]
        outcomes = []
        for _, outcome in self._processes.measure(trials):  # The next trial is not timed until it is asked for.
            outcomes.append(outcome)
            time.sleep(self.cooldown_interval)
        return [self._result(outcome, (time.monotonic() - start) / len(trials)) for outcome in outcomes]

    def _result(self, outcome: Outcome, seconds: float) -> MeasureResult:
        if outcome.error:
            return _failure(
                Answer(None, outcome.error, seconds), MeasureErrorNo.COMPILE_HOST, MeasureErrorNo.RUN_TIMEOUT
            )
        costs = tuple(float(statistics.median(part)) for part in np.array_split(outcome.times, self.repeat))
        return MeasureResult(costs, MeasureErrorNo.NO_ERROR, seconds, time.time())


class EstimateRunner(Runner):
    """For a simulated device: `estimate(schedule, tensors)` gives the cost, in any unit. Nothing else is built."""

    needs_build = False

    def __init__(
        self, estimate: Callable[[Any, Sequence[te.Tensor]], float], timeout: float = 10, n_parallel: int | None = None
    ) -> None:
        super().__init__(timeout, n_parallel)
        self.estimate = estimate

    def run(self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[Any]) -> list[MeasureResult]:
        def job(inp: MeasureInput) -> float:
            schedule, tensors = _instantiate(inp)
            with targets.describe(inp.target):
                return float(self.estimate(schedule, tensors))

        return [
            _failure(answer, MeasureErrorNo.COMPILE_DEVICE, MeasureErrorNo.RUN_TIMEOUT)
            if answer.error
            else MeasureResult((answer.value,), MeasureErrorNo.NO_ERROR, answer.seconds, time.time())
            for answer in run_forked([partial(job, inp) for inp in measure_inputs], self.n_parallel, self.timeout)
        ]


class RPCRunner(Runner):
    def __init__(self, *args: object, **kwargs: object) -> None:
        raise UnsupportedError("Baton has no RPC tracker; measure on other machines with baton.tune(scheduler=...)")


def _instantiate(inp: MeasureInput) -> tuple[Any, Sequence[te.Tensor]]:
    with targets.describe(inp.target):
        schedule, tensors = inp.task.instantiate(inp.config)
    if not inp.config.valid():
        raise InstantiationError("; ".join(inp.config.errors))
    return schedule, tensors


def _failure(answer: Answer, otherwise: int, late: int) -> MeasureResult:
    known = {
        TIMED_OUT: late,
        WRONG_ANSWER: MeasureErrorNo.WRONG_ANSWER,
        "InstantiationError": MeasureErrorNo.INSTANTIATION_ERROR,
    }
    return MeasureResult(
        (answer.error,), known.get(str(answer.error).partition(":")[0], otherwise), answer.seconds, time.time()
    )
