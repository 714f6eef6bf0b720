"""Converters for onnxruntime's normalizations, most of which first add something to their input."""

from dataclasses import replace

from baton.base import dtypes
from baton.base.errors import OpError
from baton.frontends.onnx.layers import layer_normalization, rms_normalization
from baton.frontends.onnx.microsoft.common import DOMAIN, biased
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr, const
from baton.ops.base import as_type, axis_of, require_rank
from baton.ops.binary import Equal
from baton.ops.creation import Iota
from baton.ops.indexing import Take
from baton.ops.normalization import GroupNorm
from baton.ops.reduction import Mean, Sum
from baton.ops.shape import BroadcastTo, reshape
from baton.ops.unary import Rsqrt, Sigmoid


def _inverse_root_mean_square(x: Expr, axis: int, epsilon: float) -> Expr:
    wide, rank = as_type(x, "float32"), x.tensor_type.rank
    return Rsqrt()(Mean(tuple(range(axis_of(axis, rank), rank)), keepdims=True)(wide * wide) + epsilon)


@converts("SimplifiedLayerNormalization")  # onnxruntime puts it in the default domain.
def simplified_layer_normalization(
    node: Node, x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Expr]:
    return [rms_normalization(node, x, scale, axis=axis, epsilon=epsilon), _inverse_root_mean_square(x, axis, epsilon)]


@converts("SkipLayerNormalization", domain=DOMAIN)
def skip_layer_normalization(
    node: Node,
    x: Expr,
    skip: Expr,
    gamma: Expr,
    beta: Expr | None = None,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Expr]:
    total = biased(x, bias) + skip
    with_statistics = replace(node, outputs=("output", "mean", "inv_std_var"))
    return [*layer_normalization(with_statistics, total, gamma, beta, epsilon=epsilon), total]


@converts("SkipSimplifiedLayerNormalization", domain=DOMAIN)
def skip_simplified_layer_normalization(
    node: Node, x: Expr, skip: Expr, gamma: Expr, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> list[Expr]:
    total = biased(x, bias) + skip
    result, factor = simplified_layer_normalization(node, total, gamma, epsilon=epsilon)
    return [result, BroadcastTo(factor.tensor_type.shape)(like(0, factor)), factor, total]


@converts("EmbedLayerNormalization", domain=DOMAIN)
def embed_layer_normalization(
    node: Node,
    words: Expr,
    segments: Expr | None,
    word_table: Expr,
    position_table: Expr,
    segment_table: Expr | None,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None = None,
    positions: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # Says only whether the second output is there.
) -> list[Expr]:
    require_rank("input_ids", words.tensor_type, 2, exactly=True)
    if (segments is None) != (segment_table is None):
        raise OpError("segment_ids and segment_embedding must be given together")
    (batch, length), look_up = words.tensor_type.shape, Take(0, mode="fast")
    total = look_up(word_table, words) + look_up(position_table, Iota(length)() if positions is None else positions)
    total = total if segments is None or segment_table is None else total + look_up(segment_table, segments)
    lengths = (
        BroadcastTo((batch,))(const(0, "int32"))
        if mask is None
        else Sum((1,))(Equal()(mask, like(1, mask)).astype("int32"))
    )
    return [layer_normalization(node, total, gamma, beta, epsilon=epsilon)[0], lengths, total]


@converts("GroupNorm", "SkipGroupNorm", domain=DOMAIN)
def group_norm(
    node: Node,
    x: Expr,
    gamma: Expr,
    beta: Expr,
    skip: Expr | None = None,
    bias: Expr | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Expr]:
    require_rank("X", x.tensor_type, 4, exactly=True)
    if activation not in (0, 1):
        raise OpError(f"activation is {activation}, and must be 0 for none or 1 for SiLU")
    axis, dtype = 3 if channels_last else 1, x.tensor_type.dtype
    for term in (term for term in (skip, bias) if term is not None):
        *batch, channels = term.tensor_type.shape
        spread = (*batch, 1, 1, channels) if channels_last else (*batch, channels, 1, 1)
        x = x + (term if term.tensor_type.rank == 4 else reshape(term, spread))
    wide = [as_type(value, dtypes.accumulator(dtype)) for value in (x, gamma, beta)]
    result = GroupNorm(axis, epsilon, num_groups=groups)(*wide)
    return [as_type(result * Sigmoid()(result) if activation else result, dtype), x]
