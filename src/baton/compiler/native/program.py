"""The function that runs a whole model: its kernels in order, on weights and an arena laid out in advance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from baton.base import dims
from baton.base.dims import Size, Symbol
from baton.base.dtypes import Array
from baton.compiler.native import memory
from baton.compiler.native.kernel import Kernel
from baton.compiler.native.memory import Lifetime
from baton.compiler.native.plan import Break, Code, ExecutionPlan, If, Loop, Run, Slot
from baton.ir import Call, Constant, loops
from baton.runtime import abi
from baton.runtime.memory import allocate

Place = tuple[loops.Buffer, Size]


@dataclass(frozen=True)
class EntryFunction:
    function: loops.Function
    weights: Array
    arena_bytes: Size


def plan_arena(
    plan: ExecutionPlan, scratch: Callable[[Run], Sequence[Size]], alignment: int = abi.ALIGNMENT
) -> tuple[dict[object, Size], Size]:
    """The offset of each slot, and of each `(run, number)` of the buffers that a run borrows; and the arena's size."""

    def lifetime(size: Size, first: int, last: int) -> Lifetime:
        # The sizes in an arm that does not run need make no sense.
        return Lifetime(dims.maximum(size, 0) if plan.branches else size, first, last)

    lifetimes: dict[object, Lifetime] = {}
    outputs = set(plan.outputs)
    for run in plan.runs:
        for slot in (result.actual for result in run.slots[-run.results :]):
            if slot not in outputs and slot not in lifetimes:
                lifetimes[slot] = lifetime(slot.type.bytes, slot.first, slot.last)
        for number, size in enumerate(scratch(run)):
            lifetimes[run, number] = lifetime(size, run.moment, run.moment)
    offsets, arena_bytes = memory.plan(list(lifetimes.values()), alignment)
    return {owner: offsets[each] for owner, each in lifetimes.items()}, arena_bytes


def entry_function(plan: ExecutionPlan, symbols: Sequence[Symbol], kernels: Mapping[Call, Kernel]) -> EntryFunction:
    given = [*plan.inputs, *plan.outputs]
    tensors = [loops.Buffer("tensor", "uint8", slot.type.bytes) for slot in given]
    places: dict[object, Place] = {slot: (buffer, 0) for slot, buffer in zip(given, tensors, strict=True)}
    weights, starts = _pack_weights(list(plan.constants))
    weight_buffer = loops.Buffer("weights", "uint8", weights.size)
    places.update((slot, (weight_buffer, at)) for slot, at in zip(plan.constants.values(), starts, strict=True))
    offsets, arena_bytes = plan_arena(plan, lambda run: kernels[run.call].scratch)
    arena = loops.Buffer("arena", "uint8", arena_bytes)
    places.update((owner, (arena, offset)) for owner, offset in offsets.items())

    writer = _Writer(plan, kernels, places)
    function = writer.builder.finish([*tensors, weight_buffer, arena, writer.times], [*symbols, writer.timed])
    return EntryFunction(function, weights, arena_bytes)


class _Writer:
    def __init__(self, plan: ExecutionPlan, kernels: Mapping[Call, Kernel], places: Mapping[object, Place]) -> None:
        self._kernels, self._places, self._branches = kernels, places, plan.branches
        self._steps = {run: step for step, run in enumerate(plan.runs)}
        self.builder, self.timed = loops.Builder(), Symbol.fresh("timed")
        self.times = loops.Buffer("times", "int64", len(self._steps) * (2 if self._branches else 1) + 1)
        self._mark(0)
        self._write(plan.code, None)

    def _write(self, code: Code, running: loops.Var | None) -> None:
        b = self.builder
        for each in code:
            match each:
                case Run():
                    self._run(each)
                case If():
                    for holds in b.either(b.load(*self._place(each.condition)).not_equal(0)):
                        self._write(each.arms[0 if holds else 1], running)
                case Loop():
                    with b.while_(inner := b.variable(loops.const(True, "bool"))):
                        b.emit(loops.Invoke(abi.POLL, (), (), 0))
                        self._write(each.body, inner)
                case Break():
                    assert running is not None
                    b.assign(running, False)

    def _place(self, slot: Slot) -> Place:
        return self._places[slot.actual]

    def _run(self, run: Run) -> None:
        kernel, step = self._kernels[run.call], self._steps[run]
        scratch = (self._places[run, number] for number in range(len(kernel.scratch)))
        self.builder.emit(loops.Invoke(kernel.name, (*map(self._place, run.slots), *scratch), kernel.sizes, step))
        self._mark(step + 1)

    def _mark(self, done: int) -> None:
        """Record the time after step `done - 1`, in one of the two forms that `abi` describes."""
        b, times = self.builder, self.times
        for _ in b.when(loops.less(0, self.timed)):
            now: loops.Expr = loops.Apply("int64", 1, "clock", ())
            if self._branches and done:
                now, count = b.variable(now), len(self._steps) + done
                b.store(times, done, b.load(times, done) + now - b.load(times, 0))
                b.store(times, count, b.load(times, count) + 1)
            b.store(times, 0 if self._branches else done, now)


def _pack_weights(constants: list[Constant]) -> tuple[Array, list[int]]:
    """In order of use, so that a kernel that reads ahead reaches the weights of the next."""
    starts = [0]
    for constant in constants:
        starts.append(starts[-1] + dims.evaluate(memory.aligned(constant.value.nbytes), {}))
    weights = allocate(starts.pop())
    for start, value in zip(starts, (constant.value for constant in constants), strict=True):
        np.copyto(weights[start : start + value.nbytes].view(value.dtype).reshape(value.shape), value)
    return weights, starts
