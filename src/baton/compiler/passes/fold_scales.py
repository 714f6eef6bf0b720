"""Folding a constant scale for each channel into the weights before it. With `expand`, this folds batch norm."""

import numpy as np

from baton.base import dtypes
from baton.compiler.passes.fold_constants import fold_call
from baton.compiler.passes.matching import REGROUPABLE, operands
from baton.ir import Call, Constant, Expr, Rules, Sharing, rewrite, rule
from baton.ops.base import replaced
from baton.ops.binary import Add, Multiply
from baton.ops.convolution import Convolution
from baton.ops.matmul import BatchMatmul
from baton.ops.shape import reshape


def _channel_axes(call: Expr) -> tuple[int, int] | None:
    """Where the output channels are, in the result and in the weight, if `call` has constant float weights."""
    match call:
        case Call(args=[_, Constant() as weight]) if weight.tensor_type.dtype == call.tensor_type.dtype:
            if isinstance(call.attrs, Convolution):
                return call.attrs.result_layout.index("C"), call.attrs.kernel_layout.index("O")
            if isinstance(call.attrs, BatchMatmul):
                return call.tensor_type.rank - 1, weight.tensor_type.rank - 1
    return None


def _scaled(layer: Expr, scale: Constant) -> Expr | None:
    if not (axes := _channel_axes(layer)):
        return None
    (data, weight), rank = layer.children, layer.tensor_type.rank
    shape = (1,) * (rank - scale.value.ndim) + scale.value.shape
    if shape != replaced((1,) * rank, axes[0], scale.value.size):
        return None
    per_channel = reshape(scale, replaced((1,) * weight.tensor_type.rank, axes[1], scale.value.size))
    return layer.with_children([data, weight * per_channel])


def _can_regroup(call: Call, x: Expr, constant: Expr) -> bool:
    """An infinite scale would turn sums into NaN."""
    wide = call.tensor_type.dtype in REGROUPABLE and x.checked_type == call.checked_type
    return wide and isinstance(constant, Constant) and bool(np.isfinite(dtypes.widen(constant.value)).all())


def fold_scales(body: Expr) -> Expr:
    sharing = Sharing(body)

    def biased_layer(expr: Expr) -> tuple[Expr, Expr] | None:
        pairs = operands(expr, Add) if expr not in sharing else ()
        for x, bias in pairs:
            is_layer = _channel_axes(x) and x not in sharing and x.checked_type == expr.checked_type
            if is_layer and isinstance(bias, Constant):
                return x, bias
        return None

    @rule(Multiply)
    def fold_scale(call: Call) -> Expr | None:
        """(conv(x, w) + b) * s -> conv(x, w * s) + b * s"""
        for x, scale in operands(call, Multiply):
            if x not in sharing and isinstance(scale, Constant) and _can_regroup(call, x, scale):
                layer, bias = biased_layer(x) or (x, None)
                if scaled := _scaled(layer, scale):
                    return scaled if bias is None else scaled + bias * scale
        return None

    @rule(Add)
    def merge_biases(call: Call) -> Expr | None:
        """(conv(x, w) + a) + b -> conv(x, w) + (a + b)"""
        for x, second in operands(call, Add):
            if _can_regroup(call, x, second) and (found := biased_layer(x)):
                return found[0] + (found[1] + second)
        return None

    return rewrite(body, Rules(fold_call, fold_scale, merge_biases), sharing)
