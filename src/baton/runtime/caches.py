"""Running code whose caches grow in place.

Each cache lies with its positions first, in memory that has room to spare. A call writes past the positions that are
there, so the state before it stays whole, and only the lengths have to be committed. Caches of one type make a family,
and a call costs Python nothing more for each member.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dtypes import Array
from baton.base.errors import InputError
from baton.runtime import abi, memory
from baton.runtime.artifact import Artifact, CacheSpec
from baton.runtime.faults import Fault
from baton.runtime.inputs import solve
from baton.runtime.origin import Shapes
from baton.runtime.region import Plan, Region, address

_SPARE_POSITIONS = 128  # Beyond an eighth of those in use.
_BLOCK_BYTES = 16 << 20  # Caches share blocks, to get huge pages. They move a block at a time, to need little more.
_ELEMENT = np.zeros(1, np.float64)


class ContextError(InputError):
    """The cache would outgrow what the model was made for, or the caller's mask."""


def _too_long(length: int, longest: int) -> ContextError:
    return ContextError(
        f"these inputs would make the context {length} positions long, and the model's longest is {longest}; "
        "call reset(), or use another session()"
    )


def _explained(fault: Fault, old: int, new: int) -> InputError:
    """For a lookup of one of the new positions: in a table of embeddings or of angles, or in the caller's mask."""
    if (rows := fault.axis_size) is not None:
        return _too_long(new, rows) if rows >= old else InputError(str(fault))
    return ContextError(f"{fault}; the cache holds {old} positions, so a mask has to cover {new}")


