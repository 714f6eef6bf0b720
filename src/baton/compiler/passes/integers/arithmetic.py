"""The integer forms of sums and products."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import BYTES
from baton.base.errors import UnsupportedError
from baton.compiler.passes.fold_constants import fold_program
from baton.compiler.passes.integers.affine import ZERO, QTensor, TensorAffineType, covering, finest
from baton.compiler.passes.integers.rules import Goal, Operand, converts, quantized_form
from baton.compiler.passes.matching import scalar
from baton.ir import Call, Constant, Expr, const
from baton.ops.layouts import Layout
from baton.ops.matmul import Dense
from baton.ops.qnn.arithmetic import COARSEST_SUMMAND, QuantizedSum
from baton.ops.qnn.parameters import centered, converted, is_zero, times
from baton.ops.shape import along, reshape, swap_last_axes

MOST_WIDE_TOTAL = 2**16 - 2**13  # Of the sizes of the int16 weights in one sum. That leaves 2**28 for a bias.


def product_axes(call: Call) -> tuple[int | None, int]:
    """Where the weight counts the result's channels, if it does so on one axis, and where the result does."""
    attrs = call.attrs
    if "kernel_layout" not in vars(attrs):
        return -2 if getattr(attrs, "transpose_b", True) else -1, -1
    kernel, result = Layout(attrs.kernel_layout), Layout(attrs.result_layout)
    channels = call.tensor_type.shape[result.index("C")]
    is_whole = not result.is_split and call.args[1].tensor_type.shape[kernel.index("O")] == channels
    return kernel.index("O") - len(kernel) if is_whole else None, result.index("C")


