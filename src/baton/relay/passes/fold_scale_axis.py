"""Moving a constant factor for each channel into the weights of a convolution or a dense layer.

Backward, the factor goes to the layers that made the value; forward, to those that use it. On the way it passes
additions of a bias and, if it is positive, ReLUs. Weights may be any expression, and nothing is folded to a constant.
"""

from typing import NamedTuple

import numpy as np

from baton.base import dims, dtypes
from baton.compiler.passes.matching import REGROUPABLE, operands, with_trailing_axes
from baton.ir import Call, Expr, Sharing, located, post_order
from baton.ops.activation import LeakyRelu, Relu
from baton.ops.binary import Add, Multiply, Subtract
from baton.ops.convolution import BiasAdd, Convolution
from baton.ops.interpreter import StaticValues
from baton.ops.layouts import Layout
from baton.ops.matmul import Dense
from baton.ops.shape import Reshape, Squeeze

Axes = tuple[int, ...]
_SMALLEST_DIVISOR = 2.0**-20  # A bias that is divided by less may overflow.


class _Terms(NamedTuple):
    """The factors that a value can take: along which axes, and how restricted."""

    axes: Axes
    positive: bool = False
    invertible: bool = False


def _both(a: _Terms | None, b: _Terms | None) -> _Terms | None:
    if not a or not b or a.axes != b.axes:
        return None
    return _Terms(a.axes, a.positive or b.positive, a.invertible or b.invertible)


class _Channels(NamedTuple):
    """Where one set of channels lies in a layer's data or result, and in its weight."""

    tensor: Axes
    weight: Axes


def _sizes(expr: Expr, axes: Axes) -> list[dims.Size]:
    return [expr.tensor_type.shape[axis] for axis in axes]


def _channels(layer: Expr, *, inputs: bool) -> _Channels | None:
    if not isinstance(layer, Call) or not isinstance(attrs := layer.attrs, Convolution | Dense):
        return None
    (data, weight), dtype = layer.args, layer.tensor_type.dtype
    if dtype not in REGROUPABLE or any(arg.tensor_type.dtype != dtype for arg in layer.args):
        return None
    tensor = data if inputs else layer
    if isinstance(attrs, Dense):
        found = _Channels((tensor.tensor_type.rank - 1,), (int(inputs),))
    else:
        # With a group for each channel, an input channel is as good as the output channel that it makes.
        depthwise = attrs.channels_of(data.tensor_type.shape, weight.tensor_type.shape) == (attrs.groups,) * 2
        if inputs and attrs.groups != 1 and not depthwise:
            return None
        found = _Channels(
            tuple(Layout(attrs.data_layout if inputs else attrs.result_layout).positions("C")),
            tuple(Layout(attrs.kernel_layout).positions("I" if inputs and attrs.groups == 1 else "O")),
        )
    counts = [dims.product(_sizes(x, axes)) for x, axes in zip((tensor, weight), found, strict=True)]
    in_order = all(list(axes) == sorted(axes) for axes in found)
    return found if in_order and isinstance(counts[0], int) and counts[0] == counts[1] else None


def _varies_along(small: Expr, large: Expr, axes: Axes) -> bool:
    """Whether `small` is a scalar, or has one value for each position along `axes` of `large`."""
    shape, full = small.tensor_type.shape, large.tensor_type.shape
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(full))
    skipped = len(full) - len(shape)
    return not shape or (0 <= skipped <= axes[0] and shape == wanted[skipped:])


def _spread(scale: Expr, over: Expr, axes: Axes) -> Expr:
    """`scale`, which has no other axes, shaped to broadcast along `axes` of `over`."""
    shape, rank = over.tensor_type.shape, scale.tensor_type.rank
    if rank == 0:
        return scale
    if rank == len(axes) == 1:
        return with_trailing_axes(scale, len(shape) - 1 - axes[0])
    return Reshape(tuple(size if axis in axes else 1 for axis, size in enumerate(shape)))(scale)


def _is_bias(call: Call, side: int, axes: Axes) -> bool:
    """Whether argument `side` of `call` is added to or subtracted from the other, and varies along `axes` only."""
    if isinstance(call.attrs, BiasAdd):
        return side == 1 and axes == (call.attrs.axis % call.tensor_type.rank,)
    if not isinstance(call.attrs, Add | Subtract):
        return False
    return call.args[1 - side].checked_type == call.checked_type and _varies_along(call.args[side], call, axes)


class _Scale(NamedTuple):
    value: Expr
    axes: Axes

    def for_bias(self, call: Call) -> Expr:
        return self.value if isinstance(call.attrs, BiasAdd) else _spread(self.value, call, self.axes)

    def into(self, weight: Expr, channels: _Channels) -> Expr:
        return weight * _spread(self.value, weight, channels.weight)


