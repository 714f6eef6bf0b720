"""The function that runs a whole model: its kernels in order, on weights and an arena laid out in advance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from baton import dims, ir, loops
from baton.compiler import memory
from baton.compiler.kernel import Kernel
from baton.compiler.memory import Lifetime
from baton.dims import Size, Symbol
from baton.dtypes import Array
from baton.ir import Call, Constant, Expr, Function
from baton.ops.shape import Reshape
from baton.ops.unary import Copy
from baton.runtime.memory import allocate

Place = tuple[loops.Buffer, Size]


def _storage(node: Expr) -> Expr:
    """The node whose memory holds `node`: a kernel that only reshapes need not run."""
    while isinstance(node, Call) and isinstance(node.op, Function) and len(node.args) == 1:
        if not all(isinstance(getattr(x, "attrs", Reshape(())), Reshape) for x in ir.post_order(node.op.body)):
            break
        [node] = node.args
    return node


def _leaves(node: Expr) -> list[Expr]:
    return [leaf for field in node.fields for leaf in _leaves(field)] if isinstance(node, ir.Tuple) else [node]


class Schedule:
    """The calls to make, in order. Each output is written by a call of its own, straight into the caller's array."""

    def __init__(self, main: Function) -> None:
        self.inputs = main.params
        self.calls = [
            node
            for node in ir.post_order(main.body, enter_functions=False)
            if isinstance(node, Call) and _storage(node) is node
        ]
        self.outputs: dict[Expr, None] = {}
        for source in map(_storage, _leaves(main.body)):
            if not isinstance(source, Call) or source in self.outputs:
                param = ir.Var("p0", source.checked_type)
                source = Call(Function([param], Copy()(param), attrs={"Primitive": 1}), [source])
                self.calls.append(source)
            self.outputs[source] = None


@dataclass(frozen=True)
class Program:
    function: loops.Function
    weights: Array
    arena_bytes: Size


def assemble(schedule: Schedule, symbols: Sequence[Symbol], kernels: Mapping[Call, Kernel]) -> Program:
    tensors = [
        loops.Buffer("tensor", "uint8", node.tensor_type.bytes) for node in (*schedule.inputs, *schedule.outputs)
    ]
    places: dict[object, Place] = {
        node: (buffer, 0) for node, buffer in zip((*schedule.inputs, *schedule.outputs), tensors, strict=True)
    }
    constants: dict[Constant, None] = {}
    lifetimes: dict[object, Lifetime] = {}
    operands: list[list[object]] = []
    for step, call in enumerate(schedule.calls):
        sources = list(map(_storage, call.args))
        constants.update((source, None) for source in sources if isinstance(source, Constant))
        for source in lifetimes.keys() & sources:
            lifetimes[source].last = step
        if call not in places:
            lifetimes[call] = Lifetime(call.tensor_type.bytes, step, step)
        scratch = {(step, i): Lifetime(size, step, step) for i, size in enumerate(kernels[call].scratch)}
        lifetimes.update(scratch.items())
        operands.append([*sources, call, *scratch])

    weights, starts = _pack_weights(list(constants))
    offsets, arena_bytes = memory.plan(list(lifetimes.values()))
    weight_buffer, arena = loops.Buffer("weights", "uint8", weights.size), loops.Buffer("arena", "uint8", arena_bytes)
    places.update((constant, (weight_buffer, start)) for constant, start in zip(constants, starts, strict=True))
    places.update((owner, (arena, offsets[lifetime])) for owner, lifetime in lifetimes.items())

    builder, times, timed = loops.Builder(), loops.Buffer("times", "int64", len(operands) + 1), Symbol.fresh("timed")

    def mark(step: int) -> None:
        for _ in builder.when(loops.less(0, timed)):
            builder.store(times, step, loops.Apply("int64", 1, "clock", ()))

    mark(0)
    for step, call in enumerate(schedule.calls):
        kernel, buffers = kernels[call], tuple(places[operand] for operand in operands[step])
        builder.emit(loops.Invoke(kernel.name, buffers, kernel.sizes, step))
        mark(step + 1)
    return Program(builder.finish([*tensors, weight_buffer, arena, times], [*symbols, timed]), weights, arena_bytes)


def _pack_weights(constants: list[Constant]) -> tuple[Array, list[int]]:
    """In order of use, so that a kernel that reads ahead reaches the weights of the next."""
    starts = [0]
    for constant in constants:
        starts.append(starts[-1] + dims.evaluate(memory.aligned(constant.value.nbytes), {}))
    weights = allocate(starts.pop())
    for start, value in zip(starts, (constant.value for constant in constants), strict=True):
        np.copyto(weights[start : start + value.nbytes].view(value.dtype).reshape(value.shape), value)
    return weights, starts
