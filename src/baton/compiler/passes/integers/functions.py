"""The integer forms of the operators that select, average, or apply a function to each element."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dtypes import BYTES
from baton.base.errors import UnsupportedError
from baton.compiler.passes.integers.affine import ZERO, QTensor, TensorAffineType, covering, finest
from baton.compiler.passes.integers.rules import Goal, converts, quantized_form
from baton.compiler.passes.matching import scalar
from baton.ir import Call, Constant, Expr, Tuple, TupleGetItem, TupleType, const
from baton.ops.activation import Clip, Softmax
from baton.ops.binary import Maximum, Minimum
from baton.ops.interpreter import evaluate
from baton.ops.qnn.functions import every_value
from baton.ops.qnn.layers import QuantizedAvgPool2D, QuantizedConcatenate, subdivided
from baton.ops.qnn.parameters import centered
from baton.ops.reduction import Max


def _per_tensor(x: QTensor, goal: Goal) -> QTensor:
    return x.to(goal) if goal and x.channel_axis is not None else x.per_tensor()


def _alike(operands: Sequence[QTensor | Expr], goal: Goal) -> list[QTensor]:
    """In one type, with one scale."""
    held = [_per_tensor(x, goal) for x in operands if isinstance(x, QTensor)]
    model = held[0]
    is_uniform = all(x.is_like(model) for x in held)
    if not is_uniform or not all(model.holds(x) for x in operands if not isinstance(x, QTensor)):
        is_fine = is_uniform and model.type.dtype == "int32"
        model = model if is_fine and not goal else model.to(goal or finest(*(x.type for x in held)))
    others = iter([model, *(x.like(model) for x in held[1:])])
    return [next(others) if isinstance(x, QTensor) else model.constant(x) for x in operands]


@converts(
    """reshape squeeze expand_dims nn.batch_flatten strided_slice broadcast_to take split topk max min tile repeat
    reverse copy nn.depth_to_space nn.space_to_depth nn.max_pool1d nn.max_pool2d nn.max_pool3d
    nn.global_max_pool1d nn.global_max_pool2d nn.adaptive_max_pool1d nn.adaptive_max_pool2d gather gather_nd
    sliding_window baton.assume baton.crop""",
    passes_goal=True,
)
def _selection(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor | list[QTensor]:
    if getattr(call.attrs, "ret_type", "values") != "values":
        raise UnsupportedError("it gives indices")
    x = _per_tensor(operands[0], goal)
    result = call.with_children([x.data, *call.args[1:]])
    if isinstance(type_ := result.checked_type, TupleType):
        return [QTensor(TupleGetItem(result, index), x.type) for index in range(len(type_.fields))]
    return QTensor(result, x.type)


@converts("transpose", passes_goal=True)
def _transpose(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    [x], rank = operands, call.tensor_type.rank
    axis = x.type.axis if x.channel_axis is None else call.attrs.permutation(rank).index(x.type.axis % rank)
    return QTensor(call.with_children([x.data]), replace(x.type, axis=axis))


@converts("nn.pad", passes_goal=True)
def _pad(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    x, fill = _alike(operands, goal)
    return QTensor(call.with_children([x.data, fill.data]), x.type)


@converts("nn.relu clip", passes_goal=True)
def _clip(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    is_relu = not isinstance(call.attrs, Clip)
    [x] = operands
    if goal and not is_relu and x.type.dtype != "int32":  # The bounds may lie between two of its steps.
        x = x.to(goal)
    bounds = [0] if is_relu else [call.attrs.a_min, call.attrs.a_max]
    low, *high = (x.constant(const(bound, "float32")).data for bound in bounds)
    if scalar(low) is None:
        return QTensor(reduce(Minimum(), high, Maximum()(x.data, low)), x.type)
    limits = dtypes.lowest(x.type.dtype), dtypes.highest(x.type.dtype)
    steps = scalar(low), scalar(high[0]) if high else limits[1]
    return x if steps == limits else QTensor(Clip(*steps)(x.data), x.type)


@converts("minimum maximum", passes_goal=True)
def _extreme(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    a, b = _alike(operands, goal)
    return QTensor(call.with_children([a.data, b.data]), a.type)


@converts("where", passes_goal=True)
def _where(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    if not any(isinstance(x, QTensor) for x in operands[1:]):
        raise UnsupportedError("it has no quantized operand")
    a, b = _alike(operands[1:], goal)
    return QTensor(call.with_children([operands[0], a.data, b.data]), a.type)


def decision(call: Call, operands: Sequence[Any]) -> Expr:
    """A comparison or the position of an extreme, which the integers give as the floats would."""
    return call.with_children([x.data for x in _alike(operands, None)])


@converts("concatenate", passes_goal=True)
def _concatenate(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    [parts] = operands
    if goal and all(isinstance(x, QTensor) and x.channel_axis is None and x.type.dtype == goal.dtype for x in parts):
        data, scales, zero_points = map(Tuple, zip(*((x.data, *x.parameters) for x in parts), strict=True))
        return QTensor(
            QuantizedConcatenate(call.attrs.axis)(data, scales, zero_points, goal.scale, goal.zero_point), goal
        )
    parts = _alike(parts, goal)
    return QTensor(call.with_children([Tuple(x.data for x in parts)]), parts[0].type)


def _range_of(call: Call, x: QTensor) -> TensorAffineType:
    """A type for the results of a function of one tensor, from what it gives for all the values of `x`."""
    if x.type.dtype not in BYTES or not all(isinstance(each, Constant) for each in x.parameters):
        raise UnsupportedError("the range of its result is not known")
    if call.attrs.op.name == "nn.softmax":
        return covering(np.ones(1), x.type.dtype)
    values = QTensor(every_value(x.type.dtype), x.type).dequantized("float32")
    return covering(evaluate(call.attrs(values)), x.type.dtype)


def _unary(operator: Any, x: QTensor, type_: TensorAffineType) -> QTensor:
    x = x.stored_as(type_.dtype)
    return QTensor(operator(x.data, *x.parameters, type_.scale, type_.zero_point), replace(type_, dtype=x.type.dtype))


@converts("abs erf exp log rsqrt sigmoid sqrt tanh nn.leaky_relu nn.softmax", rounds=True)
def _function(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    x = operands[0].per_tensor()
    if isinstance(call.attrs, Softmax) and x.type.dtype == "int32" and goal and goal.dtype in BYTES:
        x = _below_maximum(x, call.attrs.axis)
    return _unary(quantized_form(call), x, goal or _range_of(call, x))


def _below_maximum(x: QTensor, axis: int) -> QTensor:
    """Logits as bytes that reach only as far down as matters: all that lie further add up to less than 1/512."""
    count = x.data.tensor_type.shape[axis]
    reach = math.log(512 * (max(count, 1) if isinstance(count, int) else 1024))
    distances = QTensor(x.data - Max((axis,), keepdims=True)(x.data), replace(x.type, zero_point=ZERO))
    return distances.to(TensorAffineType(const(reach / 255, "float32"), const(127, "int32"), "int8"), "UPWARD")


@converts("sum")
def _total(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor:
    [x] = operands
    if x.type.dtype not in BYTES or x.channel_axis is not None:
        raise UnsupportedError("its operand must be quantized to 8 bits, with one scale")
    return QTensor(
        call.with_children([centered(x.data, x.type.zero_point)]), TensorAffineType(x.type.scale, ZERO, "int32")
    )


@converts(
    """mean nn.avg_pool1d nn.avg_pool2d nn.avg_pool3d nn.adaptive_avg_pool1d nn.adaptive_avg_pool2d
    nn.global_avg_pool1d nn.global_avg_pool2d image.resize2d nn.upsampling""",
    rounds=True,
)
def _average(call: Call, operands: Sequence[Any], goal: Goal) -> QTensor | list[QTensor]:
    """Without a goal, the result returns to the type of the operand, which holds any mean of its values."""
    if getattr(call.attrs, "extrapolation_value", 0) or getattr(call.attrs, "out_dtype", ""):
        raise UnsupportedError("its attributes are about floats")
    if getattr(call.attrs, "method", "") == "nearest_neighbor" and not getattr(call.attrs, "roi", None):
        return _selection(call, operands, goal)
    x = operands[0].per_tensor()
    if call.attrs.op.name == "nn.avg_pool2d":
        return _unary(QuantizedAvgPool2D.adopt(call.attrs), x, goal or x.type)
    if call.attrs.op.name == "nn.global_avg_pool2d" and goal and call.attrs.layout in ("NCHW", "NHWC"):
        size = x.data.tensor_type.shape[call.attrs.layout.index("H") :][:2]
        if x.type.dtype == goal.dtype and dims.is_fixed(size):  # One operator, as a device would have it.
            return _unary(QuantizedAvgPool2D(pool_size=size, layout=call.attrs.layout), x, goal)
    steps, scale = subdivided(x.data, *x.parameters)
    return QTensor(call.with_children([steps]), TensorAffineType(scale, ZERO, "int32")).to(goal or x.type)
