"""Calling the native code of one graph of operators."""

import copy
import ctypes
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Symbol
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError
from baton.base.precision import Precision
from baton.runtime import abi, memory, native, signals
from baton.runtime.abi import Context
from baton.runtime.artifact import Artifact, Requirement, TensorSpec
from baton.runtime.faults import Fault
from baton.runtime.inputs import solve
from baton.runtime.origin import Shapes
from baton.runtime.pool import shared_pool

_MAX_PLANS = 1024
_MAX_VARIANTS = 64
_SET_CONTEXT = struct.Struct(f"{Context.EXCEPTION}q").pack_into


@dataclass(frozen=True)
class Plan:
    """All that follows from the shapes of the inputs."""

    sizes: dict[Symbol, int]
    outputs: list[tuple[tuple[int, ...], np.dtype[Any]]]
    arena_bytes: int
    thread_bytes: int


class _Workspace:
    """The memory of one call."""

    def __init__(self, size: int, words: int) -> None:
        self.arena = memory.allocate(size)
        self.address = self.arena.ctypes.data
        self.context = (ctypes.c_int64 * Context.WORDS)()
        self.words = (ctypes.c_int64 * words)()
        self.set_words = partial(struct.Struct(f"{words}q").pack_into, self.words, 0)  # Quicker than through ctypes.


