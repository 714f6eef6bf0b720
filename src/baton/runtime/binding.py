"""A call that is laid out once, for a model so small that working out each call would take longer than its kernels.

Every tensor has a place of its own, so a run only copies the inputs in and the outputs out. The state has two, which
change roles after each run that succeeds.
"""

import ctypes
import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import InputError
from baton.runtime import abi, memory, signals
from baton.runtime.abi import Context
from baton.runtime.artifact import Artifact, TensorSpec
from baton.runtime.machine import AnyRegion
from baton.runtime.pool import Team, Teams, shared_pool
from baton.runtime.region import Plan, Region
from baton.runtime.storage import Compiled

_MOST_COPIED = 1 << 15  # Bytes of inputs and outputs. Beyond them, a copy costs more than it saves.
_LARGEST_ARENA = 1 << 20  # A binding has its own, and a model that needs more has no use for a microsecond.

Feeds = Mapping[int, int]  # For each input that is state, the output that feeds it.


@dataclass(frozen=True)
class _Call:
    """A model that is one native call. A program may pass the tensors to its region in another order."""

    program: Compiled
    region: Region
    reads: Sequence[int]  # The model's input for each of the region's,
    writes: Sequence[int]  # and its output for each of the region's.

    def plan(self, examples: Sequence[Array]) -> Plan:
        """With the outputs in the model's order."""
        plan = self.region.plan([examples[number] for number in self.reads])
        return replace(plan, outputs=[plan.outputs[self.writes.index(number)] for number in range(len(self.writes))])


class Binding:
    """For one thread at a time."""

    def __init__(self, call: _Call, threads: int, examples: Sequence[Array], feeds: Feeds) -> None:
        program, region, plan, pool = call.program, call.region, call.plan(examples), shared_pool()
        self.shapes = [array.shape for array in examples]
        self._region = region  # It keeps the code and the weights alive.
        inputs = [np.empty(array.shape, array.dtype) for array in examples]
        outputs = [np.empty(*output) for output in plan.outputs]
        self._given = [(spec.name, x, x.shape, x.dtype) for spec, x in _without(program.inputs, inputs, feeds.keys())]
        self._returned = [(spec.name, x) for spec, x in _without(program.outputs, outputs, feeds.values())]
        self._arena = memory.allocate(plan.arena_bytes + threads * plan.thread_bytes)
        rest = [region.artifact.weights.ctypes.data, self._arena.ctypes.data, 0, *plan.sizes.values(), 0]

        def turn() -> tuple[Any, list[Array]]:
            arrays = [*(inputs[number] for number in call.reads), *(outputs[number] for number in call.writes)]
            words = [*(array.ctypes.data for array in arrays), *rest]
            return (ctypes.c_int64 * len(words))(*words), [inputs[number] for number in feeds]

        self._now = turn()
        for old, new in feeds.items():
            inputs[old], outputs[new] = outputs[new], inputs[old]
        self._next = turn()
        context = (ctypes.c_int64 * Context.WORDS)(pool.launch, pool.clock)
        context[Context.THREAD_MEMORY] = self._arena.ctypes.data + plan.arena_bytes
        context[Context.THREAD_BYTES] = plan.thread_bytes

        self._call: Callable[[Any], int] = partial(_with_team, region.entry[0], context, pool.teams(threads))
        if threads == 1:  # A team without workers need not be shared.
            self._team = Team(pool, threads)
            context[Context.TEAM], self._call = self._team.address, partial(region.entry[0], context)
        if region.artifact.branches and any(abi.POLL.encode() in code for code in region.artifact.objects):
            self._call = partial(_polling, self._call, context)

    @property
    def state(self) -> list[Array]:
        """The run after the next one writes to these arrays."""
        return self._now[1]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array] | None:
        """None unless the `inputs` are just as declared and the code takes them. A usual call then says why not."""
        if type(inputs) is not dict or len(inputs) != len(self._given):
            return None
        for name, place, shape, dtype in self._given:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                return None
            place[...] = array
        if self._call(self._now[0]):
            return None
        outputs = {}
        for name, place in self._returned:
            outputs[name] = place.copy()
        self._now, self._next = self._next, self._now
        return outputs


def _with_team(entry: Callable[..., int], context: Any, teams: Teams, words: Any) -> int:
    team = teams.acquire()
    context[Context.TEAM] = team.address
    status = entry(context, words)
    teams.release(team)
    return status


def _polling(call: Callable[[Any], int], context: Any, words: Any) -> int:
    """For code with a loop, which a signal may interrupt."""
    context[Context.NEXT_POLL] = signals.first_poll()
    if (status := call(words)) == abi.INTERRUPTED:
        raise signals.raised(context)
    return status


Binder = Callable[[Sequence[Array], Feeds], Binding | None]  # For inputs like these, if that is possible and pays.


def binder(program: Compiled, regions: Sequence[AnyRegion], threads: int) -> Binder | None:
    """Only for one native call."""
    if len(regions) != 1 or type(region := regions[0]) is not Region:
        return None
    if isinstance(program, Artifact):
        return partial(_bind, _Call(program, region, range(len(program.inputs)), range(len(program.outputs))), threads)
    order = program.lone_call()
    return partial(_bind, _Call(program, region, *order), threads) if order else None


def _bind(call: _Call, threads: int, examples: Sequence[Array], feeds: Feeds) -> Binding | None:
    if len(set(feeds.values())) < len(feeds):
        return None
    try:
        plan = call.plan(examples)
    except InputError:  # Another compile serves these shapes.
        return None
    if plan.arena_bytes > _LARGEST_ARENA or any(
        examples[old].shape != plan.outputs[new][0] for old, new in feeds.items()
    ):
        return None
    given = [(array.shape, array.dtype) for number, array in enumerate(examples) if number not in feeds]
    returned = [output for number, output in enumerate(plan.outputs) if number not in feeds.values()]
    if sum(math.prod(shape) * dtype.itemsize for shape, dtype in (*given, *returned)) > _MOST_COPIED:
        return None
    is_plain = all(dtype.name != "bfloat16" for _, dtype in returned)  # Such an array is of a class of its own.
    return Binding(call, threads, examples, feeds) if is_plain else None


def _without(
    specs: Sequence[TensorSpec], arrays: Sequence[Array], kept: Container[int]
) -> list[tuple[TensorSpec, Array]]:
    return [pair for number, pair in enumerate(zip(specs, arrays, strict=True)) if number not in kept]
