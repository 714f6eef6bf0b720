"""A template together with its arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any

from baton.autotvm.task import builtin
from baton.autotvm.task.dispatcher import ApplyConfig, DispatchContext
from baton.autotvm.task.flops import FlopCalculationError, compute_flop
from baton.autotvm.task.registry import TaskTemplate, args_to_workload, deserialize_args, serialize_args, templates
from baton.autotvm.task.space import ConfigSpace
from baton.base.errors import ArgumentError, BatonError, UnsupportedError, suggestion
from baton.base.precision import Precision
from baton.compiler.tuning_records import PRECISION_KEY, WORKLOAD_KEY
from baton.relay.backend.preparation import current_precision
from baton.te import targets
from baton.te.targets import Target
from baton.transforms.tuning import tasks

__all__ = [
    "FlopCalculationError",
    "Task",
    "args_to_workload",
    "compute_flop",
    "create",
    "deserialize_args",
    "get_config",
    "serialize_args",
    "template",
]


class Task:
    """`create` and `extract_from_program` make one."""

    def __init__(self, name: str, args: Iterable[Any]) -> None:
        self.name, self.args = name, tuple(args)
        self.kwargs: dict[str, Any] = {}
        self.config_space = ConfigSpace()
        self.flop: float | None = None
        self.target: Target | None = None
        self.target_host: Target | None = None
        self._footprint = 0  # The bytes of weights in the model that it is from.

    @property
    def workload(self) -> tuple[Any, ...]:
        return args_to_workload(self.args, self.name)

    @property
    def _precision(self) -> Precision:
        """It is made for "fast" or not, and is measured so in any context."""
        if self.kwargs.get(PRECISION_KEY) == "fast":
            return "fast"
        return "exact" if current_precision() == "exact" else "float32"

    @property
    def is_built_in(self) -> bool:
        """Whether it is one of the compiler's own templates, which are not schedules."""
        return builtin.is_built_in(self.name)

    @property
    def func(self) -> TaskTemplate:
        if self.is_built_in:
            raise UnsupportedError(f"{self.name} has no schedule; use its records with apply_history_best")
        if self.name not in templates:
            raise BatonError(f"no template is registered as {self.name!r}{suggestion(self.name, templates)}")
        return templates[self.name]

    def instantiate(self, config: ConfigSpace) -> tuple[Any, Any]:
        """The schedule and its tensors under `config`."""
        config.flop = 0
        with ApplyConfig(config), targets.describe(Target.current() or self.target):
            result = self.func(*self.args)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise BatonError(f"the template {self.name!r} must give a schedule and a list of its tensors")
        self.flop = self.flop or config.flop or compute_flop(result[0])
        return result[0], result[1]

    def __repr__(self) -> str:
        return f"Task(func_name={self.name}, args={self.args}, kwargs={self.kwargs}, workload={self.workload})"


def create(
    task_name: str, args: Iterable[Any], target: Any, target_host: Any = None, *, template_key: object = None
) -> Task:
    """Run a template once to learn its knobs. `template_key` is an older argument, with no effect."""
    if not isinstance(task_name, str):
        raise ArgumentError(f"a task is made from the name of its template, not from a {type(task_name).__name__}")
    task = Task(task_name, serialize_args(args))
    task.target = Target(targets.describe(target), target_host)
    task.target_host = task.target.host
    if task.is_built_in:
        layer = builtin.layer_of(task.workload)
        own = tasks.Task.of(layer.call(), layer, targets.resolve(target), current_precision())
        task.config_space, task.flop, task.kwargs = builtin.space_of(own), layer.flops, {WORKLOAD_KEY: own.workload}
        if current_precision() == "fast":
            task.kwargs[PRECISION_KEY] = "fast"
    else:
        with task.target:
            task.instantiate(task.config_space)
    return task


def template(task_name: str, func: Callable[..., Any] | None = None) -> Any:
    """Register a function that gives a schedule and its tensors. When called, it gets the current context's config."""
    if not isinstance(task_name, str):
        raise ArgumentError('a template needs a name, as in @autotvm.template("my/matmul")')
    if func is None:
        return partial(template, task_name)

    @wraps(func)
    def configured(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            raise ArgumentError(
                f"the template {task_name!r} takes its arguments by position, since they name its workload"
            )
        with ApplyConfig(DispatchContext.current.query(Target.current(), args_to_workload(args, task_name))):
            return func(*args)

    templates[task_name].whole = func
    return configured


def get_config() -> ConfigSpace:
    """Inside a template: the space on which to define knobs, or the config from which to read them."""
    return DispatchContext.current.query(Target.current(), None)
