"""Choosing the template for a product of 8-bit operands, and taking their zero points out of its inner loop.

The sum of `(a - p) * (b - q)` is that of `a * b`, less `p` times the sum of `b`, less `q` times the sum of `a - p`.
With constant weights the second term folds away, and with symmetric ones there is no third.
"""

from typing import Any

import numpy as np

from baton import dims
from baton.dims import Size
from baton.ir import Call, Constant, Expr, const
from baton.kernels.integer.operands import Operand, as_operand
from baton.kernels.integer.templates import DotTile
from baton.kernels.integer.winograd import PATCH, TILE
from baton.kernels.sliding import WIDEST_WINDOW
from baton.kernels.tile import estimate
from baton.ops.convolution import Conv2D, Convolution
from baton.ops.integer import DotConv, DotMatmul, DotWinogradConv, IntegerDepthwiseConv, PackWords
from baton.ops.matmul import BatchMatmul
from baton.ops.packed import PackPanels
from baton.ops.qnn.parameters import is_zero
from baton.ops.reduction import Sum
from baton.ops.shape import Repeat, reshape, transpose
from baton.target import Target

_WEIGHT_TRANSFORM, _PATCH_TRANSFORM = 4, 400
_MOST_DEPTHWISE_TAPS = 2**24 // 255**2  # Float32 holds their sum exactly.


def operand_dtype(target: Target) -> str:
    """What the target's dot product takes on its left. Widening avoids `pmaddubsw`, which saturates."""
    if "dotprod" in target.features:
        return "int8"
    return "uint8" if {"avxvnni", "avx512vnni"} & {*target.features} and _has_wide_dot(target) else "int16"


def _has_wide_dot(target: Target) -> bool:
    return "avx512vnni" in target.features or target.vector_bytes < 64


def prepare_integers(call: Call, target: Target) -> Expr | None:
    """A plain matrix product or channels-last convolution on the integer templates, if its operands are 8-bit."""
    if call.tensor_type.dtype != "int32" or target.arch not in ("x86_64", "aarch64") or target.lanes("int32") < 4:
        return None
    data, weight = call.args
    is_matmul, rank = isinstance(call.attrs, BatchMatmul), call.tensor_type.rank
    left = as_operand(data, (-1,) if is_matmul else tuple(range(-rank, 0)))
    right = left and as_operand(weight, (-2,) if is_matmul else tuple(range(-rank, -1)))
    if not left or not right:
        return None
    if is_matmul:
        return _matmul(call, left, right.stored_as("int8"), target)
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
    right = Operand(reshape(right.values, (1, *weight.tensor_type.shape)), right.zero_point, right.bounded)
    return reshape(_convolution(image, left, right, target), call.tensor_type.shape)


def _group(values: Expr) -> int:
    return 2 if values.tensor_type.dtype == "int16" else 4


def _width(target: Target, rows: Size, columns: Size) -> int:
    return DotTile.choose(target, "int32", rows, columns).width


def _less_zero_point(sums: Expr, left: Operand, weight: Expr, depth_axes: tuple[int, ...]) -> Expr:
    if is_zero(left.zero_point):
        return sums
    return sums - left.zero_point * Sum(depth_axes, keepdims=True)(weight.astype("int32"))


def _matmul(call: Call, given: Operand, right: Operand, target: Target) -> Expr:
    left, (*rows, columns) = given.stored_as(operand_dtype(target)), call.tensor_type.shape
    width = _width(target, dims.product(rows) if right.values.tensor_type.rank == 2 else rows[-1], columns)
    panels = PackPanels(width)(PackWords(_group(left.values))(right.values))
    sums = _less_zero_point(DotMatmul(columns)(left.values, panels), left, right.values, (-2,))
    if is_zero(right.zero_point):
        return sums
    return sums - right.zero_point * Sum((-1,), keepdims=True)(left.values.astype("int32") - left.zero_point)


def _convolution(attrs: Convolution, left: Operand, right: Operand, target: Target) -> Expr:
    *size, inputs, outputs = shape = right.values.tensor_type.concrete_shape
    fields: dict[str, Any] = {name: attrs[name] for name in ("strides", "dilation", "padding", "groups")}
    conv = DotConv(tuple(size), channels=outputs, **fields)
    is_depthwise = len(size) == 2 and inputs == 1 and conv.groups > 1 and right.bounded
    if is_depthwise and size[1] <= WIDEST_WINDOW and size[0] * size[1] <= _MOST_DEPTHWISE_TAPS:
        return _depthwise(conv, left, right)
    right = right.stored_as("int8")
    sums = _filtered(conv, left, right.values, target)
    if is_zero(right.zero_point):
        return sums
    ones = const(np.ones((*shape[:-1], conv.groups), np.int8))
    totals = _filtered(conv.replace(channels=conv.groups), left, ones, target)
    return sums - right.zero_point * (Repeat(outputs // conv.groups, -1)(totals) if conv.groups > 1 else totals)


def _depthwise(conv: DotConv, left: Operand, right: Operand) -> Expr:
    copies = conv.channels // conv.groups
    data = left.values if copies == 1 else Repeat(copies, -1)(left.values)
    weight = right.values if is_zero(right.zero_point) else right.stored_as("int16").values
    depthwise = IntegerDepthwiseConv.adopt(conv).replace(groups=conv.channels)
    return depthwise(data, weight, left.zero_point.astype(data.tensor_type.dtype))


def _filtered(conv: DotConv, given: Operand, weight: Expr, target: Target) -> Expr:
    """The convolution of `given` with the int8 `weight`."""
    (images, *spatial, _), (*_, inputs, outputs) = given.values.tensor_type.shape, weight.tensor_type.shape
    shape, columns = conv.window.output_shape(spatial), outputs // conv.groups
    rows, patches = (images * dims.product(dims.ceildiv(size, step) for size in shape) for step in (1, TILE))
    if _allows_winograd(conv, weight) and _winograd_pays(target, *map(estimate, (rows, patches, inputs, outputs))):
        conv, left, group, rows = DotWinogradConv.adopt(conv), given.stored_as("int8"), 2, patches
    else:
        left = given.stored_as(operand_dtype(target))
        group = _group(left.values)
    words = PackWords(group)(reshape(weight, (*conv.depth(inputs, group), outputs)))
    by_group = transpose(reshape(words, (words.tensor_type.size // outputs, conv.groups, columns)), (1, 0, 2))
    panels = PackPanels(_width(target, rows, columns))(by_group)
    sums = conv(left.values, panels, left.zero_point.astype(left.values.tensor_type.dtype))
    return _less_zero_point(sums, left, weight, tuple(range(weight.tensor_type.rank - 1)))


def _allows_winograd(conv: DotConv, weight: Expr) -> bool:
    if conv.kernel_size != (3, 3) or {conv.groups, *conv.strides, *conv.dilation} != {1}:
        return False
    if not isinstance(weight, Constant) or weight.value.shape[2] % 2:
        return False
    return bool(128 * np.abs(weight.value.astype(np.int16)).sum((0, 1, 2)).max() < 2**25)


def _winograd_pays(target: Target, pixels: int, patches: int, inputs: int, outputs: int) -> bool:
    """Costs are in int16 dot products, for a pair of inputs and a vector of outputs."""
    direct = 9 * pixels * {"int16": 1, "uint8": 1 / 2, "int8": 1 / 4}[operand_dtype(target)]
    transforms = PATCH**2 * _WEIGHT_TRANSFORM + patches * _PATCH_TRANSFORM * (1 / inputs + 1 / outputs)
    return PATCH**2 * patches + transforms < direct
