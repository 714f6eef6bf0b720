"""Recurrent layers. Their state is in variable tensors, which last from one run to the next."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.tflite import fractions
from baton.frontends.tflite.control import repeat
from baton.frontends.tflite.hybrid import coarsened, real_weight
from baton.frontends.tflite.registry import EncodedTensor, Encoding, Node, converts
from baton.frontends.tflite.scaling import TANH, rescaled
from baton.ir import Expr, const
from baton.ops.activation import Clip, Relu
from baton.ops.creation import Zeros
from baton.ops.indexing import Take
from baton.ops.matmul import Dense
from baton.ops.recurrence import Recurrence, recurrent_layer
from baton.ops.scatter import ScatterND
from baton.ops.shape import ExpandDims, Squeeze, reshape, transpose
from baton.ops.slicing import concatenate
from baton.ops.unary import Sigmoid, Tanh

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_RNN_STATE, _HIDDEN_STATE, _CELL_STATE = 4, 18, 19  # Their places among the inputs.
_RELU = 1
_ACTIVATIONS = {"tanh": Tanh(), "relu": Relu()}
_GATE_DIGITS = 3  # Before the point, of the 15 bits in which a quantized gate is summed.


@dataclass(frozen=True)
class _Gate:
    weight: EncodedTensor
    recurrent: EncodedTensor
    bias: EncodedTensor
    peephole: EncodedTensor | None


@dataclass(frozen=True)
class _Lstm:
    node: Node
    gates: dict[int, _Gate]  # Without an input gate, what is not forgotten is not replaced.
    projection: EncodedTensor | None
    projection_bias: EncodedTensor | None
    hidden: EncodedTensor
    cell: EncodedTensor


def _activation(node: Node) -> str:
    if (function := node.options["fused_activation_function"]) not in (_RELU, TANH):
        raise UnsupportedError(f"it has the activation function number {function}")
    return "tanh" if function == TANH else "relu"


def _time_first(node: Node, x: Expr) -> Expr:
    """Or back again."""
    return x if node.options["time_major"] else transpose(x, (1, 0, 2))


def _constant(node: Node, operand: EncodedTensor) -> Expr:
    node.value(operand, "weight")
    return node.folded(real_weight(operand))


def _weighted(node: Node, x: Expr, weight: EncodedTensor) -> Expr:
    """A weight that is a vector is the diagonal of a matrix."""
    if len(weight.shape) == 1:
        return x * _constant(node, weight)
    return Dense()(coarsened(node, x, weight), _constant(node, weight))


def _initial(node: Node, state: EncodedTensor, *shape: int) -> Expr:
    return reshape(node.variables.resized(state.expr, shape), shape)


def _scanned(x: Expr, initial: Sequence[Expr], step: Callable[..., Sequence[Expr]]) -> tuple[Expr, list[Expr]]:
    """The first state after each step, and then the last states. `step` takes a row of `x` and the states."""
    steps, first = x.tensor_type.concrete_shape[0], initial[0].tensor_type

    def iteration(carried: Sequence[Expr]) -> list[Expr]:
        time, sequence, outputs, *states = carried
        after = step(Take(0)(sequence, time), *states)
        return [time + 1, sequence, ScatterND()(outputs, reshape(time, (1, 1)), ExpandDims(0)(after[0])), *after]

    start = [const(0, "int32"), x, Zeros((steps, *first.shape), first.dtype)(), *initial]
    _, _, outputs, *last = repeat(start, lambda carried: carried[0] < steps, iteration)
    return outputs, last


def _fused(layer: Recurrence, x: Expr, weights: Sequence[Expr], initial: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """As `_scanned`, in one kernel. `weights` are those of the input, those of the state, and the bias."""
    w, r, bias = map(ExpandDims(0), weights)
    biases = concatenate([bias, Zeros(bias.tensor_type.shape, "float32")()], 1)
    outputs, *last = recurrent_layer(layer, x, w, r, biases, list(map(ExpandDims(0), initial)))
    return Squeeze((1,))(outputs), list(map(Squeeze((0,)), last))


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    node: Node,
    x: EncodedTensor,
    weight: EncodedTensor,
    recurrent: EncodedTensor,
    bias: EncodedTensor,
    hidden: EncodedTensor,
) -> Expr:
    def step(row: Expr, state: Expr) -> list[Expr]:
        total = _constant(node, bias) + _weighted(node, row, weight) + _weighted(node, state, recurrent)
        return [_ACTIVATIONS[_activation(node)](total)]

    sequence = _time_first(node, x.plain)
    initial = [_initial(node, hidden, sequence.tensor_type.concrete_shape[1], weight.shape[0])]
    if weight.is_quantized:
        outputs, last = _scanned(sequence, initial, step)
    else:
        layer = Recurrence("rnn", activations=(_activation(node),))
        outputs, last = _fused(layer, sequence, [weight.expr, recurrent.plain, bias.plain], initial)
    node.assign(_RNN_STATE, last[0])
    return _time_first(node, outputs)


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(node: Node, x: EncodedTensor, *rest: EncodedTensor | None) -> Expr:
    if any(rest[19:]):
        raise UnsupportedError("it has layer normalization")
    peepholes = rest[8], rest[9], None, rest[10]
    parts = enumerate(zip(rest[:4], rest[4:8], rest[11:15], peepholes, strict=True))
    gates = {number: _Gate(w, r, b, p) for number, (w, r, b, p) in parts if w and r and b}
    projection, projection_bias, hidden, cell = rest[15:19]
    if not hidden or not cell or not gates.keys() >= {_FORGET, _CELL, _OUTPUT}:
        raise FormatError("it lacks a weight, a bias or a state")
    layer, sequence = _Lstm(node, gates, projection, projection_bias, hidden, cell), _time_first(node, x.expr)
    batch = sequence.tensor_type.concrete_shape[1]
    sizes = gates[_CELL].recurrent.shape[-1], gates[_CELL].weight.shape[0]
    initial = [_initial(node, state, batch, size) for state, size in zip((hidden, cell), sizes, strict=True)]
    if _is_usual(layer):
        order = [gates[number] for number in (_INPUT, _OUTPUT, _FORGET, _CELL)]
        stacks = zip(*((gate.weight.plain, gate.recurrent.plain, gate.bias.plain) for gate in order), strict=True)
        weights = [node.folded(concatenate(parts, 0)) for parts in stacks]
        bound = node.options["cell_clip"]
        outputs, last = _fused(Recurrence("lstm", cell_clip=bound if bound > 0 else None), sequence, weights, initial)
    else:
        step = _integer_step if x.is_quantized else _float_step
        outputs, last = _scanned(sequence, initial, lambda row, *states: step(layer, x.holding(row), *states))
    node.assign(_HIDDEN_STATE, last[0])
    node.assign(_CELL_STATE, last[1])
    return _time_first(node, outputs)


def _is_usual(layer: _Lstm) -> bool:
    """Whether the fused kernel can run it."""
    node, gates = layer.node, layer.gates.values()
    if any(gate.weight.is_quantized or gate.peephole or len(gate.recurrent.shape) == 1 for gate in gates):
        return False
    return len(gates) == 4 and not layer.projection and _activation(node) == "tanh"


def _float_step(layer: _Lstm, x: EncodedTensor, hidden: Expr, cell: Expr) -> tuple[Expr, Expr]:
    node, options, activate = layer.node, layer.node.options, _ACTIVATIONS[_activation(layer.node)]

    def total(number: int) -> Expr:
        gate = layer.gates[number]
        value = _weighted(node, x.expr, gate.weight) + _weighted(node, hidden, gate.recurrent)
        value += _constant(node, gate.bias)
        return value + cell * _constant(node, gate.peephole) if gate.peephole else value

    def clipped(value: Expr, bound: float) -> Expr:
        return Clip(-bound, bound)(value) if bound > 0 else value

    kept = Sigmoid()(total(_FORGET))
    admitted = Sigmoid()(total(_INPUT)) if _INPUT in layer.gates else 1 - kept
    cell = clipped(kept * cell + admitted * activate(total(_CELL)), options["cell_clip"])
    output = Sigmoid()(total(_OUTPUT)) * activate(cell)
    if not layer.projection:
        return output, cell
    output = _weighted(node, output, layer.projection)
    return clipped(
        output + _constant(node, layer.projection_bias) if layer.projection_bias else output, options["proj_clip"]
    ), cell


def _integer_step(layer: _Lstm, x: EncodedTensor, hidden: Expr, cell: Expr) -> tuple[Expr, Expr]:
    """Gates and the cell are words of 16 bits, and the cell's scale is a power of two."""
    x.require_bytes()
    if layer.projection or any(gate.peephole for gate in layer.gates.values()) or layer.cell.dtype != "int16":
        raise UnsupportedError("it is quantized, and has peepholes, a projection or a cell that is not int16")
    node, point = layer.node, -round(math.log2(layer.cell.scale))
    if not 9 <= point <= 15 or not (inner := node.operation.intermediates[4].quantization):
        raise FormatError("its cell's scale is not from 2**-15 to 2**-9, or its hidden state has none")

    def product(data: EncodedTensor, weight: EncodedTensor, bias: Expr) -> Expr:
        total = Dense(out_dtype="int32")(data.centered, const(node.value(weight, "weight"))) + bias
        return fractions.wide(rescaled(total, weight.scale * data.scale * 2 ** (15 - _GATE_DIGITS)))

    def gate(number: int) -> Expr:
        weights = layer.gates[number]
        total = fractions.saturated(product(x, weights.weight, const(node.value(weights.bias, "bias"))), 15)
        total = fractions.saturated(
            total + product(layer.hidden.holding(hidden), weights.recurrent, const(0, "int32")), 15
        )
        return (fractions.hyperbolic_tangent if number == _CELL else fractions.logistic)(total, _GATE_DIGITS, 15)

    kept = gate(_FORGET)
    admitted = gate(_INPUT) if _INPUT in layer.gates else (1 << 15) - 1 - kept
    cell = fractions.halved(kept * fractions.wide(cell), 15) + fractions.halved(admitted * gate(_CELL), 30 - point)
    bound = int(min(node.options["cell_clip"] * 2**point, (1 << 15) - 1))
    cell = fractions.within(cell, -bound, bound) if bound > 0 else fractions.saturated(cell, 15)
    output = gate(_OUTPUT) * fractions.hyperbolic_tangent(cell, 15 - point, 15)
    ratio = np.float32(2**-30 / float(inner.scales[0]))
    return rescaled(output.astype("int32"), ratio, Encoding(layer.hidden.dtype, inner)), cell.astype("int16")
