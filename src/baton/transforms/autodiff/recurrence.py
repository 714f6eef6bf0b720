"""The gradient of `baton.recurrence`: backpropagation through time, for any number of steps.

The forward pass gives every step's state, so all steps can be differentiated at once, as one large batch, if the
gradient of each step's new state is known. Only finding those takes a loop, which the compiler makes a native one.
"""

from collections.abc import Callable, Sequence

from baton import ir
from baton.base.dims import Size
from baton.ir import Call, Expr, Function, Type, Var, const
from baton.ops.base import Gradients, fields_of
from baton.ops.binary import Equal, Where, masked
from baton.ops.creation import Iota, Zeros, size_value
from baton.ops.indexing import Take
from baton.ops.matmul import matmul
from baton.ops.recurrence import ON_TENSORS, Recurrence
from baton.ops.scatter import ScatterND
from baton.ops.shape import reshape, swap_last_axes, transpose
from baton.ops.slicing import concatenate, crop, stack

Adjoint = Callable[[Callable[..., Expr], Sequence[Type]], Function]


def through_time(call: Call, grad: Expr, adjoint: Adjoint) -> Gradients:
    parts = [_Direction(call, number, adjoint).gradients(grad) for number in range(call.attrs.directions)]
    return [*map(stack, zip(*parts, strict=True), (2, 0, 1, 0)), None]


def _picked(x: Expr, axis: int, index: Size) -> Expr:
    shape = x.tensor_type.shape
    return reshape(crop(x, axis, index, index + 1), shape[:axis] + shape[axis:][1:])


class _Direction:
    def __init__(self, call: Call, number: int, adjoint: Adjoint) -> None:
        self._call, self._number, self._adjoint = call, number, adjoint
        self._layer: Recurrence = call.attrs
        self._is_reversed = number == 1 or self._layer.direction == "reverse"
        self._steps, self._batch, _, _, self._hidden = call.args[0].tensor_type.shape
        self._direct = self._layer.kind.gates - self._layer.resets_first  # The gates that multiply the state itself.

    def gradients(self, grad: Expr) -> list[Expr]:
        layer, steps, batch, hidden = self._layer, self._steps, self._batch, self._hidden
        gates, weights, initial, vectors = map(_picked, self._call.args, (2, 0, 1, 0), [self._number] * 4)
        times, lengths = reshape(Iota(steps)(), (steps, 1, 1)), reshape(self._call.args[4].astype("int64"), (batch, 1))
        is_first = Equal()(times, lengths - 1 if self._is_reversed else const(0, "int64"))
        states = [self._before(state, is_first, _picked(initial, 0, state)) for state in range(layer.kind.states)]

        matrix = reshape(transpose(crop(weights, 0, 0, self._direct), (1, 0, 2)), (hidden, self._direct * hidden))
        shared = [vectors, _picked(weights, 0, layer.kind.gates - 1)]
        by_step = [
            reshape(gates, (steps, batch, layer.kind.gates * hidden)),
            matmul(states[0], matrix),
            times < lengths,
            *states,
        ]
        grad = reshape(_picked(grad, 1, self._number), (steps + len(states), batch, hidden))
        last = [_picked(grad, 0, steps + state) for state in range(len(states))]
        first, seeds = self._unwound(shared, by_step, swap_last_axes(matrix), crop(grad, 0, 0, steps), last)

        for_vectors, for_reset, for_gates, for_products, *_ = self._pulled([*shared, *by_step], seeds)
        rows = (
            reshape(states[0], (steps * batch, hidden)),
            reshape(for_products, (steps * batch, self._direct * hidden)),
        )
        for_weights = transpose(
            reshape(matmul(swap_last_axes(rows[0]), rows[1]), (hidden, self._direct, hidden)), (1, 0, 2)
        )
        if layer.resets_first:
            for_weights = concatenate([for_weights, stack([for_reset])], 0)
        return [reshape(for_gates, gates.tensor_type.shape), for_weights, stack(first), for_vectors]

    def _before(self, state: int, is_first: Expr, initial: Expr) -> Expr:
        """What one of the states is as each step starts."""
        layer, call = self._layer, self._call
        after = _picked(call if layer.shown == state else layer.replace(shown=state)(*call.args), 1, self._number)
        shifted = Take(0)(after, Iota(self._steps)() + (1 if self._is_reversed else -1))
        return Where()(is_first, reshape(initial, (self._batch, self._hidden)), shifted)

    def _step(self, vectors: Expr, reset: Expr, gates: Expr, products: Expr, running: Expr, *states: Expr) -> Expr:
        """The new states, of one step or of all at once."""
        layer, hidden = self._layer, self._hidden

        def by_gate(x: Expr, count: int) -> list[Expr]:
            return [crop(x, -1, gate * hidden, (gate + 1) * hidden) for gate in range(count)]

        inputs, added = by_gate(gates, layer.kind.gates), by_gate(products, self._direct)
        if layer.resets_first:
            added.append(matmul(layer.reset(ON_TENSORS, self._number, inputs[1] + added[1], states[0]), reset))
        own = [reshape(_picked(vectors, 0, row), (hidden,)) for row in range(layer.kind.vectors)]
        new = layer.advance(ON_TENSORS, self._number, inputs, added, states, own)
        return ir.Tuple(Where()(running, *pair) for pair in zip(new, states, strict=True))

    def _pulled(self, args: Sequence[Expr], seeds: Sequence[Expr]) -> list[Expr]:
        """The gradients of the arguments of `_step`, given those of its results."""
        backward = self._adjoint(self._step, [arg.checked_type for arg in args])
        return fields_of(
            ir.substitute(backward.body, dict(zip(backward.params, [*args, ir.Tuple(seeds)], strict=True)))
        )

    def _unwound(
        self, shared: list[Expr], by_step: list[Expr], matrix: Expr, outputs: Expr, last: list[Expr]
    ) -> tuple[list[Expr], list[Expr]]:
        """From the gradients of the outputs and the last states, those of the first states and of each step's new."""
        blank = [Zeros(outputs.tensor_type.shape, outputs.tensor_type.dtype)() for _ in last]
        groups = [Zeros((), "int64")()], [matrix, outputs], shared, by_step, last, blank
        params = [[Var("value", arg.checked_type) for arg in group] for group in groups]
        [iteration], (matrix, outputs), fixed, sequences, carried, noted = params
        results = ir.Tuple([*carried, *noted])
        flat = [param for group in params for param in group]
        loop = Var("unwind", ir.FuncType((param.checked_type for param in flat), results.checked_type))

        time = iteration if self._is_reversed else size_value(self._steps - 1) - iteration
        gates, products, running, *states = (Take(0)(sequence, time) for sequence in sequences)
        seeds: list[Expr] = list(carried)
        seeds[self._layer.shown] += masked(running, Take(0)(outputs, time))
        _, _, _, for_products, _, *earlier = self._pulled([*fixed, gates, products, running, *states], seeds)
        earlier[0] += matmul(for_products, matrix)
        written = [ScatterND()(table, reshape(time, (1,)), seed) for table, seed in zip(noted, seeds, strict=True)]
        again = loop(iteration + 1, matrix, outputs, *fixed, *sequences, *earlier, *written)
        body = ir.If(iteration < size_value(self._steps), again, results)
        found = fields_of(ir.Let(loop, Function(flat, body), loop(*(arg for group in groups for arg in group))))
        return found[: len(last)], found[len(last) :]
