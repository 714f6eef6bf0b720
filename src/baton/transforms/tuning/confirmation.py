"""Racing the whole model, tuned against default: a config that wins alone may lose among its neighbours."""

import time
from collections import Counter
from collections.abc import Mapping
from itertools import count

import numpy as np

from baton import ir
from baton.base.dtypes import Array
from baton.base.progress import Progress
from baton.compiler.kernels.product.choice import Config
from baton.compiler.options import Options
from baton.compiler.tuned import applying
from baton.export.compiling import build_model
from baton.ir import Call, Expr, IRModule, is_operator_call
from baton.runtime import CompiledModel
from baton.runtime.model import time_steps
from baton.transforms.tuning.task_search import Conditions
from baton.transforms.tuning.tasks import Task

_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 400


def numbered(module: IRModule) -> IRModule:
    """`module` with a name of its own for each layer, by which its kernels are found in a profile."""
    result, numbers = module.clone(), count()
    for name, function in module.functions.items():
        done: dict[Expr, Expr] = {}
        for node in ir.post_order(function):
            children = [done[child] for child in node.children]
            if is_operator_call(node):
                span = ir.Span(ir.SourceName(f"{node.span or node.attrs.op.name} #{next(numbers)}"))
                done[node] = Call(node.op, children, node.attrs, node.type_args, span)
            else:
                done[node] = node.with_children(children)
        result[name] = done[function]
    return result


def rivals(
    module: IRModule, winners: Mapping[Task, Config], conditions: Conditions, progress: Progress
) -> list[CompiledModel]:
    """The default model and the tuned one."""
    models = []
    for configs in ({}, {task.workload: config for task, config in winners.items()}):
        with applying(configs) as chooser:
            built = build_model(module, Options(conditions.target, conditions.precision, progress).choosing(chooser))
        models.append(CompiledModel(built, conditions.threads))
    return models


def losers(
    models: list[CompiledModel], inputs: Mapping[str, Array], winners: list[Task], enough: float, deadline: float
) -> list[Task]:
    """The tasks whose layers are no faster in the model; or all of them, if the model is none the better for the rest.

    The race ends at the time `enough`, unless it has had too few rounds to tell. If it still has at the `deadline`,
    there are no losers.
    """
    rounds = _race(models, inputs, enough, deadline)
    if len(rounds) < _FEWEST_ROUNDS:
        return []
    changes = {
        task: np.array([sum(change[place] for place in set(task.places)) for change in rounds]) for task in winners
    }
    lost = [task for task, change in changes.items() if change.any() and np.median(change) >= 0]
    rest = np.array([change.total() for change in rounds]) - sum(changes[task] for task in lost)
    return lost if np.median(rest) < 0 else winners


def _race(
    models: list[CompiledModel], inputs: Mapping[str, Array], enough: float, deadline: float
) -> list[Counter[str]]:
    """For each round, how much longer each layer took in the second model than in the first."""
    rounds: list[Counter[str]] = []
    longest = 0.0
    while len(rounds) <= _MOST_ROUNDS and (start := time.monotonic()) + longest < deadline:
        if start > enough and len(rounds) > _FEWEST_ROUNDS:
            break
        change: Counter[str] = Counter()
        for side in (0, 1) if len(rounds) % 2 else (1, 0):
            models[side].run(inputs)  # So that the caches hold what they would if it ran alone.
            for step, _, seconds in time_steps(models[side], inputs, 1):
                change[step.layers[0] if step.layers else ""] += round(seconds * 1e9) * (1 if side else -1)
        rounds.append(change)
        longest = time.monotonic() - start
    return rounds[1:]
