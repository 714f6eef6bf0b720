"""Choosing the template for a product of 8-bit operands, and taking their zero points out of its inner loop.

The sum of `(a - p) * (b - q)` is that of `a * b`, less `p` times the sum of `b`, less `q` times the sum of `a - p`.
With constant weights the second term folds away, and with symmetric ones there is no third.
"""

from typing import Any, NamedTuple

import numpy as np

from baton import dims, dtypes
from baton.dims import Size
from baton.dtypes import BYTES
from baton.ir import Call, Constant, Expr, const
from baton.kernels.integer.operands import Operand, as_operand
from baton.kernels.integer.saturation import risky_pairs, separated
from baton.kernels.integer.templates import DotTile
from baton.kernels.integer.winograd import PATCH, TILE
from baton.kernels.sliding import WIDEST_WINDOW
from baton.kernels.tile import estimate
from baton.ops.convolution import CONVOLUTIONS, Conv2D, Convolution
from baton.ops.integer import DotConv, DotMatmul, DotWinogradConv, IntegerDepthwiseConv, PackWords
from baton.ops.matmul import BatchMatmul
from baton.ops.packed import PackPanels
from baton.ops.padding import Pad
from baton.ops.qnn.parameters import is_zero
from baton.ops.reduction import Sum
from baton.ops.shape import Repeat, reshape, transpose
from baton.target import Target

_MOST_DEPTHWISE_TAPS = 2**24 // 255**2  # Float32 holds their sum exactly.
_MOST_SEPARATED = 0.2  # Of the depth: what it is worth adding to it to make `pmaddubsw` safe.
_WEIGHT_TRANSFORM, _PATCH_TRANSFORM = 4, 400  # What Winograd's transforms cost, in dot products of pairs.


class _Instruction(NamedTuple):
    dtype: str  # Of its left operand.
    cost: float  # For each product, against `pmaddwd`.
    small_weights: bool = False

    @property
    def group(self) -> int:
        return 2 if self.dtype == "int16" else 4


def _instruction(target: Target, small_weights: bool) -> _Instruction:
    if "dotprod" in target.features:
        return _Instruction("int8", 1 / 4)
    if "avx512vnni" in target.features or ("avxvnni" in target.features and target.vector_bytes < 64):
        return _Instruction("uint8", 1 / 2)
    return (
        _Instruction("uint8", 3 / 4, True) if small_weights and "ssse3" in target.features else _Instruction("int16", 1)
    )


def activation_dtype(target: Target) -> str:
    """The 8-bit type that the target's products take with the least work."""
    return "uint8" if target.arch == "x86_64" else "int8"


def prepare_integers(call: Call, target: Target) -> Expr | None:
    """A plain matrix product or channels-last convolution on the integer templates, if its operands are 8-bit.

    For a scalar target it stays a plain operator, of the 8-bit values alone.
    """
    if call.tensor_type.dtype != "int32" or (target.scalar and all(x.tensor_type.dtype in BYTES for x in call.args)):
        return None
    data, weight = call.args
    is_matmul, rank = isinstance(call.attrs, BatchMatmul), call.tensor_type.rank
    left = as_operand(data, (-1,) if is_matmul else tuple(range(-rank, 0)))
    right = left and as_operand(weight, (-2,) if is_matmul else tuple(range(-rank, -1)))
    if not left or not right:
        return None
    if is_matmul:
        return _matmul(call, left, right.stored_as("int8"), target)
    if _is_pointwise(call) and not target.scalar:
        matrix = _reshaped(right.values, weight.tensor_type.shape[-2:])
        return _matmul(call, left, Operand(matrix, right.zero_point, right.bounded).stored_as("int8"), target)
    if not left.bounded or not all(isinstance(size, int) and size for size in weight.tensor_type.shape):
        return None
    left = Operand(left.values, reshape(left.zero_point, ()))
    if call.attrs.rank > 1:
        return _convolution(call.attrs, left, right, target)
    signal = call.attrs  # A signal is an image of one row.
    before, after = signal.padding
    image = Conv2D((1, *signal.strides), (0, before, 0, after), (1, *signal.dilation), signal.groups)
    images, *rest = data.tensor_type.shape
    left = Operand(reshape(left.values, (images, 1, *rest)), left.zero_point)
    right = Operand(_reshaped(right.values, (1, *weight.tensor_type.shape)), right.zero_point, right.bounded)
    return reshape(_convolution(image, left, right, target), call.tensor_type.shape)


def _is_pointwise(call: Call) -> bool:
    conv, size = call.attrs, call.args[1].tensor_type.shape[:-2]
    return {conv.groups, *conv.strides, *size} == {1} and all(width == 0 for width in conv.padding)


def _reshaped(weight: Expr, shape: dims.Shape) -> Expr:
    """A constant stays one, so that the choice can go by its values."""
    shaped = reshape(weight, shape)
    return Constant(weight.value.reshape(shaped.tensor_type.concrete_shape)) if isinstance(weight, Constant) else shaped


def _panels(words: Expr, target: Target, rows: Size) -> Expr:
    return PackPanels(DotTile.choose(target, "int32", rows, words.tensor_type.shape[-1]).width)(words)


def _less_zero_point(sums: Expr, left: Operand, weight: Expr, depth_axes: tuple[int, ...]) -> Expr:
    if is_zero(left.zero_point):
        return sums
    return sums - left.zero_point * Sum(depth_axes, keepdims=True)(weight.astype("int32"))


