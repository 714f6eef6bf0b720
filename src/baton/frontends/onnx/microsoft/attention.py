"""Converters for onnxruntime's attention operators."""

from dataclasses import replace
from itertools import accumulate, pairwise

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.errors import OpError, UnsupportedError
from baton.frontends.onnx import attention as standard
from baton.frontends.onnx.microsoft.common import DOMAIN, refuse
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr, const
from baton.ops.base import require_rank, require_shape
from baton.ops.binary import Maximum, Where
from baton.ops.caches import UpdateCache
from baton.ops.creation import Iota, size_value
from baton.ops.heads import Heads, merge_heads, per_sample, rotate, split_heads
from baton.ops.indexing import Take
from baton.ops.matmul import Matmul
from baton.ops.padding import Pad
from baton.ops.shape import BroadcastTo, ExpandDims, Squeeze, reshape, transpose
from baton.ops.slicing import concatenate, crop, stack


def _parts(x: Expr, sizes: Shape) -> list[Expr]:
    """`x`, cut along its last axis."""
    require_shape("the packed query, key and value", x.tensor_type, (*x.tensor_type.shape[:-1], sum(sizes)))
    return [crop(x, -1, begin, end) for begin, end in pairwise((0, *accumulate(sizes)))]


def _unstacked(x: Expr, axis: int, count: int) -> list[Expr]:
    if x.tensor_type.rank != 5 or not dims.same(x.tensor_type.shape[axis], count):
        raise OpError(f"shape {dims.format_shape(x.tensor_type.shape)} is not of 5 axes with {count} on axis {axis}")
    return [Squeeze((axis,))(crop(x, axis, i, i + 1)) for i in range(count)]


def _without_padding(heads: Heads, mask: Expr, filter_value: float) -> Heads:
    """`mask` is zero for the keys to leave out; or it holds each sample's end, and then perhaps each one's start."""
    shape, batch = mask.tensor_type.shape, heads.query.tensor_type.shape[0]
    if len(shape) in (2, 3):
        require_shape("the mask", mask.tensor_type, (batch, *[heads.queries][: len(shape) - 2], heads.positions))
        return heads.where(ExpandDims(1, 4 - len(shape))(mask) > 0, filter_value)
    if shape == (2 * batch,):
        ends, starts, keys = *map(per_sample, _parts(mask, (batch, batch))), Iota(heads.positions)()
        return heads.where(Where()(keys < ends, keys >= starts, const(False)), filter_value)
    if shape == (3 * batch + 2,):  # What follows the ends is for packed batches on a GPU.
        return heads.before(crop(mask, 0, 0, batch), filter_value)
    if len(shape) != 1 or not dims.same(shape[0], batch):
        raise UnsupportedError(f"its mask has shape {dims.format_shape(shape)}")
    return heads.before(mask, filter_value)


def _restricted(
    heads: Heads, mask: Expr | None, bias: Expr | None, past: Size, unidirectional: int, filter_value: float
) -> Heads:
    if unidirectional and not dims.same(heads.positions, past + heads.queries):
        raise UnsupportedError("it is unidirectional, and its new keys are not as many as its queries")
    heads = heads if mask is None else _without_padding(heads, mask, filter_value)
    heads = heads if bias is None else heads.plus(bias)
    return heads.window(size_value(past), ahead=0) if unidirectional else heads


@converts("Attention", domain=DOMAIN)
def attention(
    node: Node,
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    past_sequence_length: Expr | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    rotary_embedding_dim: int = 0,  # Concerns only `do_rotary`.
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Expr]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer or past_sequence_length)
    packed = Matmul()(x, weights) if bias is None else Matmul()(x, weights) + bias
    options = scale, unidirectional, mask_filter_value
    return attend_packed(node, packed, qkv_hidden_sizes, num_heads, mask, past, attention_bias, *options)