@converts("nn.matmul")
def _matmul(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor | list[QTensor]:
    """As `nn.dense`, so that a linear layer has one integer form."""
    flips = call.attrs.transpose_a, not call.attrs.transpose_b
    floats = [swap_last_axes(arg) if flip else arg for arg, flip in zip(call.args, flips, strict=True)]
    held = [_flipped(x) if flip and isinstance(x, QTensor) else x for x, flip in zip(operands, flips, strict=True)]
    return _product(Dense.adopt(call.attrs)(*floats), held, goal)


def _flipped(x: QTensor) -> QTensor:
    axis = {-1: -2, -2: -1, None: -1}.get(x.channel_axis, x.type.axis)
    return QTensor(fold_program(swap_last_axes(x.data)), replace(x.type, axis=axis))


@converts("nn.conv1d nn.conv2d nn.conv3d nn.conv1d_transpose nn.conv2d_transpose nn.dense nn.batch_matmul")
def _product(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    if not all(isinstance(x, QTensor) and x.type.dtype in (*BYTES, "int16") for x in operands):
        raise UnsupportedError("both of its operands must be quantized to 8 bits")
    (x, weight), (weight_axis, axis) = operands, product_axes(call)
    if "int16" in (x.type.dtype, weight.type.dtype) and not _has_room(x, weight, weight_axis):
        raise UnsupportedError("its sums of int16 operands may overflow an int32")
    if x.channel_axis is not None or weight.channel_axis not in (None, weight_axis):
        raise UnsupportedError("it sums values of different scales")
    parameters = x.type.zero_point, weight.type.zero_point, x.type.scale, weight.type.scale
    sums = quantized_form(call).replace(out_dtype="int32")(x.data, weight.data, *parameters)
    scale = times(converted(x.type.scale, "float32"), converted(weight.type.scale, "float32"))
    return QTensor(sums, TensorAffineType(scale, ZERO, "int32", -1 if weight.channel_axis is None else axis))


def _has_room(x: QTensor, weight: QTensor, axis: int | None) -> bool:
    """Whether no data can take a sum beyond an int32."""
    if axis is None or not isinstance(weight.data, Constant) or not is_zero(weight.type.zero_point):
        return False
    rows = np.abs(np.moveaxis(weight.data.value, axis, 0).astype(np.int32))
    largest = rows.sum(axis=tuple(range(1, rows.ndim)), dtype=np.int64).max(initial=0)
    return bool(largest <= MOST_WIDE_TOTAL) and (x.type.dtype in BYTES or is_zero(x.type.zero_point))


def _is_accumulator(x: Operand) -> bool:
    return isinstance(x, QTensor) and x.type.dtype == "int32" and is_zero(x.type.zero_point)


def _coarseness(x: Operand) -> float:
    if not isinstance(x, QTensor):
        return np.inf
    return float(x.type.scale.value.min()) if isinstance(x.type.scale, Constant) else 0.0


def _arithmetic(call: Call, a: QTensor, b: QTensor, type_: TensorAffineType) -> QTensor:
    given = {a.type.dtype, b.type.dtype, type_.dtype}
    dtype = type_.dtype if len(given) == 1 or given == {*BYTES} else "int32"
    a, b = a.stored_as(dtype), b.stored_as(dtype)
    operator = quantized_form(call).replace(lhs_axis=a.type.axis, rhs_axis=b.type.axis)
    if isinstance(operator, QuantizedSum) and dtype in BYTES:
        ratios = ((scalar(x.type.scale) or np.inf) / (scalar(type_.scale) or np.nan) for x in (a, b))
        is_near = all(ratio <= COARSEST_SUMMAND for ratio in ratios)
        operator = operator.replace(rounds_once=is_near and a.channel_axis is b.channel_axis is None)
    result = operator(a.data, b.data, *a.parameters, *b.parameters, type_.scale, type_.zero_point)
    return QTensor(result, replace(type_, dtype=dtype))


def _fits_beside(bias: Constant, sums: QTensor) -> bool:
    """Whether it takes no more than about half of an int32, channel by channel."""
    steps = sums.constant(bias).data if _is_accumulator(sums) and np.isfinite(dtypes.widen(bias.value)).all() else None
    return isinstance(steps, Constant) and bool((np.abs(steps.value.astype(np.int64)) < 2**30 + 2**28).all())


def _magnitude(x: Operand, host: QTensor) -> float:
    """How large the values of `x` may be, or 0 if that does not matter. Sums are taken to have 24 bits."""
    if isinstance(x, Constant):
        return 0.0 if _fits_beside(x, host) else float(np.abs(dtypes.widen(x.value)).max(initial=0))
    if not isinstance(x, QTensor) or not isinstance(x.type.scale, Constant) or (_is_accumulator(x) and x.is_like(host)):
        return 0.0
    return float(x.type.scale.value.max()) * 2.0 ** min(8 * dtypes.itemsize(x.type.dtype), 24)


def _summands(operands: Sequence[Any], goal: Goal) -> list[QTensor]:
    """As int32 around 0, in one scale: that of a product's sums, if it is the finest and leaves room for the other."""
    host = min(operands, key=lambda x: (_coarseness(x), not _is_accumulator(x)))
    if _is_accumulator(host):
        type_ = host.type
    elif goal:
        type_ = TensorAffineType(goal.scale, ZERO, "int32")
    else:
        type_ = finest(*(x.type for x in operands if isinstance(x, QTensor)))
    least = np.max([_magnitude(x, host) for x in operands]) / 2**29
    if not np.isfinite(least):
        raise UnsupportedError("a constant is not finite")
    if isinstance(type_.scale, Constant) and (type_.scale.value < least).any():
        type_ = replace(type_, scale=const(np.maximum(type_.scale.value, least), "float32"))
    model = host.to(type_)
    return [model if x is host else x.like(model) if isinstance(x, QTensor) else model.quantized(x) for x in operands]


def _summed(data: Expr, operands: Sequence[QTensor]) -> QTensor:
    model = next((x for x in operands if x.channel_axis is not None), operands[0])
    return QTensor(data, replace(model.type, axis=model.channel_axis or -1))


@converts("add subtract")
def _sum(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    if goal and all(isinstance(x, QTensor) and x.type.dtype != "int32" for x in operands):
        return _arithmetic(call, operands[0], operands[1], goal)
    a, b = _summands(operands, goal)
    return _summed(call.with_children([a.data, b.data]), [a, b])


@converts("nn.bias_add")
def _bias_add(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    x, bias = operands
    column = along(call.args[1], call.attrs.axis, call).tensor_type.shape
    if isinstance(bias, QTensor):
        bias = QTensor(reshape(bias.data, column), replace(bias.type, axis=0))
    x, bias = _summands([x, bias if isinstance(bias, QTensor) else fold_program(reshape(bias, column))], goal)
    if bias.data.tensor_type.shape != column:  # The scales run along another axis.
        return _summed(x.data + bias.data, [x, bias])
    return _summed(call.with_children([x.data, _as_vector(bias.data)]), [x, bias])


def _as_vector(column: Expr) -> Expr:
    """Leaves no reshape and its inverse between the bias and its user, where a back end's pattern would not look."""
    if isinstance(column, Call) and column.attrs.op.name == "reshape" and column.args[0].tensor_type.rank == 1:
        return column.args[0]
    return fold_program(reshape(column, column.tensor_type.shape[:1]), fold_qnn=True)


@converts("multiply")
def _multiply(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    a, b = sorted(operands, key=lambda x: not isinstance(x, QTensor))
    if not isinstance(b, QTensor):
        if (scalar(b) or 0) > 0 and a.data.tensor_type.shape == call.tensor_type.shape:
            factor = const(scalar(b), a.type.scale.tensor_type.dtype)
            return QTensor(a.data, replace(a.type, scale=times(a.type.scale, factor)))
        if not isinstance(b, Constant):
            raise UnsupportedError("the range of a factor is not known")
        b = QTensor(b, covering(b.value, "int16")).constant(b)
    fits = not (a.channel_axis or b.channel_axis) and sum(dtypes.itemsize(x.type.dtype) for x in (a, b)) <= 3
    if goal and (not fits or a.type.dtype == b.type.dtype):
        return _arithmetic(call, a, b, goal)
    if not fits:
        raise UnsupportedError("the product needs more than 32 bits, or more than one scale")
    scale = times(converted(a.type.scale, "float32"), converted(b.type.scale, "float32"))
    product = centered(a.data, a.type.zero_point) * centered(b.data, b.type.zero_point)
    return QTensor(product, TensorAffineType(scale, ZERO, "int32"))
