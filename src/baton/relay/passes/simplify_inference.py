"""Replacing the layers that differ between training and inference, and the other norms, by plain arithmetic."""

from baton.base.dims import ANY
from baton.compiler.passes.expand import expand_operator, take_field
from baton.compiler.passes.matching import with_trailing_axes
from baton.ir import Call, Expr, Rules, Tuple, const, rewrite, rule
from baton.ops.dropout import Dropout
from baton.ops.like import OnesLike
from baton.ops.normalization import BatchNorm, GroupNorm, InstanceNorm, L2Normalize, LayerNorm
from baton.ops.unary import Sqrt


@rule(BatchNorm)
def scale_and_shift(call: Call) -> Expr | None:
    """batch_norm(x) -> (x * scale + shift, mean, variance)

    In the very form that Relay gives it, which users' patterns look for.
    """
    (data, gamma, beta, mean, variance), attrs = call.args, call.attrs
    type_ = data.tensor_type
    scale = const(1, type_.dtype) / Sqrt()(variance + attrs.epsilon)
    scale = scale * gamma if attrs.scale else scale
    shift = -mean * scale + beta if attrs.center else -mean * scale
    count = type_.rank - 1 - attrs.axis % type_.rank
    return Tuple([data * with_trailing_axes(scale, count) + with_trailing_axes(shift, count), mean, variance])


@rule(Dropout)
def drop_dropout(call: Call) -> Expr | None:
    """dropout(x) -> (x, ones_like(x))"""
    return Tuple([call.args[0], OnesLike()(call.args[0])])


@rule(LayerNorm)
def expand_layer_norm(call: Call) -> Expr | None:
    """layer_norm(x) -> (x - mean(x)) / sqrt(variance(x) + epsilon) * gamma + beta"""
    attrs, (data, gamma, beta) = call.attrs, call.args
    result: Expr = attrs.rescaled(attrs.standardized(data, [attrs.axis]), gamma, beta)
    return result


@rule(InstanceNorm, GroupNorm, L2Normalize)
def expand_norm(call: Call) -> Expr | None:
    """instance_norm(x), group_norm(x), l2_normalize(x) -> the arithmetic that defines each

    Groups take a reshape, which cannot name a size that is `Any`.
    """
    unnamed = isinstance(call.attrs, GroupNorm) and ANY in call.tensor_type.shape
    return None if unnamed else expand_operator.function(call)


def simplify_inference(body: Expr) -> Expr:
    return rewrite(body, Rules(scale_and_shift, drop_dropout, expand_layer_norm, expand_norm, take_field))
