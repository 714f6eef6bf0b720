"""Recurrent layers. Gates are in ONNX's order: input, output, forget, cell in an LSTM; update, reset, new in a GRU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import InputError, OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator
from baton.ops.base import Operator, as_type, build, common_dtype, require_choice, require_rank, require_shape
from baton.ops.creation import size_value
from baton.ops.matmul import matmul
from baton.ops.packed import unpack
from baton.ops.shape import BroadcastTo, reshape, transpose
from baton.ops.slicing import concatenate, crop, stack

Value = Any  # An array, one element in a kernel, or a tensor of a graph.
BAD_LENGTH = "a sequence has the length {}, which is negative or more than the number of steps"


@dataclass(frozen=True)
class Arithmetic:
    """What a cell needs besides operators, so that it is written once for arrays, for kernels and for graphs."""

    apply: Callable[[str, Value], Value]
    select: Callable[[Value, Value, Value], Value]

    def clip(self, x: Value, low: float, high: float) -> Value:
        return self.select(x < low, low, self.select(x > high, high, x))


def _apply_operator(name: str, x: Expr) -> Expr:
    return build(f"baton.{name}" if name in ("expm1", "softplus") else name, x)


def _where(condition: Expr, *sides: Expr | float) -> Expr:
    dtype = next(side.tensor_type.dtype for side in sides if isinstance(side, Expr))
    return build("where", condition, *(side if isinstance(side, Expr) else const(side, dtype) for side in sides))


_BEYOND_NUMPY = {"sigmoid": lambda x: np.exp(-np.logaddexp(-x, 0)), "softplus": lambda x: np.logaddexp(x, 0)}
ON_ARRAYS = Arithmetic(lambda name, x: (_BEYOND_NUMPY.get(name) or getattr(np, name))(x), np.where)
IN_KERNELS = Arithmetic(loops.apply, loops.select)
ON_TENSORS = Arithmetic(_apply_operator, _where)

# Each takes the arithmetic, x, alpha and beta.
ACTIVATIONS: dict[str, Callable[[Arithmetic, Value, float, float], Value]] = {
    "affine": lambda m, x, a, b: a * x + b,
    "elu": lambda m, x, a, b: m.select(x < 0, a * m.apply("expm1", x), x),
    "hardsigmoid": lambda m, x, a, b: m.clip(a * x + b, 0, 1),
    "leakyrelu": lambda m, x, a, b: m.select(x < 0, a * x, x),
    "relu": lambda m, x, a, b: m.select(x < 0, 0, x),
    "scaledtanh": lambda m, x, a, b: a * m.apply("tanh", b * x),
    "sigmoid": lambda m, x, a, b: m.apply("sigmoid", x),
    "softplus": lambda m, x, a, b: m.apply("softplus", x),
    "softsign": lambda m, x, a, b: x / (1 + m.apply("abs", x)),
    "tanh": lambda m, x, a, b: m.apply("tanh", x),
    "thresholdedrelu": lambda m, x, a, b: m.select(x > a, x, 0),
}
# The activations that take an alpha or a beta, and the default of ONNX's operator of that name.
DEFAULT_ALPHAS = {
    "hardsigmoid": 0.2,
    "leakyrelu": 0.01,
    "affine": 1.0,
    "elu": 1.0,
    "scaledtanh": 1.0,
    "thresholdedrelu": 1.0,
}
DEFAULT_BETAS = {"affine": 0.0, "hardsigmoid": 0.5, "scaledtanh": 1.0}


@dataclass(frozen=True)
class _Kind:
    gates: int
    states: int
    vectors: int
    activations: tuple[str, ...]


_KINDS = {
    "rnn": _Kind(1, 1, 1, ("tanh",)),
    "gru": _Kind(3, 1, 1, ("sigmoid", "tanh")),
    "lstm": _Kind(4, 2, 3, ("sigmoid", "tanh", "tanh")),
}


@operator("baton.recurrence", Fusion.OUT_ELEMWISE_FUSABLE)
class Recurrence(Operator):
    """The loop of an RNN, a GRU or an LSTM. `recurrent_layer` builds the whole layer around it.

    `gates`, [steps, batch, directions, gates, hidden], is what the input adds to each gate, and `weights`,
    [directions, gates, hidden in, hidden out], what the hidden state is multiplied by; if `packed`, in panels.
    `initial` is [states, directions, batch, hidden]. `vectors`, [directions, count, hidden], holds an LSTM's three
    peepholes, or else the bias of the last gate's product. A sequence's state stands still beyond its length.

    The result is [steps + states, directions, batch, hidden]: the output of each step, and then the last states.
    """

    cell: str
    direction: str = "forward"
    activations: tuple[str, ...] = ()  # For one direction after the other. By default, the usual ones.
    alphas: tuple[float, ...] = ()  # One for each activation, or none.
    betas: tuple[float, ...] = ()
    clip: float | None = None
    linear_before_reset: bool = False
    input_forget: bool = False
    packed: bool = False
    shown: int = 0  # Which state is a step's output. A gradient needs an LSTM's cell too.
    cell_clip: float | None = None  # The bound of an LSTM's cell, where `clip` is that of its gates.

    @property
    def kind(self) -> _Kind:
        require_choice("cell", self.cell, _KINDS)
        return _KINDS[self.cell]

    @property
    def directions(self) -> int:
        require_choice("direction", self.direction, ("forward", "reverse", "bidirectional"))
        return 2 if self.direction == "bidirectional" else 1

    @property
    def resets_first(self) -> bool:
        """Whether the last gate's weights multiply `reset(...)`, which takes a product of its own first."""
        return self.cell == "gru" and not self.linear_before_reset

    def functions(self, direction: int) -> list[tuple[str, float, float]]:
        """The name, alpha and beta of each activation."""
        names, count = self.activations or self.kind.activations * self.directions, len(self.kind.activations)
        zeros = (0.0,) * len(names)
        return list(zip(names, self.alphas or zeros, self.betas or zeros, strict=True))[direction * count :][:count]

    def time(self, step: Size, direction: Size, steps: Size) -> Size:
        backwards = 1 if self.direction == "reverse" else direction
        return step + backwards * (steps - 1 - 2 * step)

    def infer(
        self, gates: TensorType, weights: TensorType, initial: TensorType, vectors: TensorType, lengths: TensorType
    ) -> TensorType:
        kind, directions = self.kind, self.directions
        wanted = directions * len(kind.activations)
        if any(len(values) not in (0, wanted) for values in (self.activations, self.alphas, self.betas)):
            raise OpError(f"it needs {wanted} activations, and an alpha and a beta for each or for none")
        for name in self.activations:
            require_choice("activation", name, ACTIVATIONS)
        if not 0 <= self.shown < kind.states:
            raise OpError(f"shown is {self.shown}, and there are {kind.states} states")
        for name, bound in (("clip", self.clip), ("cell_clip", self.cell_clip)):
            if bound is not None and not bound > 0:
                raise OpError(f"{name} is {bound}, and must be positive")
        require_rank("gates", gates, 5, exactly=True)
        require_rank("weights", weights, 4)
        steps, batch, _, _, hidden = gates.shape
        width = weights.shape[-1]
        matrix = (dims.ceildiv(hidden, width), hidden, width) if self.packed else (hidden, hidden)
        require_shape("gates", gates, (steps, batch, directions, kind.gates, hidden))
        require_shape("weights", weights, (directions, kind.gates, *matrix))
        require_shape("initial", initial, (kind.states, directions, batch, hidden))
        require_shape("vectors", vectors, (directions, kind.vectors, hidden))
        require_shape("lengths", lengths, (batch,))
        common_dtype(lengths, accepted=dtypes.INTEGERS)
        is_halved = self.packed and weights.dtype == "float16"
        dtype = common_dtype(gates, gates if is_halved else weights, initial, vectors, accepted=("float32", "float64"))
        return TensorType((steps + kind.states, directions, batch, hidden), dtype)

    def _activate(self, m: Arithmetic, direction: int, number: int, x: Value) -> Value:
        name, alpha, beta = self.functions(direction)[number]
        of_gate = number < 2  # The third is of an LSTM's cell, which onnxruntime does not clip.
        return ACTIVATIONS[name](m, m.clip(x, -self.clip, self.clip) if self.clip and of_gate else x, alpha, beta)

    def reset(self, m: Arithmetic, direction: int, gate: Value, hidden: Value) -> Value:
        return self._activate(m, direction, 0, gate) * hidden

    def advance(
        self,
        m: Arithmetic,
        direction: int,
        inputs: Sequence[Value],
        products: Sequence[Value],
        states: Sequence[Value],
        vectors: Sequence[Value],
    ) -> list[Value]:
        """The next states, given what the input and the hidden state add to each gate."""

        def gate(number: int, rest: Value, activation: int = 0) -> Value:
            return self._activate(m, direction, activation, inputs[number] + rest)

        if self.cell == "rnn":
            return [gate(0, products[0] + vectors[0])]
        if self.cell == "gru":
            update, carried = gate(0, products[0]), products[2] + vectors[0]
            new = gate(2, carried if self.resets_first else carried * gate(1, products[1]), 1)
            return [(1 - update) * new + update * states[0]]
        admit = gate(0, products[0] + vectors[0] * states[1])
        keep = 1 - admit if self.input_forget else gate(2, products[2] + vectors[2] * states[1])
        cell = keep * states[1] + admit * gate(3, products[3], 1)
        cell = m.clip(cell, -self.cell_clip, self.cell_clip) if self.cell_clip else cell
        return [gate(1, products[1] + vectors[1] * cell) * self._activate(m, direction, 2, cell), cell]

    def reference(self, gates: Array, weights: Array, initial: Array, vectors: Array, lengths: Array) -> Array:
        steps, batch, directions, _, hidden = gates.shape
        if (bad := lengths[(lengths < 0) | (lengths > steps)]).size:
            raise InputError(BAD_LENGTH.format(bad[0]))
        weights = unpack(weights, hidden) if self.packed else weights
        result = np.zeros((steps + len(initial), directions, batch, hidden))
        for d in range(directions):
            states, matrices = initial[:, d].astype(np.float64), weights[d].astype(np.float64)
            for step in range(steps):
                time = dims.evaluate(self.time(step, d, steps), {})
                inputs, products = list(gates[time, :, d].swapaxes(0, 1)), list(states[0] @ matrices)
                if self.resets_first:
                    products[2] = self.reset(ON_ARRAYS, d, inputs[1] + products[1], states[0]) @ matrices[2]
                new = self.advance(ON_ARRAYS, d, inputs, products, list(states), list(vectors[d]))
                running = (time < lengths)[:, None]
                states, result[time, d] = np.where(running, new, states), np.where(running, new[self.shown], 0)
            result[steps:, d] = states
        return result

    def flops(self, result: TensorType, gates: TensorType, *rest: TensorType) -> Size:
        return gates.size * (2 * gates.shape[-1] + 5)


