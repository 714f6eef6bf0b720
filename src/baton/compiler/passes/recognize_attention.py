"""Recognising attention in the pieces that exporters cut it into, and the heads that share their keys and values."""

from collections.abc import Iterator

from baton.compiler.passes.matching import factors, is_call, operands, scalar
from baton.compiler.passes.simplify import permutation
from baton.ir import Call, Constant, Expr, Rule, Sharing, const, located, rule
from baton.ops.activation import Softmax
from baton.ops.attention import HIDDEN, Attention
from baton.ops.binary import Add, Where
from baton.ops.matmul import BatchMatmul
from baton.ops.shape import BroadcastTo, Reshape, Transpose, reshape, swap_last_axes
from baton.ops.unary import IsNan, Tanh


def _unscaled(expr: Expr) -> tuple[float, Expr]:
    scale, rest = factors(expr)
    return (scale, rest[0]) if len(rest) == 1 and rest[0].checked_type == expr.checked_type else (1.0, expr)


def _unguarded(weights: Expr) -> Expr | None:
    """`x`, if `weights` is `x` with zeros for its NaNs. PyTorch's exporters put that after a masked softmax."""
    match weights:
        case Call(attrs=Where(), args=[Call(attrs=IsNan(), args=[tested]), zero, x]) if tested is x:
            return x if scalar(zero) == 0 and x.checked_type == weights.checked_type else None
    return None


def _masks(logits: Expr, bias: Expr) -> Iterator[tuple[Expr, Expr, bool]]:
    """where(visible, scores, lowest) + bias -> scores, and where(visible, bias, lowest + bias)"""
    if isinstance(logits, Call) and isinstance(logits.attrs, Where):
        condition, *sides = logits.args
        for scores, fill in (sides, sides[::-1]):
            if (number := scalar(fill)) is not None and number <= HIDDEN:
                hidden = fill if scalar(bias) == 0 else fill + bias
                yield scores, Where()(condition, *(bias if side is scores else hidden for side in sides)), True


def _biases(logits: Expr, sharing: Sharing) -> Iterator[tuple[Expr, Expr, bool]]:
    """Each way to read `logits` as scores and a bias, and whether that bias masks."""
    for scores, bias in ((logits, const(0, logits.tensor_type.dtype)), *operands(logits, Add)):
        if scores not in sharing:
            yield scores, bias, False
            yield from _masks(scores, bias)


def _uncapped(scaled: Expr, sharing: Sharing) -> tuple[float, float, Expr]:
    """tanh(scores * scale / softcap) * softcap -> scale, softcap, scores. Without the tanh, the cap is 0."""
    outer, inner = _unscaled(scaled)
    if outer > 0 and is_call(inner, Tanh) and inner not in sharing and inner.children[0] not in sharing:
        scale, scores = _unscaled(inner.children[0])
        return scale * outer, outer, scores
    return outer, 0.0, inner


def recognize_attention(sharing: Sharing) -> Rule:
    @rule(BatchMatmul)
    def recognize_attention(call: Call) -> Expr | None:
        """softmax(query @ key * scale + bias) @ value -> attention(query, key, value, bias)"""
        given, value = call.args
        weights = _unguarded(given) or given
        if not isinstance(weights, Call) or not isinstance(weights.attrs, Softmax) or given in sharing:
            return None
        [logits], type_ = weights.args, weights.tensor_type
        if weights.attrs.axis % type_.rank != type_.rank - 1 or call.attrs.out_dtype or isinstance(value, Constant):
            return None
        for scaled, bias, masking in _biases(logits, sharing):
            scale, softcap, scores = _uncapped(scaled, sharing)
            if not isinstance(scores, Call) or not isinstance(scores.attrs, BatchMatmul) or scores.attrs.out_dtype:
                continue
            alone = not any(node in sharing for node in (logits, scaled, scores))
            if alone and scores.checked_type == type_ and call.tensor_type.shape[:-2] == type_.shape[:-2]:
                (query_scale, query), (key_scale, key) = map(_unscaled, scores.args)
                attrs = Attention(scale * query_scale * key_scale, softcap, masking, "" if weights is given else "all")
                with located(weights.span):
                    return attrs(query, key, value, bias)
        return None

    return recognize_attention


def _without_copies(heads: Expr) -> Expr | None:
    """`heads`, [..., heads, rows, columns], without the copies of each head that a broadcast has put after it."""
    x, swapped = heads, False
    while isinstance(x, Call) and x.tensor_type.rank > 2:
        rank = x.tensor_type.rank
        if isinstance(x.attrs, Transpose) and permutation(x) == (*range(rank - 2), rank - 1, rank - 2):
            swapped = not swapped
        elif not isinstance(x.attrs, Reshape) or x.args[0].tensor_type.shape[-2:] != x.tensor_type.shape[-2:]:
            break
        [x] = x.args
    if not is_call(x, BroadcastTo) or x.tensor_type.rank < 3:
        return None
    [source], (*outer, copies, rows, columns) = x.children, x.tensor_type.shape
    *batch, count, _, _ = heads.tensor_type.shape
    if source.tensor_type.shape != (*outer, 1, rows, columns) or not isinstance(copies, int) or not copies:
        return None
    if count % copies != 0:
        return None
    distinct = reshape(source, (*batch, count // copies, rows, columns))
    return swap_last_axes(distinct) if swapped else distinct


@rule(Attention)
def group_heads(call: Call) -> Expr | None:
    """attention(query, repeat(key), repeat(value)) -> an attention whose groups of heads broadcast over them"""
    query, key, value, bias = call.args
    batch = call.tensor_type.shape[:-2]
    if not batch or any(x.tensor_type.shape[:-2] != batch for x in (query, key, value)):
        return None
    keys, values = _without_copies(key), _without_copies(value)
    if keys is None or values is None or keys.tensor_type.shape[-3] != values.tensor_type.shape[-3]:
        return None
    attrs: Attention = call.attrs
    return attrs.grouped(query, keys, values, bias)
