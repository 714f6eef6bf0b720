"""A model's state in C: a struct that the caller owns, with a member for each tensor."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import dropwhile

import numpy as np

from baton.base import dims
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import UnsupportedError
from baton.compiler.native.memory import aligned
from baton.compiler.native.plan import ExecutionPlan, Run, Slot
from baton.export.c.interface import Port, ports
from baton.export.c.weights import Weights
from baton.ir import Function
from baton.ir.signature import input_specs, output_specs
from baton.ir.state import State
from baton.runtime.artifact import TensorSpec
from baton.runtime.coding import Coding


@dataclass(frozen=True)
class Member:
    port: Port
    old: TensorSpec  # As the pure function takes it,
    new: TensorSpec  # and as it gives it.
    initial: Array  # It repeats until the member is full.

    def filling(self, target: str, count: object, weights: Weights) -> str:
        """The statement that gives `target` the initial value."""
        size, source = self.initial.size, weights.name(self.initial)
        return f"for (ptrdiff_t i = 0; i < {count}; i++) {target}[i] = {source}[{f'i % {size}' if size > 1 else 0}];"


def fixed_ports(specs: Sequence[TensorSpec], side: str, coding: Coding | None = None) -> tuple[Port, ...]:
    """One whose shape is open has a name and a type, and no size."""
    fixed = tuple(spec if dims.is_fixed(spec.shape) else replace(spec, shape=()) for spec in specs)
    return ports(fixed, side, coding=coding)


def members_of(state: Sequence[State], inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> list[Member]:
    pairs = [each.check(inputs, outputs) for each in state]
    parts = zip(fixed_ports([old for old, _ in pairs], "state"), pairs, state, strict=True)
    return [Member(port, old, new, _repeating(each, old)) for port, (old, new), each in parts]


def _repeating(state: State, spec: TensorSpec) -> Array:
    values = state.initial_as(spec.dtype)
    while values.shape[:1] == (1,):
        values = values[0, ...]
    if not dims.is_fixed(tail := spec.shape[len(spec.shape) - values.ndim :]):
        raise UnsupportedError(f"the state {spec.name!r} is {spec}, and its initial value varies along an open axis")
    return np.broadcast_to(values, tuple(dims.evaluate(size, {}) for size in tail))


def without(
    members: Sequence[Member], inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """The inputs and the outputs that a caller sees."""
    old, new = {member.old for member in members}, {member.new for member in members}
    return tuple(spec for spec in inputs if spec not in old), tuple(spec for spec in outputs if spec not in new)


def reset_statements(members: Sequence[Member], weights: Weights) -> list[str]:
    return [member.filling(f"state->{member.port.c_name}", member.port.count, weights) for member in members]


class Placement:
    """Where a run reads and writes the state.

    A new value goes straight into the struct if no later step reads the old one or can fail. Otherwise it waits at the
    top of the arena until the run has succeeded.
    """

    def __init__(self, members: Sequence[Member], main: Function, plan: ExecutionPlan, failing: Set[Run]) -> None:
        inputs = dict(zip(input_specs(main), plan.inputs, strict=True))
        outputs = dict(zip(output_specs(main), plan.outputs, strict=True))
        self.members, self.waiting = members, list[tuple[Member, Slot]]()
        self.places = {inputs[member.old]: f"state->{member.port.c_name}" for member in members}
        for member in members:
            old, new = inputs[member.old], outputs[member.new]
            is_shared = sum(other.new == member.new for other in members) > 1
            if plan.branches or is_shared or any(run in failing or _uses(run, old) for run in _from(plan, new)):
                self.waiting.append((member, new))
            else:
                self.places[new] = self.places[old]

    @property
    def slots(self) -> set[Slot]:
        return {*self.places, *(slot for _, slot in self.waiting)}

    def stack(self, offsets: dict[object, Size], top: Size, alignment: int) -> Size:
        """Enter the waiting values in `offsets`. Gives the size of the arena with them."""
        for slot in dict.fromkeys(slot for _, slot in self.waiting):
            offsets[slot], top = top, top + aligned(slot.type.bytes, alignment)
        return top


def _uses(run: Run, slot: Slot) -> bool:
    return any(each.actual is slot for each in run.slots)


def _from(plan: ExecutionPlan, slot: Slot) -> Iterator[Run]:
    """The run that writes `slot`, and those after it."""
    return dropwhile(lambda run: not _uses(run, slot), plan.runs)
