"""Converters for ONNX's RNN, GRU and LSTM."""

from collections.abc import Sequence

from baton.base import dims
from baton.base.errors import OpError
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr
from baton.ops.base import require_rank
from baton.ops.binary import Where
from baton.ops.recurrence import DEFAULT_ALPHAS, DEFAULT_BETAS, Recurrence, recurrent_layer
from baton.ops.shape import ExpandDims, transpose


def _dealt(values: Sequence[float], names: Sequence[str], defaults: dict[str, float]) -> tuple[float, ...]:
    """The values go, in order, to the activations that take one."""
    left = iter(values)
    return tuple(next(left, defaults[name]) if name in defaults else 0.0 for name in names)


@converts("RNN", "GRU", "LSTM")
def recurrent(
    node: Node,
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    initial_h: Expr | None = None,
    initial_c: Expr | None = None,
    peepholes: Expr | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[bytes] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Expr]:
    require_rank("R", r.tensor_type, 3, exactly=True)
    if hidden_size is not None and not dims.same(hidden_size, r.tensor_type.shape[-1]):
        raise OpError(f"hidden_size is {hidden_size}, and R's shape gives {r.tensor_type.shape[-1]}")
    if layout not in (0, 1):
        raise OpError(f"layout is {layout}, and must be 0 or 1")
    names = tuple(str(name, errors="replace").lower() for name in activations)
    if node.op_type == "RNN" and len(names) == 2 and direction != "bidirectional":  # The schema's default names two.
        names = names[:1]
    alphas, betas = _dealt(activation_alpha, names, DEFAULT_ALPHAS), _dealt(activation_beta, names, DEFAULT_BETAS)
    loop = Recurrence(
        node.op_type.lower(), direction, names, alphas, betas, clip, bool(linear_before_reset), bool(input_forget)
    )

    def swap_batch(value: Expr) -> Expr:
        return transpose(value, (1, 0, 2)) if layout else value

    initial = [None if state is None else swap_batch(state) for state in (initial_h, initial_c)]
    outputs, *states = recurrent_layer(loop, swap_batch(x), w, r, bias, initial, lengths, peepholes)
    if lengths is not None:  # As in onnxruntime, an empty sequence ends in zeros, whatever it starts from.
        states = [Where()(ExpandDims(1)(lengths) > 0, state, like(0, state)) for state in states]
    return [transpose(outputs, (2, 0, 1, 3)) if layout else outputs, *map(swap_batch, states)]