def _take_scale(call: Expr, factor: Expr, terms: _Terms | None, values: StaticValues) -> _Scale | None:
    """`factor` of the product `call`, if it is known and meets `terms`. An infinite one would turn sums into NaN."""
    if not terms or not _varies_along(factor, call, terms.axes) or (value := values(factor)) is None:
        return None
    value = dtypes.widen(value)
    if not np.isfinite(value).all() or (terms.positive and (value <= 0).any()):
        return None
    if terms.invertible and (np.abs(value) < _SMALLEST_DIVISOR).any():
        return None
    skipped = call.tensor_type.rank - value.ndim
    others = tuple(axis for axis in range(value.ndim) if axis + skipped not in terms.axes)
    with located(call.span):
        return _Scale(Squeeze(others)(factor) if others else factor, terms.axes)


def _scalings(node: Expr) -> list[tuple[Expr, Expr]]:
    """The ways to read `node` as a value times a factor that leaves its type as it is."""
    return [(x, factor) for x, factor in operands(node, Multiply) if x.checked_type == node.checked_type]


def _absorbed(call: Call, terms: dict[Expr, _Terms]) -> tuple[_Terms | None, list[int]]:
    """The factors that `call` can pass back, given those of its arguments, and to which arguments."""
    if channels := _channels(call, inputs=False):
        return _Terms(channels.tensor), []
    found = [terms.get(arg) for arg in call.args]
    if isinstance(call.attrs, Relu | LeakyRelu):
        return found[0] and found[0]._replace(positive=True), [0]
    if isinstance(call.attrs, Add | Subtract | BiasAdd):
        if all(arg.checked_type == call.checked_type for arg in call.args) and (both := _both(*found)):
            return both, [0, 1]
        for side, these in enumerate(found):
            if these and _is_bias(call, 1 - side, these.axes):
                return these, [side]
    return None, []


def fold_scales_backward(body: Expr) -> Expr:
    nodes, sharing, values = post_order(body), Sharing(body), StaticValues()
    terms: dict[Expr, _Terms] = {}
    for node in nodes:
        if isinstance(node, Call) and node not in sharing and (found := _absorbed(node, terms)[0]):
            terms[node] = found
    scales: dict[Expr, _Scale] = {}  # What each node must multiply its result by.
    dropped: dict[Expr, Expr] = {}
    for node in reversed(nodes):
        if isinstance(node, Call) and node in scales:
            scales.update({node.args[side]: scales[node] for side in _absorbed(node, terms)[1]})
        for x, factor in _scalings(node):
            if node not in dropped and (scale := _take_scale(node, factor, terms.get(x), values)):
                scales[x], dropped[node] = scale, x
    done: dict[Expr, Expr] = {}
    for node in nodes:
        children = [done[child] for child in node.children]
        if isinstance(node, Call) and (scale := scales.get(node)):
            with located(node.span):
                if channels := _channels(node, inputs=False):
                    children[1] = scale.into(children[1], channels)
                else:
                    children = [done[arg] if arg in scales else done[arg] * scale.for_bias(node) for arg in node.args]
        done[node] = done[dropped[node]] if node in dropped else node.with_children(children)
    return done[body]


def _accepted(node: Expr, terms: _Terms | None) -> tuple[_Terms | None, int]:
    """The factors that `node` can take from one of its arguments, given those that all its users take from it."""
    if channels := _channels(node, inputs=True):
        return _Terms(channels.tensor), 0
    if terms and isinstance(node, Call):
        if isinstance(node.attrs, Relu | LeakyRelu):
            return terms._replace(positive=True), 0
        for side in (0, 1):
            if _is_bias(node, 1 - side, terms.axes):
                return terms._replace(invertible=True), side
    return None, 0


def fold_scales_forward(body: Expr) -> Expr:
    nodes, values = post_order(body), StaticValues()
    terms: dict[Expr, _Terms | None] = {body: None}
    for node in reversed(nodes):
        accepted, side = _accepted(node, terms[node])
        for index, child in enumerate(node.children):
            these = accepted if index == side else None
            terms[child] = _both(these, terms.get(child, these))
    owed: dict[Expr, _Scale] = {}  # The factor that is missing from each node's replacement.
    done: dict[Expr, Expr] = {}
    for node in nodes:
        children = [done[child] for child in node.children]
        if isinstance(node, Call) and (scale := next((owed[arg] for arg in node.args if arg in owed), None)):
            with located(node.span):
                if channels := _channels(node, inputs=True):
                    children[1] = scale.into(children[1], channels)
                else:
                    children = [done[arg] if arg in owed else done[arg] / scale.for_bias(node) for arg in node.args]
                    owed[node] = scale
        done[node] = node.with_children(children)
        for x, factor in _scalings(node):
            if node not in owed and (scale := _take_scale(node, factor, terms[node], values)):
                owed[node], done[node] = scale, done[x]
    return done[body]
