"""Taking the zero points out of products of 8-bit operands, which leaves plain products of bytes.

The sum of `(a - p) * (b - q)` is that of `a * b`, less `p` times the sum of `b`, less `q` times the sum of `a - p`.
With constant weights the second term folds away, and with symmetric ones there is no third.
"""

import numpy as np

from baton import ir
from baton.base.dtypes import BYTES
from baton.base.target import Target
from baton.compiler.passes.expand import expand_operator
from baton.compiler.passes.integer_operands import IntegerOperand, as_operand
from baton.compiler.passes.matching import operands
from baton.compiler.passes.simplify import SHAPE_RULES, drop_neutral_operand
from baton.ir import Call, Constant, Expr, Rules, const, rewrite, rule
from baton.ops.binary import Add, Subtract
from baton.ops.convolution import Convolution
from baton.ops.matmul import BatchMatmul
from baton.ops.padding import Pad
from baton.ops.qnn.parameters import is_zero
from baton.ops.reduction import Sum
from baton.ops.shape import Repeat, reshape


@rule(Add)
def merge_offsets(call: Call) -> Expr | None:
    """(sums - c) + bias -> sums + (bias - c)"""
    for difference, bias in operands(call, Add) if call.tensor_type.dtype == "int32" else ():
        match difference, bias:
            case Call(attrs=Subtract(), args=[sums, Constant() as term]), Constant():
                return sums + (bias - term) if sums.checked_type == call.checked_type else None
    return None


def separate_zero_points(body: Expr, target: Target) -> Expr:
    @rule(BatchMatmul, Convolution)
    def separate(call: Call) -> Expr | None:
        """(a - p) @ (b - q) -> a @ b - p * sum(b) - q * sum(a - p)"""
        (data, weight), rank = call.args, call.tensor_type.rank
        widens = _is_depthwise(call) and isinstance(weight, Constant) and not target.scalar
        taken = BYTES if target.scalar else ("int8", "int16") if widens else ("int8",)
        if call.tensor_type.dtype != "int32" or (data.tensor_type.dtype in BYTES and weight.tensor_type.dtype in taken):
            return None
        is_matmul = isinstance(call.attrs, BatchMatmul)
        left = as_operand(data, (-1,) if is_matmul else tuple(range(-rank, 0)))
        right = left and as_operand(weight, (-2,) if is_matmul else tuple(range(-rank, -1)))
        if not left or not right:
            return None
        if is_matmul:
            return _matmul(call.attrs.replace(out_dtype="int32"), left, right.stored_as("int8"))
        # A depthwise convolution takes wider weights at no cost, and so needs no third term.
        right = right.stored_as("int16" if widens and not is_zero(right.zero_point) else "int8")
        return _convolution(call.attrs.replace(out_dtype="int32"), left, right)

    if not any(isinstance(node, Call) and _is_integer_product(node) for node in ir.post_order(body)):
        return body
    return rewrite(body, Rules(*SHAPE_RULES, expand_operator, drop_neutral_operand, merge_offsets, separate))


def _is_integer_product(call: Call) -> bool:
    return isinstance(call.attrs, BatchMatmul | Convolution) and call.tensor_type.dtype == "int32"


def _is_depthwise(call: Call) -> bool:
    return isinstance(call.attrs, Convolution) and call.attrs.groups > 1 and call.args[1].tensor_type.shape[-2] == 1


def _less_zero_point(sums: Expr, left: IntegerOperand, weight: Expr, depth_axes: tuple[int, ...]) -> Expr:
    if is_zero(left.zero_point):
        return sums
    return sums - left.zero_point * Sum(depth_axes, keepdims=True)(weight.astype("int32"))


def _matmul(attrs: BatchMatmul, left: IntegerOperand, right: IntegerOperand) -> Expr:
    sums = _less_zero_point(attrs(left.values, right.values), left, right.values, (-2,))
    if is_zero(right.zero_point):
        return sums
    return sums - right.zero_point * Sum((-1,), keepdims=True)(left.values.astype("int32") - left.zero_point)


def _convolution(attrs: Convolution, left: IntegerOperand, right: IntegerOperand) -> Expr | None:
    weight = right.values.tensor_type
    if (any(attrs.padding) and not left.bounded) or not all(isinstance(size, int) and size for size in weight.shape):
        return None
    (*window, outputs), left = weight.concrete_shape, IntegerOperand(left.values, reshape(left.zero_point, ()))
    widths = (0, 0), *zip(attrs.padding[: attrs.rank], attrs.padding[attrs.rank :], strict=True), (0, 0)
    data = Pad(widths)(left.values, left.fill) if any(attrs.padding) else left.values

    def filtered(weight: Expr) -> Expr:
        sums = attrs.replace(padding=0, channels=None)(data, weight)
        return _less_zero_point(sums, left, weight, tuple(range(len(window))))

    if is_zero(right.zero_point):
        return filtered(right.values)
    window_sums = filtered(const(np.ones((*window, attrs.groups), np.int8)))
    window_sums = Repeat(outputs // attrs.groups, -1)(window_sums) if attrs.groups > 1 else window_sums
    return filtered(right.values) - right.zero_point * window_sums
