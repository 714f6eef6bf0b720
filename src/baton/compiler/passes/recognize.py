"""Recognising layer norm, GELU, log-softmax and attention in the pieces that exporters cut them into."""

import math
from collections.abc import Iterator

import numpy as np

from baton.base import dims, dtypes
from baton.compiler.passes.matching import factors, is_about, is_close, operands, scalar
from baton.ir import Call, Constant, Expr, Rule, Rules, Sharing, const, located, rewrite, rule
from baton.ops.activation import GELU_CUBIC, GELU_SCALE, Gelu, LogSoftmax, Softmax
from baton.ops.attention import HIDDEN, Attention
from baton.ops.binary import Add, Divide, Multiply, Subtract, Where
from baton.ops.matmul import BatchMatmul
from baton.ops.normalization import LayerNorm
from baton.ops.reduction import Max, Mean, Sum
from baton.ops.shape import reshape
from baton.ops.unary import Erf, Exp, IsNan, Log, Rsqrt, Sqrt, Tanh


def _row_mean(expr: Expr) -> Expr | None:
    """`x`, if `expr` is its mean along the last axis."""
    match expr:
        case Call(attrs=Mean(keepdims=True) as mean, args=[x]):
            return x if mean.axes(x.tensor_type.rank) == (x.tensor_type.rank - 1,) else None
    return None


def _standardized(centered: Expr, shifted_variance: Expr) -> Expr | None:
    match centered:
        case Call(attrs=Subtract(), args=[x, mean]) if _row_mean(mean) is x and x.tensor_type.dtype in dtypes.FLOATS:
            size = x.tensor_type.shape[-1]
            for variance, epsilon in operands(shifted_variance, Add):
                squares = _row_mean(variance)
                fits = (
                    isinstance(size, int)
                    and scalar(epsilon) is not None
                    and epsilon.tensor_type.rank <= x.tensor_type.rank
                )
                if fits and squares and (centered, centered) in operands(squares, Multiply):
                    unused = const(np.zeros(dims.evaluate(size, {})), x.tensor_type.dtype)
                    return LayerNorm(-1, scalar(epsilon), center=False, scale=False)(x, unused, unused)
    return None


@rule(Divide, Multiply)
def recognize_layer_norm(call: Call) -> Expr | None:
    match call:
        case Call(attrs=Divide(), args=[centered, Call(attrs=Sqrt(), args=[variance])]):
            return _standardized(centered, variance)
    for centered, scale in operands(call, Multiply):
        if isinstance(scale, Call) and isinstance(scale.attrs, Rsqrt):
            return _standardized(centered, scale.args[0])
    return None


def _absorb_affine(sharing: Sharing) -> Rule:
    @rule(Multiply, Add)
    def absorb_affine(call: Call) -> Expr | None:
        for norm, vector in operands(call, type(call.attrs)):
            if not isinstance(norm, Call) or not isinstance(norm.attrs, LayerNorm) or norm in sharing:
                continue
            (x, gamma, beta), attrs, size = norm.args, norm.attrs, norm.tensor_type.shape[-1]
            along_row = vector.tensor_type.shape[-1:] == (size,) and vector.tensor_type.size == size
            if attrs.axis == -1 and not attrs.center and along_row and call.checked_type == norm.checked_type:
                with located(norm.span):
                    if isinstance(call.attrs, Add):
                        return attrs.replace(center=True)(x, gamma, reshape(vector, [size]))
                    if not attrs.scale:
                        return attrs.replace(scale=True)(x, reshape(vector, [size]), beta)
        return None

    return absorb_affine


def _is_multiple(expr: Expr, number: float, *others: Expr) -> bool:
    found, rest = factors(expr)
    expected = [factor for other in others for factor in factors(other)[1]]
    scale = math.prod(factors(other)[0] for other in others)
    return sorted(rest, key=id) == sorted(expected, key=id) and is_close(found, number * scale, expr.tensor_type.dtype)


