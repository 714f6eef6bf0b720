"""Folding an `nn.pad` into the padding of the convolution or pool that follows it."""

from baton.base import dims, dtypes
from baton.compiler.passes.matching import scalar
from baton.ir import Call, Expr, Rules, rewrite, rule
from baton.ops.convolution import Convolution
from baton.ops.layouts import Layout
from baton.ops.padding import Pad
from baton.ops.pooling import AvgPool, MaxPool
from baton.ops.qnn.products import QuantizedConv2D
from baton.ops.window import spatial_letters


def _total_padding(layer: Convolution | AvgPool | MaxPool, pad: Pad) -> list[dims.Size] | None:
    """The layer's padding with that of `pad` added, if that only lengthens whole spatial axes."""
    layout = Layout(layer.data_layout if isinstance(layer, Convolution) else layer.layout)
    letters = spatial_letters(layer.rank)
    axes = [layout.index(letter) for letter in letters]
    if any(layout.blocks(letter) for letter in letters):
        return None
    if any(pair != (0, 0) for axis, pair in enumerate(pad.pad_width) if axis not in axes):
        return None
    added = [pad.pad_width[axis][side] for side in (0, 1) for axis in axes]
    return [a + b for a, b in zip(layer.padding, added, strict=True)] if all(map(dims.nonnegative, added)) else None


@rule(Convolution, AvgPool, MaxPool)
def absorb_padding(call: Call) -> Expr | None:
    """conv(pad(x, p), padding=q) -> conv(x, padding=p + q), and likewise for pools"""
    layer, (padded, *weights) = call.attrs, call.args
    if not isinstance(padded, Call) or not isinstance(padded.attrs, Pad) or padded.attrs.pad_mode != "constant":
        return None
    data, fill = padded.args
    neutral = dtypes.lowest(data.tensor_type.dtype) if isinstance(layer, MaxPool) else 0
    if scalar(fill) != neutral or (padding := _total_padding(layer, padded.attrs)) is None:
        return None
    folded = layer.replace(padding=padding)
    if isinstance(layer, AvgPool):
        if any(side != 0 for side in layer.padding) and not layer.count_include_pad:
            return None  # One part of the padding would count towards the mean, and the other not.
        folded = folded.replace(count_include_pad=True)
    if isinstance(layer, MaxPool) and neutral == -float("inf") and folded.window.may_see_nothing:
        return None  # A window on a pool's own padding alone gives a finite value.
    result: Expr = folded(data, *weights)
    return result


@rule(QuantizedConv2D)
def absorb_zero_points(call: Call) -> Expr | None:
    """qnn.conv2d(pad(x, p, fill=zero_point), padding=q) -> qnn.conv2d(x, padding=p + q)"""
    padded, weight, zero_point, *rest = call.args
    match padded:
        case Call(attrs=Pad(pad_mode="constant") as pad, args=[data, fill]) if scalar(fill) is not None:
            if scalar(fill) == scalar(zero_point) and (padding := _total_padding(call.attrs.plain(), pad)):
                return QuantizedConv2D.adopt(call.attrs).replace(padding=padding)(data, weight, zero_point, *rest)
    return None


def fold_float_padding(body: Expr) -> Expr:
    """For the compiler, whose integer templates take a padded input as it is."""

    @rule(Convolution, AvgPool, MaxPool)
    def absorb(call: Call) -> Expr | None:
        """conv(pad(x, p), padding=q) -> conv(x, padding=p + q), for floats alone"""
        return absorb_padding.function(call) if call.args[0].tensor_type.dtype in dtypes.FLOATS else None

    return rewrite(body, Rules(absorb))


def fold_padding(body: Expr) -> Expr:
    return rewrite(body, Rules(absorb_padding, absorb_zero_points))
