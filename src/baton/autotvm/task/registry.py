"""Users' templates by name, and their arguments as plain data."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import te
from baton.base import dims
from baton.base.errors import ArgumentError, BatonError
from baton.ir import loops

Function = Callable[..., Any]


@dataclass
class TaskTemplate:
    """A whole template, or else a compute and a schedule. Called, it gives a schedule and the tensors for `build`."""

    whole: Function | None = None
    compute: Function | None = None
    schedule: Function | None = None

    def __call__(self, *args: Any) -> Any:
        args = deserialize_args(args)
        if self.whole:
            return self.whole(*args)
        if not (self.compute and self.schedule):
            raise BatonError("a task needs both register_topi_compute and register_topi_schedule")
        result = self.compute(*args)
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        read = set(upstream(outputs))
        inputs = [arg for arg in args if isinstance(arg, te.Tensor) and arg in read]
        return self.schedule(outputs), [*inputs, *outputs]


templates: defaultdict[str, TaskTemplate] = defaultdict(TaskTemplate)


def upstream(tensors: Iterable[te.Tensor]) -> list[te.Tensor]:
    """The tensors and all that they read, nearest first."""
    found = list(dict.fromkeys(tensors))
    seen = set(found)
    for tensor in found:
        fresh = [each for each in tensor.op.input_tensors if each not in seen]
        seen.update(fresh)
        found += fresh
    return found


def serialize_args(args: Iterable[Any]) -> tuple[Any, ...]:
    """A tensor becomes `("TENSOR", shape, dtype)`, and a list a tuple."""
    return tuple(map(_serialize, args))


def _serialize(value: Any) -> Any:
    match value:
        case te.Tensor():
            return "TENSOR", serialize_args(value.shape), value.dtype
        case list() | tuple():
            return serialize_args(value)
        case np.generic():
            return value.item()
        case loops.Const():
            return value.value
        case None | bool() | float() | dims.Dim():
            return value
        case int():
            return int(value)
        case str():
            return str(value)
    raise ArgumentError(f"a task takes tensors, numbers, strings and tuples of them, not {type(value).__name__}")


def deserialize_args(args: Sequence[Any]) -> tuple[Any, ...]:
    def is_tensor(arg: Any) -> bool:
        return isinstance(arg, tuple) and len(arg) == 3 and isinstance(arg[0], str) and arg[0] == "TENSOR"

    return tuple(te.placeholder(arg[1], arg[2]) if is_tensor(arg) else arg for arg in args)


def args_to_workload(args: Iterable[Any], task_name: str | None = None) -> tuple[Any, ...]:
    return serialize_args(args if task_name is None else [task_name, *args])