def _gelu_gate(gate: Expr) -> tuple[Expr, str] | None:
    """`x` and the kind of GELU, if `gate` is what that GELU multiplies `x / 2` by."""
    for curve, one in operands(gate, Add):
        if not is_about(one, 1) or not isinstance(curve, Call) or not isinstance(curve.attrs, Erf | Tanh):
            continue
        [argument] = curve.args
        for scaling in (*operands(argument, Multiply), *list(operands(argument, Divide))[:1]):
            inner = scaling[0]
            if isinstance(curve.attrs, Erf) and _is_multiple(argument, math.sqrt(0.5), inner):
                return inner, "none"
            for x, cube in operands(inner, Add) if _is_multiple(argument, GELU_SCALE, inner) else ():
                if isinstance(curve.attrs, Tanh) and _is_multiple(cube, GELU_CUBIC, x, x, x):
                    return x, "tanh"
    return None


@rule(Multiply, Divide)
def recognize_gelu(call: Call) -> Expr | None:
    for gate in factors(call)[1]:
        if found := _gelu_gate(gate):
            x, kind = found
            if _is_multiple(call, 0.5, x, gate) and x.checked_type == call.checked_type:
                return Gelu(kind)(x)
    return None


@rule(Subtract)
def recognize_log_softmax(call: Call) -> Expr | None:
    match call.args:
        case [
            Call(attrs=Subtract(), args=[x, Call(attrs=Max(keepdims=True) as top, args=[source])]) as shifted,
            Call(attrs=Log(), args=[Call(attrs=Sum(keepdims=True) as total, args=[Call(attrs=Exp(), args=[power])])]),
        ] if source is x and power is shifted and x.tensor_type.dtype in dtypes.FLOATS:
            axes = top.axes(x.tensor_type.rank)
            if len(axes) == 1 and axes == total.axes(x.tensor_type.rank):
                return LogSoftmax(axes[0])(x)
    return None


def _unscaled(expr: Expr) -> tuple[float, Expr]:
    scale, rest = factors(expr)
    return (scale, rest[0]) if len(rest) == 1 and rest[0].checked_type == expr.checked_type else (1.0, expr)


def _unguarded(weights: Expr) -> Expr | None:
    """`x`, if `weights` is `x` with zeros for its NaNs. PyTorch's exporters put that after a masked softmax."""
    match weights:
        case Call(attrs=Where(), args=[Call(attrs=IsNan(), args=[tested]), zero, x]) if tested is x:
            return x if scalar(zero) == 0 and x.checked_type == weights.checked_type else None
    return None


def _biases(logits: Expr) -> Iterator[tuple[Expr, Expr, bool]]:
    """Each way to read `logits` as scores and a bias, and whether that bias masks."""
    zero = const(0, logits.tensor_type.dtype)
    yield logits, zero, False
    yield from ((scores, bias, False) for scores, bias in operands(logits, Add))
    if isinstance(logits, Call) and isinstance(logits.attrs, Where):
        condition, *sides = logits.args
        for scores, fill in (sides, sides[::-1]):
            if (number := scalar(fill)) is not None and number <= HIDDEN:
                yield scores, Where()(condition, *(zero if side is scores else fill for side in sides)), True


def _recognize_attention(sharing: Sharing) -> Rule:
    @rule(BatchMatmul)
    def recognize_attention(call: Call) -> Expr | None:
        given, value = call.args
        weights = _unguarded(given) or given
        if not isinstance(weights, Call) or not isinstance(weights.attrs, Softmax) or given in sharing:
            return None
        [logits], type_ = weights.args, weights.tensor_type
        if weights.attrs.axis % type_.rank != type_.rank - 1 or call.attrs.out_dtype or isinstance(value, Constant):
            return None
        for scaled, bias, masking in _biases(logits):
            scale, scores = _unscaled(scaled)
            if not isinstance(scores, Call) or not isinstance(scores.attrs, BatchMatmul) or scores.attrs.out_dtype:
                continue
            alone = not any(node in sharing for node in (logits, scaled, scores))
            if alone and scores.checked_type == type_ and call.tensor_type.shape[:-2] == type_.shape[:-2]:
                (query_scale, query), (key_scale, key) = map(_unscaled, scores.args)
                attrs = Attention(scale * query_scale * key_scale, 0.0, masking, "" if weights is given else "all")
                with located(weights.span):
                    return attrs(query, key, value, bias)
        return None

    return recognize_attention


def recognize_layers(body: Expr) -> Expr:
    sharing = Sharing(body)
    rules = Rules(
        recognize_layer_norm,
        _absorb_affine(sharing),
        recognize_gelu,
        recognize_log_softmax,
        _recognize_attention(sharing),
    )
    return rewrite(body, rules, sharing)