def recurrent_layer(
    loop: Recurrence,
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    initial: Sequence[Expr | None] = (),
    lengths: Expr | None = None,
    peepholes: Expr | None = None,
) -> list[Expr]:
    """One layer, laid out as in ONNX: its outputs [steps, directions, batch, hidden], and then each last state.

    `x` is [steps, batch, features], `w` [directions, gates * hidden, features] and `r` [directions, gates * hidden,
    hidden]. `bias` is [directions, 2 * gates * hidden], that of `w` first. A state is [directions, batch, hidden].
    """
    given = [value for value in (x, w, r, bias, *initial, peepholes) if value is not None]
    dtype = common_dtype(*(value.tensor_type for value in given), accepted=dtypes.FLOATS)
    wide, kind, directions = dtypes.accumulator(dtype), loop.kind, loop.directions
    require_rank("X", x.tensor_type, 3, exactly=True)
    require_rank("R", r.tensor_type, 3, exactly=True)
    (steps, batch, features), hidden = x.tensor_type.shape, r.tensor_type.shape[-1]
    units = kind.gates * hidden

    def operand(name: str, value: Expr | None, *shape: Size) -> Expr:
        if value is None:
            return BroadcastTo(shape)(const(0, wide))
        require_shape(name, value.tensor_type, shape)
        return reshape(value if wide == dtype else value.astype(wide), shape)

    biases = operand("B", bias, directions, 2 * units)
    shift, own = crop(biases, 1, 0, units), crop(biases, 1, units, 2 * units)
    if loop.cell == "lstm":
        vectors = operand("P", peepholes, directions, 3 * hidden)
    else:  # A GRU may reset the last gate's bias along with its product, so that one stays in the loop.
        vectors = crop(own, 1, units - hidden, units)
        own = concatenate([crop(own, 1, 0, units - hidden), operand("B", None, directions, hidden)], 1)
    matrix = transpose(reshape(operand("W", w, directions, units, features), (directions * units, features)), (1, 0))
    gates = matmul(operand("X", x, steps, batch, features), matrix) + reshape(shift + own, (directions * units,))
    by_gate = reshape(operand("R", r, directions, units, hidden), (directions, kind.gates, hidden, hidden))
    states = [*initial, *[None] * kind.states][: kind.states]
    result = loop(
        reshape(gates, (steps, batch, directions, kind.gates, hidden)),
        transpose(by_gate, (0, 1, 3, 2)),
        stack([operand("the initial state", state, directions, batch, hidden) for state in states]),
        reshape(vectors, (directions, kind.vectors, hidden)),
        BroadcastTo((batch,))(size_value(steps)) if lengths is None else lengths,
    )
    last = [reshape(crop(result, 0, steps + i, steps + i + 1), (directions, batch, hidden)) for i in range(kind.states)]
    return [as_type(value, dtype) for value in (crop(result, 0, 0, steps), *last)]
