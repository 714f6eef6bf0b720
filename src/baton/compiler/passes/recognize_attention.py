"""Recognising attention in the pieces that exporters cut it into, and the heads that share their keys and values."""

from collections.abc import Iterator

from baton.base import dims
from baton.base.dims import Shape
from baton.compiler.passes.matching import factors, is_call, operands, scalar
from baton.compiler.passes.simplify import permutation
from baton.ir import Call, Constant, Expr, Rule, Sharing, const, located, rule
from baton.ops.activation import Softmax
from baton.ops.attention import HIDDEN, Attention
from baton.ops.binary import Add, Where
from baton.ops.matmul import BatchMatmul
from baton.ops.shape import BroadcastTo, Reshape, Transpose, reshape, swap_last_axes
from baton.ops.unary import IsNan, Tanh

Reading = tuple[Expr, Expr, bool]  # Scores, a bias, and whether that bias masks.


def _unscaled(expr: Expr) -> tuple[float, Expr]:
    scale, rest = factors(expr)
    return (scale, rest[0]) if len(rest) == 1 and rest[0].checked_type == expr.checked_type else (1.0, expr)


def _unguarded(weights: Expr) -> Expr | None:
    """`x`, if `weights` is `x` with zeros for its NaNs. PyTorch's exporters put that after a masked softmax."""
    match weights:
        case Call(attrs=Where(), args=[Call(attrs=IsNan(), args=[tested]), zero, x]) if tested is x:
            return x if scalar(zero) == 0 and x.checked_type == weights.checked_type else None
    return None


def _masks(logits: Expr, bias: Expr) -> Iterator[Reading]:
    """where(visible, scores, lowest) + bias -> scores, and where(visible, bias, lowest + bias)"""
    if isinstance(logits, Call) and isinstance(logits.attrs, Where):
        condition, *sides = logits.args
        for scores, fill in (sides, sides[::-1]):
            if (number := scalar(fill)) is not None and number <= HIDDEN:
                hidden = fill if scalar(bias) == 0 else fill + bias
                yield scores, Where()(condition, *(bias if side is scores else hidden for side in sides)), True


def _keeps_matrices(node: Expr) -> bool:
    """Whether it only regroups the batch, as from [batch, heads] to [batch * heads]."""
    return is_call(node, Reshape) and node.children[0].tensor_type.shape[-2:] == node.tensor_type.shape[-2:]


def _biases(logits: Expr, bias: Expr, shape: Shape, sharing: Sharing, depth: int = 4) -> Iterator[Reading]:
    """Each way to read `logits + bias` as scores and a bias that broadcasts to `shape`."""
    if logits in sharing:
        return
    yield logits, bias, False
    if is_alike := logits.tensor_type.shape[:-1] == shape[:-1]:
        yield from _masks(logits, bias)
    if depth and _keeps_matrices(logits):
        yield from _biases(logits.children[0], bias, shape, sharing, depth - 1)
    for scores, term in operands(logits, Add) if depth else ():
        if not is_alike:
            if logits.tensor_type.shape[-2:] != shape[-2:] or logits.tensor_type.size != dims.product(shape):
                return
            term = reshape(BroadcastTo(logits.tensor_type.shape)(term), shape)
        yield from _biases(scores, term if scalar(bias) == 0 else term + bias, shape, sharing, depth - 1)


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
        guarded = given.children[0] if _keeps_matrices(given) else given
        weights, type_ = _unguarded(guarded) or guarded, given.tensor_type
        if not isinstance(weights, Call) or not is_call(weights, Softmax) or given in sharing or guarded in sharing:
            return None
        [logits], rank = weights.args, weights.tensor_type.rank
        if weights.attrs.axis % rank != rank - 1 or call.attrs.out_dtype or isinstance(value, Constant):
            return None
        for scaled, bias, masking in _biases(logits, const(0, type_.dtype), type_.shape, sharing):
            scale, softcap, scores = _uncapped(scaled, sharing)
            if not isinstance(scores, Call) or not isinstance(scores.attrs, BatchMatmul) or scores.attrs.out_dtype:
                continue
            # A mask's length may have a name of its own. By the second product, it does not stretch the scores.
            *rows, positions = scores.tensor_type.shape
            fits = tuple(rows) == type_.shape[:-1] and positions in (type_.shape[-1], value.tensor_type.shape[-2])
            alone = scaled not in sharing and scores not in sharing
            if fits and alone and call.tensor_type.shape[:-2] == type_.shape[:-2]:
                (query_scale, query), (key_scale, key) = map(_unscaled, scores.args)
                zero_rows = "" if weights is guarded else "all"
                attrs = Attention(scale * query_scale * key_scale, softcap, masking, zero_rows)
                with located(weights.span):
                    return attrs(query, key, value, bias)
        return None

    return recognize_attention


@rule(Attention)
def stretch_bias(call: Call) -> Expr | None:
    """A bias whose length may or may not be 1 is broadcast ahead, once for all layers, so that rows load as vectors."""
    *others, bias = call.args
    *rows, length = bias.tensor_type.shape or (1,)
    if isinstance(length, int) or length == (positions := others[1].tensor_type.shape[-1]):
        return None
    return call.with_children([*others, BroadcastTo((*rows, positions))(bias)])


def _without_copies(heads: Expr) -> Expr | None:
    """`heads`, [..., heads, rows, columns], without the copies of each head that a broadcast has put after it."""
    x, swapped = heads, False
    while isinstance(x, Call) and x.tensor_type.rank > 2:
        rank = x.tensor_type.rank
        if isinstance(x.attrs, Transpose) and permutation(x) == (*range(rank - 2), rank - 1, rank - 2):
            swapped = not swapped
        elif not _keeps_matrices(x):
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
