"""Turning an integer-only graph back into float operators between quantize and dequantize, as QDQ files have it.

What only moves or picks bytes stays as it is. An engine rounds in floats, so a value may come out one step away.
"""

from typing import Any

import numpy as np

from baton import ir
from baton.base.dtypes import BYTES, Array
from baton.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from baton.compiler.passes.fold_constants import fold_program
from baton.compiler.passes.integers.arithmetic import product_axes
from baton.compiler.passes.integers.rules import PASSING_GOAL
from baton.compiler.passes.matching import is_call, scalar
from baton.ir import Call, Constant, Expr, Function, Tuple, const
from baton.ir.scales import scales_of
from baton.ops.activation import LeakyRelu, Softmax
from baton.ops.base import Operator, replaced
from baton.ops.binary import Add, Comparison, Multiply, Subtract
from baton.ops.convolution import BiasAdd
from baton.ops.pooling import AvgPool2D, Pooling
from baton.ops.qnn.arithmetic import QuantizedAdd, QuantizedBinary, QuantizedMultiply, QuantizedSubtract
from baton.ops.qnn.conversion import Dequantize, Quantize, Requantize
from baton.ops.qnn.functions import QuantizedFunction, QuantizedLeakyRelu, QuantizedSoftmax, QuantizedUnary
from baton.ops.qnn.layers import QuantizedAvgPool2D, QuantizedConcatenate
from baton.ops.qnn.products import QuantizedProduct
from baton.ops.reduction import ArgReduction, Max, Mean, Sum
from baton.ops.slicing import Concatenate
from baton.ops.unary import Cast

_FLOAT_FORMS: dict[type, type[Operator]] = {
    QuantizedAdd: Add,
    QuantizedSubtract: Subtract,
    QuantizedMultiply: Multiply,
    QuantizedAvgPool2D: AvgPool2D,
    QuantizedLeakyRelu: LeakyRelu,
    QuantizedSoftmax: Softmax,
}


def as_qdq(main: Function) -> Expr:
    inputs = scales_of(main).inputs
    rewriter = _Rewriter({x: inputs[x.name_hint].scale for x in main.params if x.name_hint in inputs})
    return eliminate_common_subexpressions(rewriter.run(fold_program(main.body)))


