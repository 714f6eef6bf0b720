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
    """In the very form that Relay gives it, which users' patterns look for."""
    (data, gamma, beta, mean, variance), attrs = call.args, call.attrs
    type_ = data.tensor_type
    scale = const(1, type_.dtype) / Sqrt()(variance + attrs.epsilon)
    scale = scale * gamma if attrs.scale else scale
    shift = -mean * scale + beta if attrs.center else -mean * scale
    count = type_.rank - 1 - attrs.axis % type_.rank
    return Tuple([data * with_trailing_axes(scale, count) + with_trailing_axes(shift, count), mean, variance])


@rule(Dropout)
def keep_everything(call: Call) -> Expr | None:
    return Tuple([call.args[0], OnesLike()(call.args[0])])


@rule(LayerNorm)
def spell_out_layer_norm(call: Call) -> Expr | None:
    attrs, (data, gamma, beta) = call.attrs, call.args
    result: Expr = attrs.rescaled(attrs.standardized(data, [attrs.axis]), gamma, beta)
    return result


@rule(InstanceNorm, GroupNorm, L2Normalize)
def expand_norm(call: Call) -> Expr | None:
    """Groups take a reshape, which cannot name a size that is `Any`."""
    unnamed = isinstance(call.attrs, GroupNorm) and ANY in call.tensor_type.shape
    return None if unnamed else expand_operator.function(call)


def simplify_inference(body: Expr) -> Expr:
    return rewrite(body, Rules(scale_and_shift, keep_everything, spell_out_layer_norm, expand_norm, take_field))
