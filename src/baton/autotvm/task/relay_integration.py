"""The tasks of a Relay program."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from baton import ir
from baton.autotvm.task import builtin
from baton.autotvm.task.registry import args_to_workload
from baton.autotvm.task.task import Task, create
from baton.autotvm.task.topi_integration import TaskExtractEnv
from baton.compiler.options import Options
from baton.ir import Call, Function, IRModule, Op
from baton.relay.backend.preparation import current_precision, for_compiler, prepare
from baton.relay.op.strategy import is_implemented
from baton.te import targets
from baton.transforms.tuning.tasks import run_passes

Extractor = Callable[[IRModule, targets.Target, Sequence[Op] | None], Iterable[tuple[str, Sequence[Any]]]]

_extractors: dict[str, Extractor] = {}


def register_extractor(key: str, func: Extractor | None = None) -> Any:
    """For targets with this device name, key or kind, `func(mod, target, ops)` gives each task's name and arguments.

    `mod` has its types, and its parameters as constants.
    """
    if func is None:
        return partial(register_extractor, key)
    _extractors[key] = func
    return func


def extract_from_program(
    mod: IRModule | Function,
    params: Mapping[str, Any] | None,
    target: Any,
    target_host: Any = None,
    ops: Iterable[Op] | None = None,
) -> list[Task]:
    """The distinct tasks of `mod`; with `ops`, only those of these operators."""
    return extract_from_multiple_program([mod], [params], target, target_host, ops)


def extract_from_multiple_program(
    mods: Sequence[IRModule | Function],
    params: Sequence[Mapping[str, Any] | None],
    target: Any,
    target_host: Any = None,
    ops: Iterable[Op] | None = None,
) -> list[Task]:
    described, wanted = targets.describe(target), None if ops is None else list(ops)
    keys = (described.device_name, *described.keys, described.kind.name)
    extract = next((_extractors[key] for key in keys if key in _extractors), _collect)
    tasks: dict[tuple[Any, ...], Task] = {}
    for mod, weights in zip(mods, params, strict=True):
        with described:
            found = [args_to_workload(args, name) for name, args in extract(prepare(mod, weights), described, wanted)]
        footprint = sum(builtin.layer_of(each).weight_bytes for each in found if builtin.is_built_in(each[0]))
        for workload in found:
            if workload not in tasks:
                tasks[workload] = create(workload[0], workload[1:], described, target_host)
                tasks[workload]._footprint = footprint
    return list(tasks.values())


def _collect(module: IRModule, target: targets.Target, ops: Sequence[Op] | None) -> list[tuple[str, tuple[Any, ...]]]:
    """Each task as often as `module` has it: those of Baton's templates, and then those of users' operators."""
    env = TaskExtractEnv(allow_duplicate=True)
    env.reset(ops)
    module = ir.infer_types(for_compiler(module, target))
    with env:
        run_passes(module, Options(targets.resolve(target), current_precision()))
    found = [task for task in env.task_collection if builtin.is_built_in(task[0])]
    with env:
        for node in ir.post_order(ir.Tuple(module.functions.values())):
            op = node.op if isinstance(node, Call) else None
            if isinstance(node, Call) and isinstance(op, Op) and is_implemented(op) and (ops is None or op in ops):
                node.attrs._implemented([arg.checked_type for arg in node.args])
    return found + env.task_collection
