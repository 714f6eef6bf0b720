"""A program for the virtual machine, as data. Saved files depend on the instructions, so they may grow but not change.

A routine starts with its arguments in the first registers, followed by its own closure and what that captured.

    move                 the operand
    constant             `constants[value]`
    region               the results of `regions[value]`, which is native code or a subgraph, on the operands
    measure              a tensor of shape `[0, *operand]`
    tuple, construct     the operands as a tuple, or as a data type's value with the tag `value`
    field, member        field `value` of a tuple, or of a data type's value
    closure              `routines[value]` with the operands captured
    call, tail_call      the result of `routines[value]`; a tail call returns it, and reuses the frame
    apply, tail_apply    likewise, for the closure in the first operand
    return               the operand, to the caller
    jump                 go to `label`
    test, test_tag       go to `label` unless the operand is true, or has the tag `value`
    ref, read, write     make a reference, read it, or write the second operand to it
    fail                 raise an error whose message is `value`
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from baton.base import dims
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import InputError
from baton.base.precision import Precision
from baton.base.target import Target
from baton.runtime import memory
from baton.runtime.artifact import Artifact, ModelInfo, Step, TensorSpec
from baton.runtime.offloaded import Offloaded
from baton.runtime.region import Deferred
from baton.runtime.values import Layout


class Instruction(NamedTuple):
    op: str
    results: tuple[int, ...] = ()
    operands: tuple[int, ...] = ()
    value: int | str | None = None
    label: int | None = None

    def __str__(self) -> str:
        assigned = f"{' '.join(f'${r}' for r in self.results)} = " if self.results else ""
        value = "" if self.value is None else f"[{self.value!r}]"
        label = "" if self.label is None else f" -> {self.label}"
        return f"{assigned}{self.op}{value}{''.join(f' ${r}' for r in self.operands)}{label}"


@dataclass(frozen=True)
class Routine:
    name: str
    params: tuple[str, ...]
    layouts: tuple[Layout, ...]
    registers: int
    code: tuple[Instruction, ...]

    def __str__(self) -> str:
        lines = (f"{number:>4}: {instruction}" for number, instruction in enumerate(self.code))
        return "\n".join([f"{self.name}({', '.join(self.params)}), with {self.registers} registers", *lines])


@dataclass(frozen=True)
class Program(ModelInfo):
    target: Target
    precision: Precision
    routines: tuple[Routine, ...]
    entries: Mapping[str, int]  # The routines that can be called from outside.
    constants: tuple[Array, ...]
    regions: tuple[Artifact | Deferred | Offloaded, ...]
    is_model: bool = False  # Whether `main` takes `inputs` and gives `outputs`, which are just tensors.
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    unbound: tuple[TensorSpec, ...] = ()  # The arrays that `unbind` took out.

    @property
    def artifacts(self) -> list[Artifact]:
        return [region for region in self.regions if isinstance(region, Artifact)]

    @property
    def subgraphs(self) -> list[Offloaded]:
        return [region for region in self.regions if isinstance(region, Offloaded)]

    @property
    def deferred(self) -> list[Deferred]:
        return [region for region in self.regions if isinstance(region, Deferred)]

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for region in self.regions if not isinstance(region, Deferred) for step in region.steps)

    @property
    def weight_bytes(self) -> int:
        return sum(array.nbytes for _, array in self.arrays()) + sum(len(each.compiled) for each in self.subgraphs)

    @property
    def arena_bytes(self) -> Size:
        return sum(artifact.arena_bytes for artifact in self.artifacts)

    @property
    def thread_bytes(self) -> Size:
        return reduce(dims.maximum, [0, *(artifact.thread_bytes for artifact in self.artifacts)])

    def lone_call(self) -> tuple[tuple[int, ...], list[int]] | None:
        """If a model only calls one region: the input that is each operand, and the output that is each result."""
        match self.routines[self.entries["main"]].code:
            case [Instruction("region") as call, Instruction("return", _, returned)]:
                pass
            case [Instruction("region") as call, Instruction("tuple", made, returned), Instruction("return", _, last)]:
                if made != last:
                    return None
            case _:
                return None
        if sorted(returned) != sorted(call.results) or len(set(returned)) != len(self.outputs):
            return None
        return call.operands, list(map(returned.index, call.results))

    def arrays(self) -> Iterator[tuple[str, Array]]:
        """The constants and each region's weights, by name."""
        yield from ((f"constant_{i}", array) for i, array in enumerate(self.constants))
        yield from ((f"weights_{i}", r.weights) for i, r in enumerate(self.regions) if isinstance(r, Artifact))

    def unbind(self, least_bytes: int) -> tuple[Program, dict[str, Array]]:
        """The program without its large arrays, and those. It cannot run until `bind` puts them back."""
        taken = {name: array for name, array in self.arrays() if array.nbytes >= max(least_bytes, 1)}
        specs = (TensorSpec(name, array.shape, array.dtype.name) for name, array in taken.items())
        return self._with(dict.fromkeys(taken, np.empty(0, np.uint8)), (*self.unbound, *specs)), taken

    def bind(self, given: Mapping[str, ArrayLike]) -> Program:
        if unknown := given.keys() - {spec.name for spec in self.unbound}:
            raise InputError(f"the executable is not waiting for a constant named {min(unknown)!r}")
        arrays = {}
        for spec in self.unbound:
            array = np.asarray(given[spec.name]) if spec.name in given else None
            if array is None or (array.shape, array.dtype.name) != (spec.shape, spec.dtype):
                found = "missing" if array is None else f"{array.dtype.name}{list(array.shape)}"
                raise InputError(f"the late-bound constant {spec.name!r} should be {spec}, and is {found}")
            arrays[spec.name] = memory.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
            arrays[spec.name][...] = array
        return self._with(arrays, ())

    def _with(self, arrays: Mapping[str, Array], unbound: tuple[TensorSpec, ...]) -> Program:
        def region(number: int, old: Any) -> Any:
            return replace(old, weights=arrays[name]) if (name := f"weights_{number}") in arrays else old

        return replace(
            self,
            constants=tuple(arrays.get(f"constant_{i}", old) for i, old in enumerate(self.constants)),
            regions=tuple(region(i, old) for i, old in enumerate(self.regions)),
            unbound=unbound,
        )
