"""Activation functions and softmax of quantized tensors. For 8-bit data they are tables; wider data goes by float32."""

from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import BYTES
from baton.ir import Constant, Expr, Fusion, TensorType, const, operator
from baton.ops import unary
from baton.ops.activation import Clip, Softmax
from baton.ops.base import Operator, axis_of
from baton.ops.binary import RightShift, Where
from baton.ops.indexing import Take
from baton.ops.qnn.conversion import Dequantize, Quantize, RequantizeSteps
from baton.ops.qnn.parameters import centered, require_dtype, require_parameters, spread, times
from baton.ops.reduction import Max, Sum
from baton.ops.relayout import Relayout

_FRACTION_BITS = 30


def every_value(dtype: str) -> Constant:
    """All the values of an integer type, in the order in which `look_up` expects a table's entries."""
    return Constant(np.arange(256 ** dtypes.itemsize(dtype)).astype(dtypes.to_numpy(dtype)))


def look_up(table: Expr, data: Expr, dtype: str) -> Expr:
    return Take(0)(table, data if dtype in dtypes.UNSIGNED else unary.Reinterpret(f"u{dtype}")(data))


class QuantizedUnary(Operator):
    """Has one scale and one zero point for its data, and one of each for its result, which has the data's type."""

    def result_type(self, data: TensorType) -> TensorType:
        return data

    def infer(
        self,
        data: TensorType,
        scale: TensorType,
        zero_point: TensorType,
        output_scale: TensorType,
        output_zero_point: TensorType,
    ) -> TensorType:
        require_dtype("data", data.dtype)
        require_parameters("data", scale, zero_point)
        require_parameters("the result", output_scale, output_zero_point)
        return self.result_type(data)

    def by_floats(self, function: Callable[[Expr], Expr], data: Expr, *parameters: Expr) -> Expr:
        return Quantize(data.tensor_type.dtype)(function(Dequantize()(data, *parameters[:2])), *parameters[2:])


class QuantizedFunction(QuantizedUnary):
    """Gives what `qnn.dequantize`, the function and `qnn.quantize` would."""

    fusion = Fusion.INJECTIVE
    unquantized: ClassVar[type[Operator]]

    def real(self, x: Expr) -> Expr:
        return self.unquantized()(x)

    def expand(self, data: Expr, *parameters: Expr) -> Expr:
        if (dtype := data.tensor_type.dtype) not in BYTES:
            return self.by_floats(self.real, data, *parameters)
        return look_up(self.by_floats(self.real, every_value(dtype), *parameters), data, dtype)

    def with_layout(self, move: Relayout) -> Self:
        return self


@operator("qnn.abs")
class QuantizedAbs(QuantizedFunction):
    unquantized = unary.Abs


@operator("qnn.erf")
class QuantizedErf(QuantizedFunction):
    unquantized = unary.Erf


@operator("qnn.exp")
class QuantizedExp(QuantizedFunction):
    unquantized = unary.Exp


@operator("qnn.log")
class QuantizedLog(QuantizedFunction):
    unquantized = unary.Log


@operator("qnn.rsqrt")
class QuantizedRsqrt(QuantizedFunction):
    unquantized = unary.Rsqrt


@operator("qnn.sigmoid")
class QuantizedSigmoid(QuantizedFunction):
    unquantized = unary.Sigmoid


@operator("qnn.sqrt")
class QuantizedSqrt(QuantizedFunction):
    unquantized = unary.Sqrt


@operator("qnn.tanh")
class QuantizedTanh(QuantizedFunction):
    unquantized = unary.Tanh


@operator("qnn.hardswish")
class QuantizedHardSwish(QuantizedFunction):
    def real(self, x: Expr) -> Expr:
        return x * Clip(0, 6)(x + 3) / 6


@operator("qnn.leaky_relu", Fusion.ELEMWISE)
class QuantizedLeakyRelu(QuantizedUnary):
    """Each side of zero is requantized with a ratio of its own."""

    alpha: float = 0.25

    def expand(self, data: Expr, scale: Expr, zero_point: Expr, *result: Expr) -> Expr:
        steps, scale = centered(data, zero_point), spread(scale, data, -1, "float64")
        requantize = RequantizeSteps(out_dtype=data.tensor_type.dtype)
        below = requantize(steps, times(scale, const(self.alpha, "float64")), *result)
        return Where()(steps < 0, below, requantize(steps, scale, *result))

    def with_layout(self, move: Relayout) -> Self:
        return self


@operator("qnn.softmax", Fusion.OUT_ELEMWISE_FUSABLE)
class QuantizedSoftmax(QuantizedUnary):
    """Looks up the exponential of each distance to the maximum, and normalizes in fixed point."""

    axis: int = -1

    def result_type(self, data: TensorType) -> TensorType:
        axis_of(self.axis, data.rank)
        return data

    def expand(self, data: Expr, scale: Expr, zero_point: Expr, *result: Expr) -> Expr:
        if (dtype := data.tensor_type.dtype) not in BYTES:
            return self.by_floats(Softmax(self.axis), data, scale, zero_point, *result)
        one, axes = 2**_FRACTION_BITS, (self.axis,)
        table = unary.Exp()(-every_value("uint8").astype("float64") * spread(scale, data, -1, "float64")) * one
        distances = Max(axes, keepdims=True)(data).astype("int32") - data.astype("int32")
        terms = Take(0)(unary.Round()(table).astype("int32"), distances).astype("int64")
        shares = RightShift()(terms * (one * one / Sum(axes, keepdims=True)(terms)), const(_FRACTION_BITS, "int64"))
        return RequantizeSteps(out_dtype=dtype)(shares.astype("int32"), const(1 / one, "float64"), *result)

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.axis(self.axis))
