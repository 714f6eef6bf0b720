"""Recognising norms, GELU and log-softmax in the pieces that exporters cut them into."""

import math

from baton.base import dtypes
from baton.compiler.passes.matching import factors, is_about, is_call, is_close, operands, scalar
from baton.compiler.passes.recognize_attention import group_heads, recognize_attention, stretch_bias
from baton.ir import Call, Constant, Expr, Rule, Rules, Sharing, rewrite, rule
from baton.ops.activation import GELU_CUBIC, GELU_SCALE, Gelu, LogSoftmax
from baton.ops.binary import Add, Divide, Multiply, Power, Subtract
from baton.ops.normalization import LayerNorm, Standardize
from baton.ops.reduction import Max, Mean, Sum
from baton.ops.unary import Erf, Exp, Log, Rsqrt, Sqrt, Tanh


def _mean(expr: Expr) -> tuple[Expr, tuple[int, ...]] | None:
    """What `expr` is the mean of, and over which axes."""
    match expr:
        case Call(attrs=Mean(keepdims=True) as mean, args=[x]) if x.tensor_type.rank:
            return x, mean.axes(x.tensor_type.rank)
    return None


def _power(expr: Expr) -> tuple[Expr, float]:
    """`expr` as a base and an exponent."""
    match expr:
        case Call(attrs=Sqrt(), args=[x]):
            return x, 0.5
        case Call(attrs=Rsqrt(), args=[x]):
            return x, -0.5
        case Call(attrs=Power(), args=[x, exponent]) if scalar(exponent) is not None:
            return x, scalar(exponent)
        case Call(attrs=Divide(), args=[one, Call(attrs=Sqrt(), args=[x])]) if scalar(one) == 1:
            return x, -0.5
    return expr, 1


def _without_epsilon(expr: Expr) -> tuple[Expr, float]:
    terms = ((x, scalar(epsilon)) for x, epsilon in operands(expr, Add) if scalar(epsilon) is not None)
    return next(terms, (expr, 0.0))


def _recognize_norm(sharing: Sharing) -> Rule:
    @rule(Divide, Multiply)
    def recognize_norm(call: Call) -> Expr | None:
        """x / sqrt(mean(x * x) + epsilon) -> standardize(x, centered=False)

        The same of `x - mean(x)` -> standardize(x). Group and instance norm arrive so too, from `expand`.
        """
        divides = isinstance(call.attrs, Divide)
        for x, factor in [call.args] if divides else operands(call, Multiply):
            base, exponent = _power(factor)
            variance, epsilon = _without_epsilon(base)
            if exponent != (0.5 if divides else -0.5) or not (found := _mean(variance)):
                continue
            squares, axes = found
            fits = x.checked_type == call.checked_type and x.tensor_type.dtype in dtypes.FLOATS
            # Statistics that are needed elsewhere, as by a gradient, would be computed twice.
            if fits and (x, x) in operands(squares, Multiply) and not any(y in sharing for y in (factor, variance)):
                match x:
                    case Call(attrs=Subtract(), args=[source, mean]) if _mean(mean) == (source, axes):
                        return Standardize(axes, epsilon)(source)
                return Standardize(axes, epsilon, centered=False)(x)
        return None

    return recognize_norm


@rule(LayerNorm)
def split_layer_norm(call: Call) -> Expr:
    """layer_norm(x, gamma, beta) -> standardize(x) * gamma + beta"""
    norm: LayerNorm = call.attrs
    x, gamma, beta = call.args
    return norm.rescaled(Standardize((norm.axis % x.tensor_type.rank,), norm.epsilon)(x), gamma, beta)


@rule(Multiply, Add)
def drop_neutral_affine(call: Call) -> Expr | None:
    """standardize(x) * ones + zeros -> standardize(x). PyTorch exports group norm as such an instance norm."""
    for norm, vector in operands(call, type(call.attrs)):
        if is_call(norm, Standardize) and isinstance(vector, Constant) and norm.checked_type == call.checked_type:
            return norm if (vector.value == (1 if isinstance(call.attrs, Multiply) else 0)).all() else None
    return None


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
    """x / 2 * (1 + erf(x / sqrt(2))) -> gelu(x), and likewise its approximation by tanh"""
    for gate in factors(call)[1]:
        if found := _gelu_gate(gate):
            x, kind = found
            if _is_multiple(call, 0.5, x, gate) and x.checked_type == call.checked_type:
                return Gelu(kind)(x)
    return None


@rule(Subtract)
def recognize_log_softmax(call: Call) -> Expr | None:
    """(x - max(x)) - log(sum(exp(x - max(x)))) -> log_softmax(x)"""
    match call.args:
        case [
            Call(attrs=Subtract(), args=[x, Call(attrs=Max(keepdims=True) as top, args=[source])]) as shifted,
            Call(attrs=Log(), args=[Call(attrs=Sum(keepdims=True) as total, args=[Call(attrs=Exp(), args=[power])])]),
        ] if source is x and power is shifted and x.tensor_type.dtype in dtypes.FLOATS:
            axes = top.axes(x.tensor_type.rank)
            if len(axes) == 1 and axes == total.axes(x.tensor_type.rank):
                return LogSoftmax(axes[0])(x)
    return None


def recognize_layers(body: Expr) -> Expr:
    sharing = Sharing(body)
    rules = Rules(
        _recognize_norm(sharing),
        split_layer_norm,
        drop_neutral_affine,
        recognize_gelu,
        recognize_log_softmax,
        recognize_attention(sharing),
        stretch_bias,
        group_heads,
    )
    return rewrite(body, rules, sharing)
