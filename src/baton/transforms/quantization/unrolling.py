"""A recurrent layer as one copy of its cell for each step, so that it needs no other integer forms than a product's."""

from functools import cache

from baton.base import dims
from baton.base.dtypes import Array
from baton.compiler.passes.fold_constants import fold_program
from baton.compiler.passes.integers.conversion import no_integer_form
from baton.compiler.passes.matching import is_call
from baton.ir import Call, Constant, Expr, Rule, const, rule
from baton.ops.indexing import Take
from baton.ops.matmul import Dense
from baton.ops.recurrence import ON_TENSORS, Recurrence
from baton.ops.shape import BroadcastTo
from baton.ops.slicing import StridedSlice, stack
from baton.transforms.quantization.nearest import nearest_weight

MOST_STEPS = 128  # Each has its own scales and tables, which take flash.


def _part(x: Expr, axis: int, index: int) -> Expr:
    return Take(axis, mode="fast")(x, const(index, "int32"))


def _product(state: Expr, matrix: Array) -> Expr:
    """`matrix` is [outputs, inputs]."""
    return Dense()(state, Constant(matrix) if isinstance(state, Constant) else nearest_weight(matrix, 0))


def unroll_recurrences() -> Rule:
    unrolled = cache(_unrolled)

    @rule(StridedSlice)
    def unroll(call: Call) -> Expr | None:
        """recurrence(...)[start:stop] -> a stack of only those results, since the others have other ranges"""
        match call:
            case Call(StridedSlice(begin=[int(start)], axes=[0]), [Call(Recurrence()) as loop]):
                parts = unrolled(loop)
                return stack(parts[start : start + dims.evaluate(call.tensor_type.shape[0], {})])
            case Call(args=[Call(Recurrence()) as loop]):
                return call.with_children([stack(unrolled(loop))])
        return None

    return unroll


def _unrolled(call: Call) -> list[Expr]:
    """The output of each step, and then the last states."""
    loop: Recurrence = call.attrs
    gates, weights, initial, vectors, lengths = call.args
    steps, lengths = gates.tensor_type.shape[0], lengths.children[0] if is_call(lengths, BroadcastTo) else lengths
    if not isinstance(steps, int) or steps > MOST_STEPS:
        raise no_integer_form(call, f"it has {steps} steps, and needs a fixed number of them, at most {MOST_STEPS}")
    if not (isinstance(lengths, Constant) and (lengths.value == steps).all()):
        raise no_integer_form(call, "its sequences may be shorter than its input")
    if not (isinstance(weights, Constant) and isinstance(vectors, Constant)):
        raise no_integer_form(call, "its weights are not constants")
    directions = []
    for d in range(loop.directions):
        matrices, outputs = weights.value[d].swapaxes(1, 2), dict[int, Expr]()
        states = [fold_program(_part(_part(initial, 0, number), 0, d)) for number in range(loop.kind.states)]
        own = [Constant(vector) if vector.any() else const(0.0) for vector in vectors.value[d]]
        for time in (dims.evaluate(loop.time(step, d, steps), {}) for step in range(steps)):
            inputs = [_part(_part(_part(gates, 0, time), 1, d), 1, gate) for gate in range(loop.kind.gates)]
            products = [_product(states[0], matrix) for matrix in matrices]
            if loop.resets_first:
                products[2] = _product(loop.reset(ON_TENSORS, d, inputs[1] + products[1], states[0]), matrices[2])
            states = loop.advance(ON_TENSORS, d, inputs, products, states, own)
            outputs[time] = states[loop.shown]
        directions.append([*(outputs[time] for time in range(steps)), *states])
    return list(map(stack, zip(*directions, strict=True)))