class Family:
    """The memory of some caches that have the same type."""

    def __init__(self, members: Sequence[CacheSpec], dtype: str) -> None:
        self.members, self._axis, self._dtype = members, members[0].axis, dtypes.to_numpy(dtype)
        self._buffers: list[Array] = [np.empty(0, np.uint8)] * len(members)
        self._room = -1
        self.addresses = [0] * len(members)

    def stand_in(self, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, self._dtype, _ELEMENT, strides=(0,) * len(shape))

    def view(self, member: int, shape: tuple[int, ...]) -> Array:
        stored = (shape[self._axis], *shape[: self._axis], *shape[self._axis + 1 :])
        return np.moveaxis(np.ndarray(stored, self._dtype, self._buffers[member]), 0, self._axis)

    def reserve(self, shape: tuple[int, ...], kept: int) -> None:
        """Make room for `shape`, with the first `kept` positions as they are."""
        if math.prod(shape) * self._dtype.itemsize <= self._room:
            return
        length = shape[self._axis]
        row = math.prod(shape[: self._axis] + shape[self._axis + 1 :]) * self._dtype.itemsize
        room = -(-row * (length + length // 8 + _SPARE_POSITIONS) // abi.ALIGNMENT) * abi.ALIGNMENT
        together = max(1, _BLOCK_BYTES // max(room, 1))
        for first in range(0, len(self.members), together):
            count = min(together, len(self.members) - first)
            for member, buffer in enumerate(memory.allocate(count * room).reshape(count, room), first):
                buffer[: kept * row] = self._buffers[member][: kept * row]
                self._buffers[member], self.addresses[member] = buffer, address(buffer)
        self._room = room


@dataclass(frozen=True)
class Held:
    """Stands among a call's arguments and results for each cache that is in the memory of `families`."""

    families: Sequence[Family]
    shapes: Shapes

    def array(self, cache: CacheSpec) -> Array:
        """A copy, laid out as the model declares it."""
        family, shape = next(pair for pair in zip(self.families, self.shapes, strict=True) if cache in pair[0].members)
        return family.view(family.members.index(cache), shape).copy()


class CachingRegion(Region):
    """A call takes and gives plain arrays, like any other region's, and so copies the caches. `extend` does not."""

    def __init__(self, artifact: Artifact, threads: int) -> None:
        super().__init__(artifact, threads)
        inputs, outputs, caches = artifact.inputs, artifact.outputs, artifact.caches
        alike: dict[object, list[CacheSpec]] = {}
        for cache in caches:
            old, new = inputs[cache.input], outputs[cache.output]
            alike.setdefault((old.dtype, old.shape, new.shape, cache.axis), []).append(cache)
        self._members = list(alike.values())
        self._leaders = [members[0] for members in self._members]
        in_families = [cache for members in self._members for cache in members]
        self._order = [in_families.index(cache) for cache in caches]
        self._inputs = sorted(set(range(len(inputs))) - {cache.input for cache in caches})
        self._outputs = sorted(set(range(len(outputs))) - {cache.output for cache in caches})
        summary = replace(
            artifact,
            inputs=tuple(inputs[number] for number in (*(x.input for x in self._leaders), *self._inputs)),
            outputs=tuple(outputs[number] for number in (*(x.output for x in self._leaders), *self._outputs)),
        )
        self._planner = Region(summary, threads)
        self._limits = [(number, most) for number, x in enumerate(self._leaders) if (most := self._longest(x))]

    def new_memory(self) -> list[Family]:
        return [Family(members, self.artifact.inputs[members[0].input].dtype) for members in self._members]

    def __call__(self, arrays: Sequence[Array], times: Array | None = None) -> list[Array]:
        outputs = self.extend(arrays, self.new_memory(), times)
        for cache in self.artifact.caches:
            outputs[cache.output] = outputs[cache.output].array(cache)
        return outputs

    def extend(self, arguments: Sequence[Any], families: Sequence[Family], times: Array | None = None) -> list[Any]:
        """The caches are all arrays, or all held in `families`. Among the results they are held there."""
        held, arrays = arguments[self._leaders[0].input], [arguments[number] for number in self._inputs]
        if loads := not isinstance(held, Held):
            solve(self.artifact.inputs, [array.shape for array in arguments])
            held = Held(families, tuple(arguments[cache.input].shape for cache in self._leaders))
        plan = self._plan([*map(Family.stand_in, families, held.shapes), *arrays])
        grown = Held(families, tuple(shape for shape, _ in plan.outputs[: len(families)]))
        addresses: list[int] = []
        for family, old, new in zip(families, held.shapes, grown.shapes, strict=True):
            family.reserve(new, 0 if loads else old[family.members[0].axis])
            addresses += family.addresses
            for member, cache in enumerate(family.members) if loads and 0 not in old else ():
                family.view(member, old)[...] = arguments[cache.input]
        addresses = list(map(addresses.__getitem__, self._order))
        outputs = self._planner.new_outputs(plan, len(families))
        try:
            self.enter(plan, [*addresses, *map(address, arrays), *addresses, *map(address, outputs)], times)
        except Fault as fault:
            for cache, old, new in zip(self._leaders, held.shapes, grown.shapes, strict=True):
                if old[cache.axis] <= fault.value < new[cache.axis]:
                    raise _explained(fault, old[cache.axis], new[cache.axis]) from fault
            raise
        results: list[Any] = [grown] * len(self.artifact.outputs)
        for number, output in zip(self._outputs, outputs, strict=True):
            results[number] = output
        return results

    def _plan(self, arrays: Sequence[Array]) -> Plan:
        summary = self._planner.artifact
        for number, most in self._limits:
            sizes = solve(summary.inputs, [array.shape for array in arrays])
            if (length := dims.evaluate(summary.outputs[number].shape[self._leaders[number].axis], sizes)) > most:
                raise _too_long(length, most)
        return self._planner.plan(arrays)

    def _longest(self, cache: CacheSpec) -> int | None:
        """The most positions that the types allow."""
        program = self.artifact
        old, new = program.inputs[cache.input].shape[cache.axis], program.outputs[cache.output].shape[cache.axis]
        margins = (r.condition.left - r.condition.right for r in program.requirements if r.condition.relation == ">=")
        bounds = [] if isinstance(new, int) else [old, *(new + margin for margin in margins)]
        return min((bound for bound in bounds if isinstance(bound, int)), default=None)