def _matmul(call: Call, left: Operand, right: Operand, target: Target) -> Expr:
    weight, (*outer, columns) = right.values, call.tensor_type.shape
    if target.scalar:
        sums: Expr = call.attrs.replace(out_dtype="int32")(left.values, weight)
    else:
        known = weight.value if isinstance(weight, Constant) else None
        dot = _instruction(
            target, known is not None and 2 * len(risky_pairs(known)) <= _MOST_SEPARATED * known.shape[-2]
        )
        left, rows = left.stored_as(dot.dtype), dims.product(outer) if weight.tensor_type.rank == 2 else outer[-1]
        data, weight = (
            separated(left.values, known) if known is not None and dot.small_weights else (left.values, weight)
        )
        sums = DotMatmul(columns, dot.small_weights)(data, _panels(PackWords(dot.group)(weight), target, rows))
    sums = _less_zero_point(sums, left, right.values, (-2,))
    if is_zero(right.zero_point):
        return sums
    return sums - right.zero_point * Sum((-1,), keepdims=True)(left.values.astype("int32") - left.zero_point)


def _convolution(attrs: Convolution, left: Operand, right: Operand, target: Target) -> Expr:
    *size, inputs, outputs = shape = right.values.tensor_type.concrete_shape
    fields: dict[str, Any] = {name: attrs[name] for name in ("strides", "dilation", "padding", "groups")}
    conv = DotConv(tuple(size), channels=outputs, **fields)
    is_depthwise = len(size) == 2 and inputs == 1 and conv.groups > 1 and right.bounded and not target.scalar
    if is_depthwise and size[1] <= WIDEST_WINDOW and size[0] * size[1] <= _MOST_DEPTHWISE_TAPS:
        return _depthwise(conv, left, right)
    right, filtered = right.stored_as("int8"), _plainly_filtered if target.scalar else _filtered
    sums = filtered(conv, left, right.values, target)
    if is_zero(right.zero_point):
        return sums
    ones = const(np.ones((*shape[:-1], conv.groups), np.int8))
    totals = filtered(conv.replace(channels=conv.groups), left, ones, target)
    return sums - right.zero_point * (Repeat(outputs // conv.groups, -1)(totals) if conv.groups > 1 else totals)


def _depthwise(conv: DotConv, left: Operand, right: Operand) -> Expr:
    copies = right.values.tensor_type.concrete_shape[-1] // conv.groups
    data = left.values if copies == 1 else Repeat(copies, -1)(left.values)
    weight = right.values if is_zero(right.zero_point) else right.stored_as("int16").values
    return IntegerDepthwiseConv.adopt(conv).replace(groups=conv.channels)(data, weight, left.fill)


def _plainly_filtered(conv: DotConv, left: Operand, weight: Expr, target: Target) -> Expr:
    window, kind = conv.window, CONVOLUTIONS[len(conv.kernel_size)]
    widths = (0, 0), *zip(window.before, window.after, strict=True), (0, 0)
    plain = kind(conv.strides, 0, conv.dilation, conv.groups, out_dtype="int32")
    plain = plain.replace(data_layout=plain.plain_data, kernel_layout=plain.plain_kernel)
    sums = plain(Pad(widths)(left.values, left.fill) if any(conv.padding) else left.values, weight)
    return _less_zero_point(sums, left, weight, tuple(range(kind.rank + 1)))


def _filtered(conv: DotConv, left: Operand, weight: Expr, target: Target) -> Expr:
    """The convolution of `left` with the int8 `weight`."""
    (images, *spatial, _), (*size, inputs, outputs) = left.values.tensor_type.shape, weight.tensor_type.shape
    shape, runs = conv.window.output_shape(spatial), _reshaped(weight, (*conv.depth(inputs, 4), outputs))
    dot = _instruction(target, isinstance(runs, Constant) and not len(risky_pairs(runs.value)))
    rows, patches = (images * dims.product(dims.ceildiv(n, step) for n in shape) for step in (1, TILE))
    winograd = _winograd_cost(*map(estimate, (patches, inputs, outputs)))
    if winograd < 9 * estimate(rows) * dot.cost and _allows_winograd(conv, left.values.tensor_type.dtype, weight):
        conv, group, rows = DotWinogradConv.adopt(conv), 2, patches
    else:
        conv, left, group = conv.replace(small_weights=dot.small_weights), left.stored_as(dot.dtype), dot.group
    words = PackWords(group)(reshape(weight, (*conv.depth(inputs, group), outputs)))
    by_group = reshape(words, (words.tensor_type.size // outputs, conv.groups, outputs // conv.groups))
    sums = conv(left.values, _panels(transpose(by_group, (1, 0, 2)), target, rows), left.fill)
    return _less_zero_point(sums, left, weight, tuple(range(len(size) + 1)))


def _winograd_cost(patches: int, inputs: int, outputs: int) -> float:
    """For a pair of inputs and a vector of outputs."""
    return PATCH**2 * (patches + _WEIGHT_TRANSFORM) + patches * _PATCH_TRANSFORM * (1 / inputs + 1 / outputs)


def _allows_winograd(conv: DotConv, dtype: str, weight: Expr) -> bool:
    plain = conv.kernel_size == (3, 3) and {conv.groups, *conv.strides, *conv.dilation} == {1}
    if not plain or not isinstance(weight, Constant) or weight.value.shape[2] % 2:
        return False
    positive, negative = (weight.value.clip(*side).sum((0, 1, 2), np.int64) for side in ((0, None), (None, 0)))
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    return bool(max((positive * high + negative * low).max(), -(positive * low + negative * high).min()) < 2**25)
