"""Giving a declared operator a meaning: a tensor expression, and perhaps a schedule for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import te
from baton.base import dtypes
from baton.base import target as machines
from baton.base.dtypes import Array
from baton.base.errors import OpError, UnsupportedError
from baton.ir import Op, TensorType, TupleType, Type
from baton.ir.te import KernelBuilder, Memory
from baton.ir.te.autoschedule import materialize
from baton.ir.te.filling import extern
from baton.ops.base import type_of
from baton.te.buffers import Buffer
from baton.te.lowering import lower
from baton.te.native import Emitter
from baton.te.procedure import Procedure
from baton.te.statements import PrimFunc
from baton.te.targets import describe
from baton.topi.generic import default_schedule

COMPUTE, SCHEDULE, STRATEGY = "FTVMCompute", "FTVMSchedule", "FTVMStrategy"


@dataclass(frozen=True)
class OpImplementation:
    """`compute(attrs, inputs, out_type)` gives the result tensors, and `schedule(attrs, outs, target)` a schedule."""

    compute: Callable[..., Any]
    schedule: Callable[..., Any] | None
    name: str = "default"
    plevel: int = 10


class OpStrategy:
    """The ways to compute one call. That with the highest `plevel` is taken; among equals, the first."""

    def __init__(self) -> None:
        self.implementations: list[OpImplementation] = []

    def add_implementation(
        self, compute: Callable[..., Any], schedule: Callable[..., Any] | None, name: str = "default", plevel: int = 10
    ) -> None:
        self.implementations.append(OpImplementation(compute, schedule, name, plevel))


def is_implemented(op: Op) -> bool:
    return op.has_attr(COMPUTE) or op.has_attr(STRATEGY)


class Implemented:
    """One call of a user's operator on inputs of these `types`. `out_type` is None if the compute is to decide it."""

    def __init__(self, op: Op, attrs: Any, types: Sequence[Type], out_type: Type | None) -> None:
        tensors = [type_ for type_ in types if isinstance(type_, TensorType)]
        if len(tensors) != len(types):
            raise OpError("an operator with a compute takes only tensors")
        self._name, self._attrs, self._target = op.name, attrs, describe(None)
        self._inputs = [te.placeholder(x.shape, x.dtype, f"input{number}") for number, x in enumerate(tensors)]
        ways = [OpImplementation(op.get_attr(COMPUTE), op.get_attr(SCHEDULE))]
        with self._target:
            if op.has_attr(STRATEGY):
                ways = op.get_attr(STRATEGY)(attrs, self._inputs, out_type, self._target).implementations
            if not ways:
                raise OpError(f"the strategy of {op.name} has no implementation for these inputs")
            self._way = max(ways, key=lambda way: way.plevel)
            made = self._way.compute(attrs, self._inputs, out_type)
        self._outputs = list(made) if isinstance(made, tuple | list) else [made]
        if not self._outputs or not all(isinstance(each, te.Tensor) for each in self._outputs):
            raise OpError(f"the compute of {op.name} must give a list of tensors, not {made!r}")
        results = list(map(type_of, self._outputs))
        self.type = TupleType(results) if len(results) > 1 or isinstance(out_type, TupleType) else results[0]
        if out_type is not None and out_type != self.type:
            raise OpError(f"the compute of {op.name} gives {self.type}, and its type rule {out_type}")

    def _lowered(self) -> PrimFunc:
        # A compute may hand back an input, or one tensor twice, and each result needs memory of its own.
        outputs = [
            _copy(tensor) if tensor in self._inputs + self._outputs[:number] else tensor
            for number, tensor in enumerate(self._outputs)
        ]
        with self._target:
            way = self._way.schedule
            schedule = way(self._attrs, outputs, self._target) if way else default_schedule(outputs)
        return lower(schedule, [*self._inputs, *outputs], self._name)[self._name]

    def tensor(self, inputs: Sequence[te.Tensor], result: int) -> te.Tensor:
        """Result number `result`, as part of a model's kernel."""
        function = self._lowered()
        buffers = [param for param in function.params if isinstance(param, Buffer)]
        wanted = buffers[len(inputs) + result]
        if function.conditions:
            raise UnsupportedError(f"the schedule of {self._name} has disable_predication on a split that may not fit")

        def fill(kernel: KernelBuilder, out: Memory) -> None:
            given: list[Any] = [each if kernel.is_stored(each) else materialize(kernel, each) for each in inputs]
            given += (out if b is wanted else kernel.scratch(b.shape, b.dtype) for b in buffers[len(inputs) :])
            emitter = Emitter(kernel, dict(zip(buffers, given, strict=True)))
            emitter.run(function.body)
            if emitter.outcalls:
                raise UnsupportedError(
                    f"{self._name} has {emitter.outcalls[0].call}; a model calls no outside function"
                )

        return extern(wanted.shape, inputs, fill, self._name, wanted.dtype)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = [np.zeros(type_of(each).concrete_shape, dtypes.to_numpy(each.dtype)) for each in self._outputs]
        Procedure(self._lowered(), machines.host())(*inputs, *outputs)
        return outputs


def _copy(tensor: te.Tensor) -> te.Tensor:
    return te.compute(tensor.shape, lambda *i: tensor[i], "copy")