def attend_packed(
    node: Node,
    packed: Expr,
    sizes: Shape,
    num_heads: int,
    mask: Expr | None,
    past: Expr | None,
    attention_bias: Expr | None,
    scale: float,
    unidirectional: int,
    mask_filter_value: float,
) -> list[Expr]:
    """`packed` holds the query, the key and the value side by side, of equal sizes unless `sizes` are given."""
    sizes = sizes or (packed.tensor_type.shape[-1] // 3,) * 3
    query, key, value = (split_heads(part, num_heads) for part in _parts(packed, sizes))
    past_key, past_value = (None, None) if past is None else _unstacked(past, 0, 2)
    key, value, old = standard.with_past(key, value, past_key, past_value)
    heads, samples = Heads(query, key, value, scale or None), query.tensor_type.shape[0]
    if mask is not None and mask.tensor_type.rank == 2 and (columns := mask.tensor_type.shape[1]) != heads.positions:
        # One column treats all keys alike, and so hides none.
        mask = BroadcastTo((samples, heads.positions))(Where()(size_value(columns) > 1, mask, like(1, mask)))
    heads = _restricted(heads, mask, attention_bias, old, unidirectional, mask_filter_value)
    return [merge_heads(heads.output()), *([stack([key, value])] if any(node.outputs[1:]) else [])]


def _separated(query: Expr, key: Expr | None, value: Expr | None) -> list[Expr]:
    """A query or a key of shape [batch, length, heads, count, size] holds the inputs that follow it too."""
    given = [x for x in (query, key, value) if x is not None]
    if len(given) == 3:
        return given
    parts = _unstacked(given.pop(), 3, 3 - len(given))
    return [*given, *(merge_heads(transpose(part, (0, 2, 1, 3))) for part in parts)]


@converts("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(
    node: Node,
    q: Expr,
    k: Expr | None = None,
    v: Expr | None = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    past_sequence_length: Expr | None = None,
    cache_indirection: Expr | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Expr]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    inputs = _separated(q, k, v)
    if bias is not None:  # Keys and values that come as heads are an earlier step's, and have their bias.
        sizes = tuple(x.tensor_type.shape[-1] * (num_heads if x.tensor_type.rank == 4 else 1) for x in inputs)
        inputs = [x if x.tensor_type.rank == 4 else x + b for x, b in zip(inputs, _parts(bias, sizes), strict=True)]
    query, key, value = (standard.as_heads(x, num_heads, "num_heads") for x in inputs)
    key, value, old = standard.with_past(key, value, past_key, past_value)
    heads = Heads(query, key, value, scale or None)
    heads = _restricted(heads, mask, attention_bias, old, unidirectional, mask_filter_value)
    return [merge_heads(heads.output()), key, value, *heads.stages()[2:3]]


def _with_spare_position(x: Expr) -> Expr:
    return Pad(((0, 0), (0, 0), (0, 1), (0, 0)))(x, like(0, x))


def _updated_cache(past: Expr | None, new: Expr, kept: Expr, length: Size) -> Expr:
    return UpdateCache(length)(crop(new, 2, 0, 0) if past is None else past, new, kept)


def _with_sink(heads: Heads, sink: Expr) -> Heads:
    """One more key, whose score is each head's `sink` and whose value is zero."""
    shape = heads.query.tensor_type.shape[:3]
    own = BroadcastTo((*shape, 1))(reshape(sink, (sink.tensor_type.size, 1, 1)))
    bias = concatenate([BroadcastTo((*shape, heads.positions))(heads.bias or like(0, sink)), own], 3)
    return replace(heads, key=_with_spare_position(heads.key), value=_with_spare_position(heads.value), bias=bias)


@converts("GroupQueryAttention", domain=DOMAIN)
def group_query_attention(
    node: Node,
    q: Expr,
    k: Expr | None,
    v: Expr | None,
    past_key: Expr | None,
    past_value: Expr | None,
    last_positions: Expr,
    total_length: Expr,
    cos: Expr | None = None,
    sin: Expr | None = None,
    positions: Expr | None = None,
    attention_bias: Expr | None = None,
    sink: Expr | None = None,
    k_scale: Expr | None = None,
    v_scale: Expr | None = None,
    q_norm_weight: Expr | None = None,
    k_norm_weight: Expr | None = None,
    query_seqlens: Expr | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,  # The epsilons concern only the norms' weights.
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Expr]:
    refuse(k_scale=k_scale, v_scale=v_scale, q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    refuse(query_seqlens=query_seqlens, qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse(kv_cache_bit_width=kv_cache_bit_width)
    if k is None or v is None:
        size = q.tensor_type.shape[-1] // (num_heads + 2 * kv_num_heads)
        q, k, v = _parts(q, (num_heads * size, kv_num_heads * size, kv_num_heads * size))
    query, key, value = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    (batch, count, _), [total] = q.tensor_type.shape, node.extents(total_length, "total_sequence_length")
    if not dims.same(k.tensor_type.shape[1], count):
        raise UnsupportedError("its new keys are not as many as its queries")
    old = standard.with_past(key, value, past_key, past_value)[2]
    # Looking the positions up has the model refuse one that lies beyond the keys, as an unsigned negative one does.
    last_positions = last_positions.astype("uint32").astype("int64")
    lengths = Take(0, mode="fast")(Iota(dims.minimum(total, old + count))(), reshape(last_positions, (batch, 1))) + 1
    kept = Maximum()(lengths - size_value(count), like(0, lengths))
    if do_rotary:
        if cos is None or sin is None:
            raise OpError("do_rotary needs cos_cache and sin_cache")
        places = kept + Iota(count)()
        if positions is not None:  # A prompt's tokens follow each other from the very first position.
            first = crop(crop(positions, 0, 0, 1), 1, 0, 1)
            places = Where()(size_value(total - count) > 0, positions, first + places)
        angles = standard.angles_at(places, cos, sin)
        query, key = (rotate(x, *angles, bool(rotary_interleaved)) for x in (query, key))
    key = _updated_cache(past_key, key, kept, dims.maximum(total, old))
    value = _updated_cache(past_value, value, kept, dims.maximum(total, old))
    heads = Heads(query, crop(key, 2, 0, total), crop(value, 2, 0, total), scale or None, max(softcap, 0.0))
    heads = heads.before(lengths) if local_window_size else heads.where(const(False))
    heads = heads.window(per_sample(kept), max(local_window_size - 1, -1), 0 if causal else -1)
    heads = heads if attention_bias is None else heads.plus(crop(attention_bias, 3, 0, total))
    if sink is not None or smooth_softmax == 1:
        heads = _with_sink(heads, like(0, q) if sink is None else sink)
    return [merge_heads(heads.output()), key, value]


@converts("RotaryEmbedding", domain=DOMAIN)
def rotary_embedding(
    node: Node,
    x: Expr,
    positions: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Expr:
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    require_rank("the input", x.tensor_type, 3)
    require_rank("cos_cache", cos.tensor_type, 2, exactly=True)
    if positions.tensor_type.rank < 2:  # The position of the first token.
        positions = reshape(positions, (1, 1)) + Iota(x.tensor_type.shape[-2])()
    pairs = rotary_embedding_dim // 2 or cos.tensor_type.shape[1]
    cos, sin, count = crop(cos, 1, 0, pairs), crop(sin, 1, 0, pairs), x.tensor_type.shape[-1] // (2 * pairs)
    return standard.rotary_embedding(
        node,
        x,
        cos,
        sin,
        positions,
        interleaved=interleaved,
        num_heads=num_heads or count,
        rotary_embedding_dim=2 * pairs,
    )
