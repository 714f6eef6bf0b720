"""Operators with a tunable compute and schedule, and the collecting of the tasks that a compile comes across."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import Any, ClassVar, overload
from weakref import WeakKeyDictionary

from baton import te
from baton.autotvm.task import builtin
from baton.autotvm.task.builtin import Workload
from baton.autotvm.task.dispatcher import DispatchContext
from baton.autotvm.task.registry import args_to_workload, serialize_args, templates, upstream
from baton.autotvm.task.space import ConfigSpace
from baton.base.errors import ArgumentError, BatonError
from baton.compiler.options import scope
from baton.ir import Call, Op
from baton.te.targets import Target

_made_by: WeakKeyDictionary[te.Tensor, tuple[Workload, ConfigSpace]] = WeakKeyDictionary()


class TaskExtractEnv:
    """Inside `with env`, each task that is compiled joins `task_collection`, as its name and its arguments."""

    current: ClassVar[TaskExtractEnv | None] = None
    _entered: ClassVar[list[TaskExtractEnv]] = []

    def __init__(self, allow_duplicate: bool = False) -> None:
        self.allow_duplicate = allow_duplicate
        self.reset()

    @staticmethod
    def get(allow_duplicate: bool = False) -> TaskExtractEnv:
        """The one that the whole process shares."""
        env = TaskExtractEnv.current = TaskExtractEnv.current or TaskExtractEnv()
        env.allow_duplicate = allow_duplicate
        return env

    @property
    def tracing(self) -> bool:
        return self in self._entered

    def reset(self, wanted_relay_ops: Iterable[Op | str] | None = None) -> None:
        """Of Baton's own templates, collect only those of these operators."""
        self.task_collection: list[tuple[str, tuple[Any, ...]]] = []
        self.wanted_relay_ops = None if wanted_relay_ops is None else list(map(as_operator, wanted_relay_ops))

    def add_task(self, task_name: str, args: Iterable[Any]) -> None:
        task = task_name, serialize_args(args)
        if self.allow_duplicate or task not in self.task_collection:
            self.task_collection.append(task)

    def get_tasks(self) -> list[tuple[str, tuple[Any, ...]]]:
        return self.task_collection

    def _note(self, call: Call, *_: object) -> None:
        workload = builtin.workload_of(call)
        if workload and (self.wanted_relay_ops is None or builtin.operators_of(workload) & {*self.wanted_relay_ops}):
            self.add_task(workload[0], workload[1:])

    def __enter__(self) -> TaskExtractEnv:
        self.task_collection = []
        self._entered.append(self)
        self._scope: AbstractContextManager[None] = scope(self._note)
        self._scope.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.__exit__(None, None, None)
        self._entered.remove(self)


def as_operator(operator: Op | str) -> Op:
    """Older programs name operators by strings, such as "conv2d"."""
    if isinstance(operator, Op):
        return operator
    return Op.get(f"nn.{operator}" if f"nn.{operator}" in Op.registry else operator)


@overload
def register_topi_compute(task_name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
@overload
def register_topi_compute(task_name: str, func: Callable[..., Any] | None) -> Any: ...
def register_topi_compute(task_name: str, func: Callable[..., Any] | None = None) -> Any:
    """Register `func(cfg, *args)`, which gives a tensor. The function that comes back takes just the `args`."""
    if func is None:
        return partial(register_topi_compute, task_name)

    @wraps(func)
    def compute(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            raise ArgumentError(f"{task_name!r} takes its arguments by position, since they name its workload")
        for env in TaskExtractEnv._entered:
            env.add_task(task_name, args)
        workload = args_to_workload(args, task_name)
        config = DispatchContext.current.query(Target.current(), workload)
        result = func(config, *args)
        _made_by.update(dict.fromkeys(result if isinstance(result, list | tuple) else [result], (workload, config)))
        return result

    templates[task_name].compute = compute
    return compute


def register_topi_schedule(task_name: str, func: Callable[..., Any] | None = None) -> Any:
    """Register `func(cfg, outs)`, which gives a schedule. It gets the config that the compute before `outs` got."""
    if func is None:
        return partial(register_topi_schedule, task_name)

    @wraps(func)
    def schedule(outs: Any, *args: Any, **kwargs: Any) -> Any:
        if (origin := _origin(outs, task_name)) is None:
            raise BatonError(f"the tensors to be scheduled do not come from the compute registered as {task_name!r}")
        return func(origin[1], outs, *args, **kwargs)

    templates[task_name].schedule = schedule
    return schedule


def get_workload(outs: Any, task_name: str | None = None) -> Workload | None:
    """That of the nearest registered compute before `outs`."""
    origin = _origin(outs, task_name)
    return origin[0] if origin else None


def _origin(outs: Any, task_name: str | None) -> tuple[Workload, ConfigSpace] | None:
    origins = map(_made_by.get, upstream([outs] if isinstance(outs, te.Tensor) else outs))
    return next((origin for origin in origins if origin and task_name in (None, origin[0][0])), None)