class Region:
    """Takes contiguous arrays and gives new ones. Any number of threads may call it at once."""

    def __init__(self, artifact: Artifact, threads: int) -> None:
        self.artifact, self._threads = artifact, threads
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._workspaces: list[_Workspace] = []
        self._allocators: list[Callable[..., Array]] = [
            np.empty if dims.is_fixed(spec.shape) else memory.Recycler().empty for spec in artifact.outputs
        ]
        self._weights = artifact.weights.ctypes.data
        self._pool = shared_pool()
        self._teams = self._pool.teams(threads)

    @cached_property
    def entry(self) -> tuple[Callable[..., int], native.Library]:
        """Linked on first use: a program may never reach some of its regions."""
        imports = {abi.POLL: signals.poller()[abi.POLL]} if self.artifact.branches else {}
        library = native.link(self.artifact.objects, [abi.ENTRY], imports)
        return abi.FUNCTION(library[abi.ENTRY]), library

    def with_weights(self, weights: Array) -> "Region":
        """The same code and workspaces, reading a copy of the weights, which the caller keeps alive."""
        _, other = self.entry, copy.copy(self)
        other._weights = weights.ctypes.data
        return other

    def fitted(self, arrays: Sequence[Array]) -> "Region":
        return self

    def takes(self, arrays: Sequence[Array]) -> bool:
        try:
            return bool(self.plan(arrays))
        except InputError:
            return False

    def sizes(self, arrays: Sequence[Array]) -> dict[Symbol, int]:
        return self.plan(arrays).sizes

    def __call__(self, arrays: Sequence[Array], times: Array | None = None) -> list[Array]:
        plan = self.plan(arrays)
        outputs = self.new_outputs(plan)
        self.enter(plan, map(address, (*arrays, *outputs)), times)
        return outputs

    def new_outputs(self, plan: Plan, first: int = 0) -> list[Array]:
        try:
            return [empty(*type_) for empty, type_ in zip(self._allocators[first:], plan.outputs[first:])]  # noqa: B905
        except (MemoryError, ValueError) as error:
            spec, (shape, _) = max(
                zip(self.artifact.outputs, plan.outputs, strict=True), key=lambda pair: math.prod(pair[1][0])
            )
            raise BatonError(
                f"output {spec.name!r}, of shape {dims.format_shape(shape)}, is too large for memory"
            ) from error

    def enter(self, plan: Plan, addresses: Iterable[int], times: Array | None) -> None:
        """Run the code on the inputs and outputs at these `addresses`."""
        pool, threads, entry = self._pool, self._threads, self.entry
        workspace = self._workspace(plan.arena_bytes + threads * plan.thread_bytes)
        timing = 0 if times is None else times.ctypes.data
        workspace.set_words(*addresses, self._weights, workspace.address, timing, *plan.sizes.values(), timing != 0)
        team, context = self._teams.acquire(), workspace.context
        memory_end, first_poll = workspace.address + plan.arena_bytes, self.artifact.branches and signals.first_poll()
        _SET_CONTEXT(context, 0, pool.launch, pool.clock, 0, 0, team.address, memory_end, plan.thread_bytes, first_poll)
        try:
            if status := entry[0](context, workspace.words):
                if status == abi.INTERRUPTED:
                    raise signals.raised(context)
                step = self.artifact.steps[context[Context.FAULT_STEP]]
                text, value = step.faults[status - 1], context[Context.FAULT_VALUE]
                layers = ", ".join(map(repr, step.layers or step.operators))
                raise Fault(f"{text.format(value)}, in {layers}", value, text)
        finally:
            self._teams.release(team)
            self._workspaces.append(workspace)

    def plan(self, arrays: Sequence[Array]) -> Plan:
        """Also the check that no kernel is given an array of another type than it was compiled for."""
        try:
            key = tuple([(array.shape, array.dtype) for array in arrays])
        except AttributeError:
            key = ()
        if plan := self._plans.get(key):
            return plan
        program = self.artifact
        sizes = checked_sizes(program.inputs, program.requirements, arrays)
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        plan = self._plans[key] = Plan(
            sizes={symbol: sizes[symbol] for symbol in program.symbols},
            outputs=[
                (tuple([dims.evaluate(size, sizes) for size in spec.shape]), dtypes.to_numpy(spec.dtype))
                for spec in program.outputs
            ],
            arena_bytes=dims.evaluate(program.arena_bytes, sizes),
            thread_bytes=dims.evaluate(program.thread_bytes, sizes),
        )
        return plan

    def _workspace(self, size: int) -> _Workspace:
        try:
            workspace = self._workspaces.pop()
            if workspace.arena.size >= size:
                return workspace
            size = max(size, workspace.arena.size * 5 // 4)  # A decoder needs a little more for each token.
        except IndexError:
            pass
        program = self.artifact
        return _Workspace(size, len(program.inputs) + len(program.outputs) + 3 + len(program.symbols) + 1)


def checked_sizes(
    specs: Sequence[TensorSpec], requirements: Sequence[Requirement], arrays: Sequence[Array]
) -> dict[Symbol, int]:
    """The values of the symbolic sizes, if `arrays` suit."""
    sizes = solve(specs, _shapes(specs, arrays))
    for requirement in requirements:
        if not requirement.condition.holds(sizes):
            known = ", ".join(f"{symbol} = {value}" for symbol, value in sizes.items())
            needed = dims.in_words(requirement.condition, sizes)
            raise InputError(f"the input shapes do not suit {requirement.layer}: it needs {needed}, and {known}")
    return sizes


def address(array: Any) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # Several times quicker than `array.ctypes`.
    except (TypeError, ValueError):  # It is read-only or empty, or its type has no buffer format.
        return int(array.ctypes.data)


def _shapes(specs: Sequence[TensorSpec], arrays: Sequence[Array]) -> Shapes:
    for spec, array in zip(specs, arrays, strict=True):
        if not isinstance(array, np.ndarray) or array.dtype != dtypes.to_numpy(spec.dtype):
            found = f"holds {array.dtype.name} values" if isinstance(array, np.ndarray) else "is not a tensor"
            raise InputError(f"input {spec.name!r} {found}, and the model expects {spec}")
    return tuple(array.shape for array in arrays)


@dataclass(frozen=True)
class Deferred:
    """A graph that can only be compiled once the shapes of its inputs are known."""

    inputs: tuple[TensorSpec, ...]
    build: Callable[[Shapes], Artifact]
    source: Callable[[], str]  # What a file keeps in place of `build`.
    precision: Precision = "float32"  # That which `build` compiles with.


class DeferredRegion:
    """Compiles its graph for each set of shapes that it meets, and keeps the latest."""

    def __init__(self, deferred: Deferred, threads: int) -> None:
        self._inputs = deferred.inputs
        self._variant = lru_cache(_MAX_VARIANTS)(lambda shapes: Region(deferred.build(shapes), threads))

    def fitted(self, arrays: Sequence[Array]) -> Region:
        return self._variant(_shapes(self._inputs, arrays))

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return self.fitted(arrays)(arrays)
