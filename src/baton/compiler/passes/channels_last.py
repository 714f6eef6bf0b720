"""Putting the channels last, where the templates want them.

Each convolution is wrapped in transposes. The one after it then sinks through the operators that follow, until it
cancels against the one before the next convolution. In the rules, `last` and `first` are the transposes that
put the channels there.
"""

from functools import partial

from baton.base.target import Target
from baton.compiler.kernels import planar
from baton.compiler.passes.matching import is_call
from baton.compiler.passes.simplify import SHAPE_RULES, permutation
from baton.ir import Call, Constant, Expr, Rules, Tuple, rewrite, rule
from baton.ops.activation import AlongAxis
from baton.ops.convolution import Convolution
from baton.ops.elementwise import Elementwise
from baton.ops.histogram import Histogram
from baton.ops.normalization import LocalResponseNorm, Standardize
from baton.ops.padding import Dilate, Pad
from baton.ops.pooling import Pooling
from baton.ops.reduction import Reduction
from baton.ops.relayout import Relayout
from baton.ops.resampling import Blend
from baton.ops.shape import Reshape, Transpose, reshape, transpose, with_rank
from baton.ops.slicing import Concatenate, StridedSlice
from baton.ops.window import relayout


@rule(Convolution)
def put_channels_last(call: Call) -> Expr | None:
    """conv(x, weight) -> first(conv(last(x), transpose(weight)))"""
    conv: Convolution = call.attrs
    plain = conv.replace(data_layout=conv.plain_data, kernel_layout=conv.plain_kernel, out_layout="")
    if plain == conv:
        return None
    data = transpose(call.args[0], relayout(conv.data_layout, plain.data_layout))
    weight = transpose(call.args[1], relayout(conv.kernel_layout, plain.kernel_layout))
    return transpose(plain(data, weight), relayout(plain.data_layout, conv.result_layout))


def _channels_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _channels_last(rank: int) -> tuple[int, ...]:
    """At rank 3 this is the same permutation as its inverse. The negative axis tells the two apart."""
    return (0, *range(2, rank), 1 - rank)


def _was_channels_last(expr: Expr, rank: int) -> bool:
    """Not true of a transpose into channels last, or two operands would hand one back and forth for ever."""
    if not isinstance(expr, Call) or not isinstance(expr.attrs, Transpose) or rank <= 2:
        return False
    return permutation(expr) == _channels_first(rank) and expr.attrs.axes != _channels_last(rank)


def _to_channels_last(expr: Expr, rank: int) -> Expr:
    """`expr` may have fewer axes, as an operand that broadcasts."""
    if expr.tensor_type.size == 1 and not _was_channels_last(expr, rank):
        return reshape(expr, ())
    return transpose(with_rank(expr, rank), _channels_last(rank))


def _is_planar(expr: Expr, depth: int = 3) -> bool:
    """Whether it comes from a convolution that stayed channels first, as its neighbours probably did too."""
    if depth and is_call(expr, Elementwise):
        return any(_is_planar(child, depth - 1) for child in expr.children)
    return is_call(expr, planar.PlanarConvolution)


@rule(Elementwise)
def sink_through_elementwise(call: Call) -> Expr | None:
    """first(x) + y -> first(x + last(y))"""
    result = call.tensor_type
    moved = [arg for arg in call.args if _was_channels_last(arg, result.rank)]
    stays = [
        a for a in call.args if a not in moved and not isinstance(a, Constant) and a.tensor_type.size == result.size
    ]
    if not moved or (stays and all(arg.tensor_type.size != result.size for arg in moved)):
        return None
    if any(map(_is_planar, stays)):
        return None
    return transpose(
        call.attrs(*(_to_channels_last(arg, result.rank) for arg in call.args)), _channels_first(result.rank)
    )


# Others could take a transpose too, but would lose the rows that their kernels work on.
@rule(AlongAxis, Blend, Concatenate, Dilate, LocalResponseNorm, Pad, Pooling, Reduction, Standardize, StridedSlice)
def sink_through_operator(call: Call) -> Expr | None:
    """pool(first(x)) -> first(pool(x)), with its axes renumbered"""
    if isinstance(call.attrs, StridedSlice) and not call.attrs.axes:
        return None
    data, *rest = call.args
    parts, rank = data.fields if isinstance(data, Tuple) else (data,), call.tensor_type.rank
    if not any(_was_channels_last(part, rank) for part in parts):
        return None
    permuted = call.attrs.with_layout(Relayout.undoing(_channels_first(rank), parts[0].tensor_type.shape))
    if permuted is None:
        return None
    moved = [transpose(part, _channels_last(rank)) for part in parts]
    return transpose(permuted(Tuple(moved) if isinstance(data, Tuple) else moved[0], *rest), _channels_first(rank))


@rule(Reshape)
def sink_through_flattening(call: Call) -> Expr | None:
    """reshape(first(x), [n, c, h * w]) -> first(reshape(x, [n, h * w, c]))

    Images become sequences of pixels so, on their way into a transformer.
    """
    [data], shape = call.args, call.tensor_type.shape
    rank = data.tensor_type.rank
    if not _was_channels_last(data, rank) or len(shape) < 3 or shape[:2] != data.tensor_type.shape[:2]:
        return None
    return transpose(reshape(data.children[0], (shape[0], *shape[2:], shape[1])), _channels_first(len(shape)))


@rule(Standardize)
def standardize_in_groups(call: Call) -> Expr | None:
    """standardize(reshape(x, [n, groups, -1])) -> reshape(standardize(x, groups), [n, groups, -1])

    The reshape would stop a transpose, and hide the channels from the scale and the shift that follow.
    """
    [grouped], norm, shape = call.args, call.attrs, call.tensor_type.shape
    if not is_call(grouped, Reshape) or norm.groups != 1 or norm.axes != tuple(range(2, len(shape))):
        return None
    [x] = grouped.children
    match shape, x.tensor_type.shape:
        case (samples, int(groups), *_), (batch, int(channels), _, *_) if samples == batch and groups:
            rank = x.tensor_type.rank
            if channels % groups == 0 and (groups < channels or _was_channels_last(x, rank)):
                return reshape(norm.replace(axes=tuple(range(1, rank)), groups=groups, group_axis=1)(x), shape)
    return None


@rule(Histogram)
def count_in_any_order(call: Call) -> Expr | None:
    """histogram(transpose(x)) -> histogram(x)"""
    match call.args:
        case [Call(attrs=Transpose(), args=[x]) as moved, histograms]:
            axis = call.attrs.axis
            return Histogram(None if axis is None else permutation(moved)[axis], call.attrs.masks)(x, histograms)
    return None


def keep_planes(body: Expr, target: Target) -> Expr:
    """A convolution of a few channels stays channels first."""
    return rewrite(body, Rules(rule(Convolution)(partial(planar.choose, target=target))))


def choose_layouts(body: Expr) -> Expr:
    sinking = (sink_through_elementwise, sink_through_operator, sink_through_flattening, count_in_any_order)
    return rewrite(body, Rules(*SHAPE_RULES, put_channels_last, standardize_in_groups, *sinking))
