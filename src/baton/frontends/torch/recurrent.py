"""Converters for ATen's recurrent layers. Each layer is one loop, whatever the number of steps."""

from collections.abc import Sequence
from typing import NamedTuple

from baton.base.errors import UnsupportedError
from baton.frontends.torch.registry import Node, converts, like, tensor
from baton.frontends.torch.tensors import narrow, spread
from baton.frontends.torch.unrolling import LAYERS
from baton.ir import Expr, const
from baton.ops.binary import Equal, Where
from baton.ops.indexing import Take
from baton.ops.matmul import Dense, Matmul
from baton.ops.recurrence import Recurrence, recurrent_layer
from baton.ops.resampling import ramp
from baton.ops.shape import reshape, transpose
from baton.ops.slicing import concatenate, stack

# For each of the loop's gates, its place among PyTorch's.
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn": (0,)}


class _Direction(NamedTuple):
    """The parameters of one direction of one layer, with the gates in the loop's order."""

    input: Expr
    hidden: Expr
    biases: Expr | None
    projection: Expr | None


def _direction(cell: str, given: Sequence[Expr], has_biases: bool) -> _Direction:
    def reordered(x: Expr) -> Expr:
        (units, *rest), order = x.tensor_type.shape, _GATES[cell]
        by_gate = reshape(x, (len(order), units // len(order), *rest))
        return reshape(Take(0)(by_gate, const(order, "int64")), (units, *rest))

    biases = concatenate([reordered(bias) for bias in given[2:4]], 0) if has_biases else None
    return _Direction(reordered(given[0]), reordered(given[1]), biases, given[-1] if len(given) % 2 else None)


def _layer(loop: Recurrence, x: Expr, directions: Sequence[_Direction], states: Sequence[Expr]) -> list[Expr]:
    biases = [direction.biases for direction in directions if direction.biases is not None]
    weights = stack([d.input for d in directions]), stack([d.hidden for d in directions])
    return recurrent_layer(loop, x, *weights, stack(biases) if biases else None, states)


def _projected(x: Expr, direction: _Direction, backwards: bool, hidden: Expr, cell: Expr) -> list[Expr]:
    """The projection folds into the recurrent weights. The first state is projected already, and enters as an input."""
    projection, steps = direction.projection, x.tensor_type.shape[0]
    assert projection is not None
    is_first = Equal()(ramp(steps, 0, 3, "int64"), tensor(steps - 1 if backwards else 0, "int64"))
    widened = concatenate([x, Where()(is_first, hidden, like(0, x))], 2)
    plain = direction._replace(
        input=concatenate([direction.input, direction.hidden], 1), hidden=Matmul()(direction.hidden, projection)
    )
    loop = Recurrence("lstm", "reverse" if backwards else "forward")
    outputs, hidden, cell = _layer(loop, widened, [plain], [spread(like(0, x), cell.tensor_type.shape), cell])
    return [Dense()(outputs, projection), Dense()(hidden, projection), cell]


@converts(*LAYERS, *(f"baton::{name}" for name in LAYERS))
def recurrent(
    node: Node,
    x: Expr,
    hx: Expr | Sequence[Expr],
    params: Sequence[Expr],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Expr]:
    if train and dropout:
        raise UnsupportedError("it is in training mode")
    (cell, _, activation), count = node.name.partition("_"), 1 + bidirectional
    activations = (activation,) * count if activation else ()
    loop = Recurrence(cell, "bidirectional" if bidirectional else "forward", activations, linear_before_reset=True)
    each = len(params) // (num_layers * count)
    parts = [_direction(cell, params[first : first + each], has_biases) for first in range(0, len(params), each)]
    x, last = transpose(x, (1, 0, 2)) if batch_first else x, []
    for first in range(0, len(parts), count):
        states = [narrow(state, 0, first, count) for state in ([hx] if isinstance(hx, Expr) else hx)]
        if parts[first].projection is None:
            outputs, *final = _layer(loop, x, parts[first : first + count], states)
        else:
            apart = [
                _projected(x, parts[first + i], i == 1, *(narrow(state, 0, i, 1) for state in states))
                for i in range(count)
            ]
            outputs, *final = map(concatenate, zip(*apart, strict=True), (1, 0, 0))
        steps, _, batch, width = outputs.tensor_type.shape
        x = reshape(transpose(outputs, (0, 2, 1, 3)), (steps, batch, count * width))
        last.append(final)
    return [transpose(x, (1, 0, 2)) if batch_first else x, *(concatenate(s, 0) for s in zip(*last, strict=True))]
