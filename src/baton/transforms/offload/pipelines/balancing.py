"""What each step of a program costs, and where to cut it so that the slowest stage is as quick as it can be."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from baton import ir
from baton.base import dims, dtypes
from baton.base import target as targets
from baton.base.dtypes import Array
from baton.base.errors import InputError
from baton.compiler import driver, shapes
from baton.compiler.kernels.estimates import estimate
from baton.compiler.native.plan import ExecutionPlan
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize
from baton.ir import Call, Expr, Function, IRModule, TensorType
from baton.ir.types import is_data
from baton.runtime.artifact import Artifact, TensorSpec
from baton.runtime.model import CompiledModel, time_steps
from baton.transforms.offload.pipelines.cutting import Flow

Sample = Mapping[str, ArrayLike]

_RUNS = 16  # A kernel is judged by its best time, which other work on the machine disturbs least.
_LONGEST_MEASUREMENT = 4.0  # Seconds.
_MADE_UP_SIZE = 64
_FLOPS_PER_BYTE = 4  # About what a core computes in the time that it takes to move a byte.


def balance(costs: Sequence[int], stages: int) -> list[int]:
    """A stage for each cost, in order, such that the greatest sum is least. None is empty, so there may be fewer."""
    stages, sums = min(stages, len(costs)), [0, *accumulate(costs)]

    def ends(limit: int) -> list[int]:
        found = [0]
        for later in reversed(range(stages)):
            found.append(min(bisect_right(sums, sums[found[-1]] + limit) - 1, len(costs) - later))
        return found

    low, high = max(costs, default=0), sums[-1]
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if ends(middle)[-1] == len(costs) else (middle + 1, high)
    bounds = ends(low)
    return [stage for stage in range(stages) for _ in range(bounds[stage], bounds[stage + 1])]


def share_out(flow: Flow, stages: int, costs: Mapping[Expr, int] | None = None) -> dict[Expr, int]:
    """The stage of each placed step. Without `costs`, they are estimated."""
    steps = flow.placed()
    costs = costs or _estimates(flow.module, steps)
    groups: list[list[Expr]] = []
    reach, last_uses = -1, _last_uses(flow, steps)
    for position, step in enumerate(steps):
        if position > reach:
            groups.append([])
        groups[-1].append(step)
        if not is_data(step.checked_type):  # Its users must be in its stage.
            reach = max(reach, last_uses[step])
    if reach == len(steps):  # The result itself holds such a value.
        return dict.fromkeys(steps, 0)
    numbers = balance([sum(costs.get(step, 0) for step in group) for group in groups], stages)
    return {step: number for group, number in zip(groups, numbers, strict=True) for step in group}


def _last_uses(flow: Flow, steps: Sequence[Expr]) -> dict[Expr, int]:
    positions = {step: position for position, step in enumerate(steps)}
    last = {flow.result: len(steps)}
    for node in reversed(ir.post_order(flow.result)):
        for child in node.children:
            last[child] = max(last.get(child, 0), positions.get(node, last[node]))
    return last


def _estimates(module: IRModule, steps: Sequence[Expr]) -> dict[Expr, int]:
    """A step pays for the operators below it that no earlier one paid for, and for every function that it calls."""
    functions: dict[Expr, int] = {}

    def total(nodes: Sequence[Expr]) -> ir.Steps[int]:
        cost = sum(map(_work, nodes))
        for callee in (node.op for node in nodes if isinstance(node, Call)):
            if isinstance(callee, ir.GlobalVar):
                if callee not in functions:
                    functions[callee] = 0  # A loop counts as one iteration.
                    functions[callee] = yield total(ir.post_order(module[callee]))
                cost += functions[callee]
        return cost

    paid: set[Expr] = set()
    costs = {}
    for step in steps:
        nodes = ir.post_order(step, paid)
        paid.update(nodes)
        costs[step] = ir.drive(total(nodes))
    return costs


def _work(node: Expr) -> int:
    if not isinstance(node, Call) or not isinstance(node.op, ir.Op):
        return 0
    types = [node.checked_type, *(arg.checked_type for arg in node.args)]
    moved = sum(_guess(type_.bytes) for type_ in types if isinstance(type_, TensorType))
    return _guess(node.attrs.flops(*types)) + _FLOPS_PER_BYTE * moved


def _guess(size: dims.Size) -> int:
    return _MADE_UP_SIZE if size is dims.ANY else estimate(size)


class Fused:
    """A graph of operators after all the compiler's passes, so that its steps are kernels."""

    def __init__(self, graph: Function, options: Options) -> None:
        shapes.input_symbols(graph)
        self.requirements, self._options = shapes.requirements(graph), options
        self.flow = Flow(IRModule({"main": optimize(graph, options)}))
        self._main = Function(self.flow.main.params, self.flow.result)  # Its calls are the flow's own steps.
        self._whole = self._plan(self._main)

    def compile(self, part: Function) -> Artifact:
        """`part` is cut from this graph."""
        return driver.finish(*self._plan(part), self._options.progress)

    def measure(self, sample: Sample | None, threads: int) -> dict[Expr, int] | None:
        """Nanoseconds for each kernel. None if this machine cannot run them, or a made-up sample does not suit them."""
        if targets.incompatibility(self._options.target):
            return None
        whole = replace(driver.finish(*self._whole, self._options.progress), requirements=self.requirements)
        model, runs = CompiledModel(whole, threads), list[list[float]]()
        try:
            inputs = {spec.name: _made_up(spec) for spec in whole.inputs} if sample is None else sample
            while len(runs) < 2 or (len(runs) < _RUNS and sum(map(sum, runs)) < _LONGEST_MEASUREMENT):
                runs.append([seconds for *_, seconds in time_steps(model, inputs, 1)])
        except InputError:
            if sample is not None:
                raise
            return None
        plan = ExecutionPlan(self._main)
        calls = [plan.originals.get(call, call) for call in plan.calls]
        return {call: round(best * 1e9) for call, best in zip(calls, np.min(runs, axis=0), strict=True)}

    def _plan(self, part: Function) -> tuple[Artifact, driver.Sources]:
        return driver.plan_kernels(part, shapes.input_symbols(part), self._options)


def _made_up(spec: TensorSpec) -> Array:
    """An open size in front is taken for a batch."""
    shape = [size if isinstance(size, int) else _MADE_UP_SIZE if axis else 1 for axis, size in enumerate(spec.shape)]
    values = np.random.default_rng(0).random(shape) if spec.dtype in dtypes.FLOATS else np.zeros(shape)
    return np.asarray(values).astype(dtypes.to_numpy(spec.dtype))