class _Rewriter:
    def __init__(self, scales: dict[Expr, float]) -> None:
        self._scales = scales  # Of the tensors of bytes, so that each is dequantized as it was quantized.
        self._done: dict[Expr, Expr] = {}

    def run(self, body: Expr) -> Expr:
        steps: set[Expr] = set()  # Wide results, on their way to bytes or to a decision.
        for node in ir.post_order(body):
            with ir.located(node.span):
                if isinstance(node, Call) and (real := self._real_result(node)):
                    self._done[node] = Quantize(node.tensor_type.dtype, rounding="TOEVEN")(real, *node.args[-2:])
                    self._scales[node] = scalar(node.args[-2])
                    continue
                if is_call(node, Comparison | ArgReduction) and not steps.isdisjoint(node.children):
                    unit = next((scalar(x.children[3]) for x in node.children if is_call(x, Requantize)), 1)
                    self._done[node] = node.with_children([self._times(x, np.array(unit)) for x in node.children])
                    continue
            if is_call(node, Requantize | QuantizedProduct) or not steps.isdisjoint(node.children):
                steps.add(node)
            self._done[node] = ir.rebuilt(node, self._done)
            moves = not isinstance(node, Call) or node.attrs.op.name in PASSING_GOAL
            if moves and (known := [self._scales[child] for child in node.children if child in self._scales]):
                self._scales[node] = known[0]
        return self._done[body]

    def _real_result(self, call: Call) -> Expr | None:
        """What a QNN operator rounds to bytes. Its last two arguments are their scale and zero point."""
        attrs = call.attrs
        args: Any = call.args
        match attrs:
            case Requantize() if attrs.out_dtype in BYTES:
                return self._operand(*args[:3], axis=attrs.axis)
            case QuantizedBinary() if call.tensor_type.dtype in BYTES:
                lhs = self._operand(args[0], *args[2:4], axis=attrs.lhs_axis)
                return _FLOAT_FORMS[type(attrs)]()(lhs, self._operand(args[1], *args[4:6], axis=attrs.rhs_axis))
            case QuantizedConcatenate():
                parts = zip(*(each.children for each in args[:3]), strict=True)
                return Concatenate(attrs.axis)(Tuple([self._operand(*part) for part in parts]))
            case QuantizedFunction():
                return attrs.real(self._operand(*args[:3]))
            case QuantizedSoftmax():
                return Softmax(attrs.axis)(self._logits(call) or self._operand(*args[:3]))
            case QuantizedUnary():
                return _FLOAT_FORMS[type(attrs)].adopt(attrs)(self._operand(*args[:3]))
        return None

    def _logits(self, softmax: Call) -> Expr | None:
        """If they were int32: the distances to their maximum serve only to fit them into bytes."""
        match softmax.args[0]:
            case Call(Requantize(), [Call(Subtract(), [x, Call(Max(axis=axes), [same])]), scale, zero_point, *_]):
                return self._operand(x, scale, zero_point) if x is same and axes == (softmax.attrs.axis,) else None
        return None

    def _operand(self, x: Expr, scale: Expr, zero_point: Expr, *, axis: int = -1) -> Expr:
        if x.tensor_type.dtype in BYTES:
            return Dequantize(axis=axis)(self._done[x], scale, zero_point)
        return self._times(x, _along(scale, axis, x))

    def _times(self, x: Expr, scale: Array) -> Expr:
        """`x * scale` in floats, for int32 steps."""
        with ir.located(x.span):
            match x:
                case Constant(steps):
                    return const(steps * scale, "float32")
                case Call(QuantizedProduct() as product, [data, weight, zero_point, offset, own, scales]):
                    weight_axis, axis = product_axes(plain := product.plain()(data, weight))
                    sums = plain.attrs.replace(out_dtype="")(
                        self._operand(data, own, zero_point),
                        self._operand(weight, scales, offset, axis=weight_axis or -1),
                    )
                    return _scaled(sums, scale / (scalar(own) * _along(scales, axis, x)))
                case Call(BiasAdd() as add, [sums, Constant(bias)]) if (
                    not scale.ndim or scale.size == scale.shape[add.axis]
                ):
                    return add(self._times(sums, scale), const(bias * scale.ravel(), "float32"))
                case Call(Requantize() as change, [steps, own, zero_point, new, _]):
                    real = self._operand(steps, own, zero_point, axis=change.axis)
                    return _scaled(real, scale / _along(new, change.axis, x))
                case Call(Subtract(), [Call(Cast(), [steps]), Constant() as zero_point]) if (
                    steps.tensor_type.dtype in BYTES
                ):
                    return self._centered(steps, zero_point, scale)
                case Call(Cast(), [steps]) if steps.tensor_type.dtype in BYTES:
                    return self._centered(steps, const(0), scale)
                case Call(Add() | Subtract() as combine, [a, b]):
                    return combine(self._times(a, scale), self._times(b, scale))
                case Call(Multiply(), [steps, Constant(factor)]):
                    return self._times(steps, scale * factor)
                case Call(Pooling() | Mean() | Sum() as linear, [steps]) if scale.size == 1:
                    return linear(self._times(steps, scale.reshape(())))
            return _scaled(self._done[x].astype("float32"), scale)

    def _centered(self, steps: Expr, zero_point: Expr, scale: Array) -> Expr:
        own = self._scales.get(steps) or np.abs(scale).max()  # What a table gives has none to agree with.
        return _scaled(self._operand(steps, const(own, "float32"), zero_point), scale / own)


def _along(parameter: Expr, axis: int, x: Expr) -> Array:
    assert isinstance(parameter, Constant)
    values, rank = parameter.value.astype(np.float64), x.tensor_type.rank
    return values.reshape(() if values.size == 1 else replaced((1,) * rank, axis % rank, values.size))


def _scaled(x: Expr, factor: Array) -> Expr:
    return x if np.allclose(factor, 1, 1e-6, 0) else x * const(factor, "float32")
