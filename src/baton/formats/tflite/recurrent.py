"""Recurrent layers. Their state starts afresh with each run of the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from baton.errors import FormatError, UnsupportedError
from baton.formats.tflite import fractions
from baton.formats.tflite.control import repeat
from baton.formats.tflite.registry import Encoding, Node, Operand, converts
from baton.formats.tflite.scaling import TANH, real, rescaled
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
_RELU = 1
_GATE_DIGITS = 3  # Before the point, of the 15 bits in which a quantized gate is summed.


@dataclass(frozen=True)
class _Gate:
    weight: Operand
    recurrent: Operand
    bias: Operand
    peephole: Operand | None


@dataclass(frozen=True)
class _Lstm:
    node: Node
    gates: dict[int, _Gate]  # Without an input gate, what is not forgotten is not replaced.
    projection: Operand | None
    projection_bias: Operand | None
    hidden: Operand
    cell: Operand

    def constant(self, operand: Operand) -> Expr:
        self.node.value(operand, "weight")
        return self.node.folded(real(operand))


def _activation(node: Node) -> str:
    if (function := node.options["fused_activation_function"]) not in (_RELU, TANH):
        raise UnsupportedError(f"it has the activation function number {function}")
    return "tanh" if function == TANH else "relu"


def _time_first(node: Node, x: Expr) -> Expr:
    """Or back again."""
    return x if node.options["time_major"] else transpose(x, (1, 0, 2))


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(node: Node, x: Operand, weight: Operand, recurrent: Operand, bias: Operand, hidden: Operand) -> Expr:
    biases = concatenate([bias.plain, Zeros(bias.shape, "float32")()], 0)
    w, r, b, initial = map(ExpandDims(0), (real(weight), real(recurrent), biases, hidden.plain))
    layer = Recurrence("rnn", activations=(_activation(node),))
    return _time_first(node, Squeeze((1,))(recurrent_layer(layer, _time_first(node, x.plain), w, r, b, [initial])[0]))


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(node: Node, x: Operand, *rest: Operand | None) -> Expr:
    if any(rest[19:]):
        raise UnsupportedError("it has layer normalization")
    peepholes = rest[8], rest[9], None, rest[10]
    parts = enumerate(zip(rest[:4], rest[4:8], rest[11:15], peepholes, strict=True))
    gates = {number: _Gate(w, r, b, p) for number, (w, r, b, p) in parts if w and r and b}
    projection, projection_bias, hidden, cell = rest[15:19]
    if not hidden or not cell or not gates.keys() >= {_FORGET, _CELL, _OUTPUT}:
        raise FormatError("it lacks a weight, a bias or a state")
    layer, sequence = _Lstm(node, gates, projection, projection_bias, hidden, cell), _time_first(node, x.expr)
    if x.is_quantized:
        return _time_first(node, _stepped(layer, x.holding(sequence)))
    # A cell grows by less than 1 in a step, so a clip does nothing to a sequence that is no longer than it.
    is_unclipped = not 0 < node.options["cell_clip"] < sequence.tensor_type.concrete_shape[0]
    is_usual = len(gates) == 4 and not projection and not any(peepholes) and _activation(node) == "tanh"
    return _time_first(
        node, _fused(layer, sequence) if is_usual and is_unclipped else _stepped(layer, x.holding(sequence))
    )


def _fused(layer: _Lstm, x: Expr) -> Expr:
    gates = [layer.gates[number] for number in (_INPUT, _OUTPUT, _FORGET, _CELL)]
    biases = [gate.bias.plain for gate in gates] + [Zeros(gate.bias.shape, "float32")() for gate in gates]
    stacks = [real(gate.weight) for gate in gates], [real(gate.recurrent) for gate in gates], biases
    w, r, b = (layer.node.folded(ExpandDims(0)(concatenate(parts, 0))) for parts in stacks)
    return Squeeze((1,))(recurrent_layer(Recurrence("lstm"), x, w, r, b)[0])


def _stepped(layer: _Lstm, x: Operand) -> Expr:
    steps, batch, _ = x.shape
    shapes = (batch, layer.gates[_CELL].recurrent.shape[1]), (batch, layer.gates[_CELL].recurrent.shape[0])
    hidden, cell = (
        const(np.full(shape, s.zero), s.dtype) for shape, s in zip(shapes, (layer.hidden, layer.cell), strict=True)
    )

    def step(state: Sequence[Expr]) -> list[Expr]:
        time, sequence, outputs, hidden, cell = state
        row = x.holding(Take(0)(sequence, time))
        hidden, cell = (_integer_step if x.is_quantized else _float_step)(layer, row, hidden, cell)
        return [time + 1, sequence, ScatterND()(outputs, reshape(time, (1, 1)), ExpandDims(0)(hidden)), hidden, cell]

    initial = [const(0, "int32"), x.expr, Zeros((steps, *shapes[0]), layer.hidden.dtype)(), hidden, cell]
    return repeat(initial, lambda state: state[0] < steps, step)[2]


def _float_step(layer: _Lstm, x: Operand, hidden: Expr, cell: Expr) -> tuple[Expr, Expr]:
    options, activate = layer.node.options, Tanh() if _activation(layer.node) == "tanh" else Relu()

    def total(number: int) -> Expr:
        gate = layer.gates[number]
        value = Dense()(x.expr, layer.constant(gate.weight)) + Dense()(hidden, layer.constant(gate.recurrent))
        value += layer.constant(gate.bias)
        return value + cell * layer.constant(gate.peephole) if gate.peephole else value

    def clipped(value: Expr, bound: float) -> Expr:
        return Clip(-bound, bound)(value) if bound > 0 else value

    kept = Sigmoid()(total(_FORGET))
    admitted = Sigmoid()(total(_INPUT)) if _INPUT in layer.gates else 1 - kept
    cell = clipped(kept * cell + admitted * activate(total(_CELL)), options["cell_clip"])
    output = Sigmoid()(total(_OUTPUT)) * activate(cell)
    if not layer.projection:
        return output, cell
    output = Dense()(output, layer.constant(layer.projection))
    return clipped(
        output + layer.constant(layer.projection_bias) if layer.projection_bias else output, options["proj_clip"]
    ), cell


def _integer_step(layer: _Lstm, x: Operand, hidden: Expr, cell: Expr) -> tuple[Expr, Expr]:
    """Gates and the cell are words of 16 bits, and the cell's scale is a power of two."""
    if layer.projection or any(gate.peephole for gate in layer.gates.values()) or layer.cell.dtype != "int16":
        raise UnsupportedError("it is quantized, and has peepholes, a projection or a cell that is not int16")
    node, point = layer.node, -round(math.log2(layer.cell.scale))
    if not 9 <= point <= 15 or not (inner := node.operation.intermediates[4].quantization):
        raise FormatError("its cell's scale is not from 2**-15 to 2**-9, or its hidden state has none")

    def product(data: Operand, weight: Operand, bias: Expr) -> Expr:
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
