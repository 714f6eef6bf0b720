"""Converters for ONNX's Attention and RotaryEmbedding."""

import math

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.errors import OpError
from baton.frontends.onnx.reader import element_type
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr
from baton.ops.base import as_type, require_rank, require_shape
from baton.ops.creation import size_value
from baton.ops.heads import Heads, merge_heads, per_sample, rotate, split_heads
from baton.ops.indexing import Take
from baton.ops.padding import Pad
from baton.ops.slicing import concatenate


def as_heads(x: Expr, count: Size | None, attribute: str) -> Expr:
    """`x` if it has an axis of heads, and otherwise `x` cut into `count` of them."""
    if x.tensor_type.rank == 3:
        if not count:
            raise OpError(f"an input with 3 axes needs the attribute {attribute}")
        return split_heads(x, count)
    require_rank("the input", x.tensor_type, 4, exactly=True)
    if count and not dims.same(count, x.tensor_type.shape[1]):
        raise OpError(f"{attribute} is {count}, and the input has {x.tensor_type.shape[1]} heads")
    return x


def with_past(key: Expr, value: Expr, past_key: Expr | None, past_value: Expr | None) -> tuple[Expr, Expr, Size]:
    """All keys and values, and how many of them are old."""
    if past_key is None and past_value is None:
        return key, value, 0
    if past_key is None or past_value is None:
        raise OpError("past_key and past_value must be given together")
    require_rank("past_key", past_key.tensor_type, 4, exactly=True)
    return concatenate([past_key, key], 2), concatenate([past_value, value], 2), past_key.tensor_type.shape[2]


def _masked(heads: Heads, mask: Expr, opset: int) -> Heads:
    """From opset 24 on, a mask that is too short does not broadcast, but hides the keys that it leaves out."""
    is_bool, rank = mask.tensor_type.dtype == "bool", mask.tensor_type.rank
    mask = mask if is_bool else as_type(mask, heads.query.tensor_type.dtype)
    if opset >= 24 and rank and (missing := heads.positions - mask.tensor_type.shape[-1]) != 0:
        if not dims.at_least(missing, 0):
            raise OpError(f"the mask is for {mask.tensor_type.shape[-1]} keys, and there are {heads.positions}")
        mask = Pad((*[(0, 0)] * (rank - 1), (0, missing)))(mask, like(False if is_bool else -math.inf, mask))
    return heads.where(mask) if is_bool else heads.plus(mask)


@converts("Attention", since=23)
def attention(
    node: Node,
    q: Expr,
    k: Expr,
    v: Expr,
    mask: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    lengths: Expr | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> list[Expr]:
    """Softmax is never less precise than float32, whatever `softmax_precision` allows."""
    if min(left_window_size, right_window_size) < -1:
        raise OpError("a window's size must be -1 or more")
    if qk_matmul_output_mode not in range(4):
        raise OpError(f"qk_matmul_output_mode is {qk_matmul_output_mode}, and must be from 0 to 3")
    key, value = (as_heads(x, kv_num_heads, "kv_num_heads") for x in (k, v))
    key, value, past = with_past(key, value, past_key, past_value)
    dtype = q.tensor_type.dtype
    asked = {dtype, v.tensor_type.dtype, element_type(softmax_precision) if softmax_precision else dtype}
    wide = "float64" if "float64" in asked else dtypes.accumulator(dtype) if len(asked) > 1 else dtype
    query = as_heads(q, q_num_heads, "q_num_heads")
    heads = Heads(as_type(query, wide), as_type(key, wide), as_type(value, wide), scale, max(softcap, 0.0))
    heads, offset = heads if mask is None else _masked(heads, mask, node.opset), size_value(past)
    if lengths is not None:
        if past_key is not None:
            raise OpError("nonpad_kv_seqlen and past_key cannot both be given")
        require_shape("nonpad_kv_seqlen", lengths.tensor_type, q.tensor_type.shape[:1])
        heads, offset = heads.before(lengths), per_sample(lengths) - size_value(heads.queries)
    heads = heads.window(offset, left_window_size, 0 if is_causal else right_window_size)
    output = as_type(heads.output(), dtype)
    scores = [as_type(heads.stages()[qk_matmul_output_mode], dtype)] if any(node.outputs[3:]) else []
    return [merge_heads(output) if q.tensor_type.rank == 3 else output, key, value, *scores]


def angles_at(positions: Expr, cos: Expr, sin: Expr) -> tuple[Expr, Expr]:
    require_rank("cos_cache", cos.tensor_type, 2, exactly=True)
    return Take(0, mode="fast")(cos, positions), Take(0, mode="fast")(sin, positions)


@converts("RotaryEmbedding", since=23)
def rotary_embedding(
    node: Node,
    x: Expr,
    cos: Expr,
    sin: Expr,
    positions: Expr | None = None,
    *,
    interleaved: int = 0,
    num_heads: Size = 0,
    rotary_embedding_dim: Size = 0,
) -> Expr:
    heads = as_heads(x, num_heads if x.tensor_type.rank == 3 else None, "num_heads")
    cos, sin = (cos, sin) if positions is None else angles_at(positions, cos, sin)
    turned = rotary_embedding_dim or heads.tensor_type.shape[-1]
    require_shape("cos_cache", cos.tensor_type, (*cos.tensor_type.shape[:-1], turned // 2))
    result = rotate(heads, cos, sin, bool(interleaved))
    return merge_heads(result) if x.tensor_type.rank == 3 else result
