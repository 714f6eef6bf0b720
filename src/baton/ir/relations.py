"""The constraints that a function's type may list. They are compared and stored, and inference does not read them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from baton.base.errors import BatonError
from baton.ir.node import Node
from baton.ir.types import Type, _set
from baton.runtime.registry import global_functions

_RELATIONS = "tvm.relay.type_relation."


@dataclass(frozen=True)
class EnvFunc(Node):
    """The name of a type relation or of a registered function, as part of a program."""

    name: str

    @staticmethod
    def get(name: str) -> EnvFunc:
        if name not in global_functions and not name.startswith(_RELATIONS):
            raise BatonError(f"no function is registered as {name!r}")
        return EnvFunc(name)

    def __call__(self, *args: Any) -> Any:
        if self.name not in global_functions:
            raise BatonError(f"{self.name} is only a name here; register a function under it before calling it")
        return global_functions[self.name](*args)


@dataclass(frozen=True, init=False, repr=False)
class TypeRelation(Type):
    """That `func` holds of `args`, of which the first `num_inputs` are inputs and the rest results."""

    func: EnvFunc
    args: tuple[Type, ...]
    num_inputs: int
    attrs: Any = field(hash=False)

    def __init__(self, func: EnvFunc, args: Iterable[Type], num_inputs: int, attrs: Any) -> None:
        _set(self, func=func, args=tuple(args), num_inputs=num_inputs, attrs=attrs)

    @property
    def children(self) -> Sequence[Type]:
        return self.args

    def with_children(self, children: Sequence[Type]) -> Type:
        return TypeRelation(self.func, children, self.num_inputs, self.attrs)

    def __str__(self) -> str:
        return f"{self.func.name.removeprefix(_RELATIONS)}({', '.join(map(str, self.args))})"
