"""Exporting the loop of a recurrent layer, with the product that feeds it, as RNN, GRU or LSTM."""

from typing import Any

import numpy as np

from baton.base import dims
from baton.compiler.passes.matching import operands
from baton.export.onnx.writer import Inexpressible, Writer, exports, integers
from baton.ir import Call, Constant, Expr, const
from baton.ops.binary import Add, Equal, Multiply
from baton.ops.convolution import BiasAdd
from baton.ops.matmul import BatchMatmul, Dense, Matmul
from baton.ops.recurrence import DEFAULT_ALPHAS, DEFAULT_BETAS, Recurrence
from baton.ops.shape import BroadcastTo, Reshape, reshape, transpose
from baton.ops.slicing import concatenate, crop

_NAMES = "Affine Elu HardSigmoid LeakyRelu Relu ScaledTanh Sigmoid Softplus Softsign Tanh ThresholdedRelu"
_SPELLING = {name.lower(): name for name in _NAMES.split()}


@exports(Recurrence)
def recurrence(writer: Writer, call: Call) -> str:
    loop, (gates, weights, initial, vectors, lengths) = call.attrs, call.args
    steps, batch, directions, count, hidden = gates.tensor_type.shape
    if loop.packed or loop.shown or not dims.is_fixed((directions, count, hidden)):
        raise Inexpressible("ONNX's recurrent layers have plain weights of a fixed size, and give the hidden state")
    units, dtype = count * hidden, call.tensor_type.dtype

    def zeros(*shape: dims.Size) -> Expr:
        return BroadcastTo(shape)(const(0, dtype))

    x, w, shift = _projection(gates)
    last = zeros(directions, hidden) if loop.cell == "lstm" else reshape(vectors, (directions, hidden))
    bias = [
        reshape(shift, (directions, units)) if shift else zeros(directions, units),
        zeros(directions, units - hidden),
    ]
    states = [reshape(crop(initial, 0, i, i + 1), (directions, batch, hidden)) for i in range(loop.kind.states)]
    is_whole = isinstance(lengths, Constant) and isinstance(steps, int) and (lengths.value == steps).all() and steps > 0
    has_peepholes = loop.cell == "lstm" and not (isinstance(vectors, Constant) and not vectors.value.any())
    outputs, *finals = writer.add_several(
        1 + len(states),
        loop.cell.upper(),
        x,
        reshape(w, (directions, units, x.tensor_type.shape[-1])),
        reshape(transpose(weights, (0, 1, 3, 2)), (directions, units, hidden)),
        concatenate([*bias, last], 1),
        "" if is_whole else writer.cast(lengths, "int32"),
        *states,
        *[reshape(vectors, (directions, 3 * hidden))] * has_peepholes,
        hidden_size=hidden,
        **_attributes(loop),
    )
    if not is_whole:  # Engines differ in the last state of an empty sequence.
        is_empty = Equal()(reshape(lengths, (batch, 1)), const(0, lengths.tensor_type.dtype))
        finals = [writer.add("Where", is_empty, *pair) for pair in zip(states, finals, strict=True)]
    return writer.add("Concat", outputs, *(writer.add("Unsqueeze", final, integers(0)) for final in finals), axis=0)


def _projection(gates: Expr) -> tuple[Expr, Expr, Expr | None]:
    """Data [steps, batch, features], a weight [gates' values, features] and a bias, of which `gates` is the result."""
    steps, batch, *rest = gates.tensor_type.shape
    shape = steps, batch, (width := dims.product(rest))
    match gates:
        case Call(Reshape(), [sums]) if sums.tensor_type.shape == shape:
            pairs = [sums.children] if _is_last_bias(sums) else operands(sums, Add)
            sums, shift = next(((a, b) for a, b in pairs if b.tensor_type.shape == (width,)), (sums, None))
            scaled = ((a, b) for a, b in operands(sums, Multiply) if b.tensor_type.shape == (steps, batch, 1))
            sums, row_scales = next(scaled, (sums, None))  # Of an int8 layer.
            match sums:
                case Call(BatchMatmul() | Matmul() | Dense() as product, [x, w]) if w.tensor_type.rank == 2:
                    is_plain = x.tensor_type.dtype == w.tensor_type.dtype == gates.tensor_type.dtype
                    if is_plain and x.tensor_type.shape[:-1] == (steps, batch) and not vars(product).get("transpose_a"):
                        rows = w if getattr(product, "transpose_b", True) else transpose(w, (1, 0))
                        return x * row_scales if row_scales else x, rows, shift
    places = np.arange(dims.evaluate(width, {}))  # Computed in some other way, they go through an identity matrix.
    return reshape(gates, shape), Equal()(const(places[:, None]), const(places)).astype(gates.tensor_type.dtype), None


def _is_last_bias(node: Expr) -> bool:
    return isinstance(node, Call) and isinstance(node.attrs, BiasAdd) and node.attrs.axis in (-1, 2)


def _attributes(loop: Recurrence) -> dict[str, Any]:
    functions = [each for direction in range(loop.directions) for each in loop.functions(direction)]
    given = {
        "direction": loop.direction,
        "activations": [_SPELLING[name] for name in loop.activations],
        "activation_alpha": [float(alpha) for name, alpha, _ in functions if name in DEFAULT_ALPHAS],
        "activation_beta": [float(beta) for name, _, beta in functions if name in DEFAULT_BETAS],
        "clip": float(loop.clip or 0),
        "linear_before_reset": int(loop.cell == "gru" and loop.linear_before_reset),
        "input_forget": int(loop.cell == "lstm" and loop.input_forget),
    }
    return {name: value for name, value in given.items() if value}
