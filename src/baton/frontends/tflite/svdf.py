"""SVDF, a layer for streams: each filter weighs the features of a frame, and then its own results over time."""

from baton.base.errors import FormatError
from baton.frontends.tflite.hybrid import coarsened, real_weight
from baton.frontends.tflite.layers import integer_product
from baton.frontends.tflite.registry import EncodedTensor, Encoding, Node, converts
from baton.frontends.tflite.scaling import activated, rescaled
from baton.ir import Expr
from baton.ops.matmul import Dense
from baton.ops.qnn.products import QuantizedDense
from baton.ops.reduction import Sum
from baton.ops.shape import reshape
from baton.ops.slicing import concatenate, crop

_STATE = 4  # Its place among the inputs.


@converts("SVDF")
def svdf(
    node: Node,
    x: EncodedTensor,
    by_feature: EncodedTensor,
    by_time: EncodedTensor,
    bias: EncodedTensor | None,
    state: EncodedTensor,
) -> Expr:
    batch, (filters, memory), rank = x.shape[0], by_time.shape, node.options["rank"]
    if rank < 1 or filters % rank:
        raise FormatError(f"its rank is {rank}, and must divide its {filters} filters")
    shape = batch, filters, memory
    older = crop(reshape(node.variables.resized(state.expr, shape), shape), 2, 1, memory)
    history = concatenate([older, reshape(_newest(node, x, by_feature, state), (batch, filters, 1))], 2)
    node.assign(_STATE, history)
    if x.is_quantized:
        terms = state.holding(history).centered * node.folded(by_time.expr.astype("int32"))
    else:
        terms = history * node.folded(real_weight(by_time))
    total: Expr = Sum((2,))(reshape(terms, (batch, filters // rank, rank * memory)))
    total = total if bias is None else total + bias.expr
    if x.is_quantized:  # The kernel leaves the activation to the result's range.
        return rescaled(total, state.scale * by_time.scale / node.result.scale, node.result)
    return activated(node, total)


def _newest(node: Node, x: EncodedTensor, weight: EncodedTensor, state: EncodedTensor) -> Expr:
    if not x.is_quantized:
        return Dense()(coarsened(node, x.expr, weight), node.folded(real_weight(weight)))
    x.require_bytes()
    total, ratio = integer_product(QuantizedDense(weight.shape[0]), x, weight), x.scale * weight.scale / state.scale
    # It saturates before the zero point is added, and then wraps around.
    steps = rescaled(total, ratio, Encoding(state.dtype, None))
    return (steps.astype("int32") + state.zero).astype(state.dtype) if state.zero else steps
