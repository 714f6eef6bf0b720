"""Activation functions."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from baton.base import dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, loops, operator, te
from baton.ops.base import Gradients, Operator, axis_of, common_dtype, replaced, require_shape, widened
from baton.ops.binary import LogicalAnd, Where, is_zero, masked
from baton.ops.elementwise import Unary
from baton.ops.near_zero import Expm1
from baton.ops.reduction import Sum
from baton.ops.relayout import Relayout
from baton.ops.shape import along
from baton.ops.unary import Erf, Exp, FloatFunction, IsNan, Sigmoid, Tanh, erf

GELU_CUBIC = 0.044715
GELU_SCALE = math.sqrt(2 / math.pi)


@operator("nn.relu")
class Relu(Unary):
    def scalar(self, x: loops.Expr) -> loops.Expr:
        return loops.maximum(x, 0)

    def array(self, x: Array) -> Any:
        return np.maximum(x, 0)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """It reads the result, which the next layer keeps anyway."""
        return [masked(out > 0, grad)]


@operator("nn.leaky_relu")
class LeakyRelu(FloatFunction):
    alpha: float = 0.01

    def scalar(self, x: loops.Expr) -> loops.Expr:
        return loops.select(x < 0, x * self.alpha, x)

    def array(self, x: Array) -> Any:
        return np.where(x < 0, x * self.alpha, x)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [Where()(x > 0, grad, grad * self.alpha)]


class PerChannel(Operator):
    """Combines `data` with a vector that has a value for each position along `axis`, or one for all."""

    fusion = Fusion.BROADCAST
    axis: int = 1

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        return [TensorType([data.shape[axis_of(self.axis, data.rank)]], data.dtype)]

    def result_type(self, data: TensorType, name: str, vector: TensorType) -> TensorType:
        [expected] = self.parameter_types(data)
        if vector.shape != (1,):
            require_shape(name, vector, expected.shape)
        return TensorType(data.shape, common_dtype(data, vector))

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.axis(self.axis))


@operator("nn.prelu")
class PRelu(PerChannel):
    """A leaky ReLU with one slope for each position along `axis`."""

    def infer(self, data: TensorType, alpha: TensorType) -> TensorType:
        return self.result_type(data, "alpha", alpha)

    def expand(self, data: Expr, alpha: Expr) -> Expr:
        return Where()(data < 0, data * along(alpha, self.axis, data), data)


@operator("clip")
class Clip(Unary):
    a_min: float
    a_max: float

    def infer(self, a: TensorType) -> TensorType:
        return self.result_type(a)

    def _bounds(self, dtype: str) -> list[float]:
        return [min(max(bound, dtypes.lowest(dtype)), dtypes.highest(dtype)) for bound in (self.a_min, self.a_max)]

    def scalar(self, x: loops.Expr) -> loops.Expr:
        low, high = self._bounds(x.dtype)
        return loops.minimum(loops.maximum(x, low), high)

    def array(self, x: Array) -> Any:
        low, high = (np.asarray(bound).astype(x.dtype) for bound in self._bounds(x.dtype.name))
        return np.minimum(np.maximum(x, low), high)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [masked(LogicalAnd()(x >= self.a_min, x <= self.a_max), grad)]


@operator("baton.softplus")
class Softplus(FloatFunction):
    """`log(1 + exp(x))`, which neither overflows nor loses its tail. The log-sigmoid of `x` is `-softplus(-x)`."""

    lowers_to = "softplus"

    def array(self, x: Array) -> Any:
        return np.logaddexp(x, 0)

    def slope(self, x: Expr, out: Expr) -> Expr:
        return Sigmoid()(x)


def elu(x: Expr, alpha: float = 1.0, width: float = 1.0) -> Expr:
    """`x`, or where it is negative, `alpha * (exp(x / width) - 1)`."""
    return Where()(x < 0, alpha * Expm1()(x if width == 1 else x / width), x)


@operator("baton.gelu")
class Gelu(FloatFunction):
    """`x` times the normal distribution function at `x`, or with `approximate="tanh"`, the usual stand-in for it."""

    approximate: str = "none"

    def infer(self, data: TensorType) -> TensorType:
        if self.approximate not in ("none", "tanh"):
            raise OpError(f"approximate is {self.approximate!r}", fix='pass "none" or "tanh"')
        return self.result_type(data)

    def scalar(self, x: loops.Expr) -> loops.Expr:
        if self.approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u).
            return x * loops.apply("sigmoid", x * loops.fma(x * x, 2 * GELU_SCALE * GELU_CUBIC, 2 * GELU_SCALE))
        return x * loops.apply("normal_cdf", x)

    def array(self, x: Array) -> Any:
        inner = np.tanh(GELU_SCALE * (x + GELU_CUBIC * x**3)) if self.approximate == "tanh" else erf(x / math.sqrt(2))
        return x * (1 + inner) / 2

    def slope(self, x: Expr, out: Expr) -> Expr:
        if self.approximate == "tanh":
            curve = Tanh()(GELU_SCALE * x * (1 + GELU_CUBIC * x * x))
            return (1 + curve + x * (1 - curve * curve) * GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x)) * 0.5
        return (1 + Erf()(x * math.sqrt(0.5)) + x * Exp()(-0.5 * x * x) * GELU_SCALE) * 0.5


class AlongAxis(Operator):
    """A normalized exponential along one axis."""

    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    axis: int = -1

    def infer(self, data: TensorType) -> TensorType:
        axis_of(self.axis, data.rank)
        return TensorType(data.shape, common_dtype(data, accepted=dtypes.FLOATS))

    def flops(self, result: TensorType, data: TensorType) -> Size:
        return 5 * result.size

    def _less_maximum(self, x: te.Tensor) -> te.Tensor:
        """So that exp cannot overflow."""
        axis = axis_of(self.axis, x.ndim)
        j = te.reduce_axis((0, x.shape[axis]))
        top = te.compute(replaced(x.shape, axis, 1), lambda *i: te.max(widened(x[replaced(i, axis, j)]), j))
        return te.compute(x.shape, lambda *i: widened(x[i]) - top[replaced(i, axis, 0)])

    def _sum(self, x: te.Tensor, term: Callable[[loops.Expr], loops.Expr]) -> te.Tensor:
        """The sum of `term` along the axis, broadcast back."""
        axis = axis_of(self.axis, x.ndim)
        k = te.reduce_axis((0, x.shape[axis]))
        total = te.compute(replaced(x.shape, axis, 1), lambda *i: te.sum(term(x[replaced(i, axis, k)]), k))
        return te.compute(x.shape, lambda *i: total[replaced(i, axis, 0)])

    def _shifted(self, x: Array) -> Array:
        return np.asarray(dtypes.widen(x) - dtypes.widen(x).max(self.axis, keepdims=True, initial=-np.inf))

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.axis(self.axis))


@operator("nn.softmax")
class Softmax(AlongAxis):
    def compute(self, x: te.Tensor) -> te.Tensor:
        shifted = self._less_maximum(x)
        total = self._sum(shifted, lambda value: loops.apply("exp", value))
        return te.compute(x.shape, lambda *i: (loops.apply("exp", shifted[i]) / total[i]).astype(x.dtype))

    def reference(self, x: Array) -> Array:
        e = np.exp(self._shifted(x))
        return np.asarray(e / e.sum(self.axis, keepdims=True))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """A row that is all masked is NaN. Exporters replace it, and then it has no gradient."""
        out = Where()(LogicalAnd()(IsNan()(out), is_zero(grad)), grad, out)
        return [out * (grad - Sum((self.axis,), keepdims=True)(grad * out))]


@operator("nn.fast_softmax")
class FastSoftmax(AlongAxis):
    """The same as `nn.softmax`, whose exponential is a polynomial already."""

    def expand(self, data: Expr) -> Expr:
        return Softmax(self.axis)(data)


@operator("nn.log_softmax")
class LogSoftmax(AlongAxis):
    """The maximum's own term, 1, stays out of the sum, so that a probability near 1 keeps its small logarithm."""

    def compute(self, x: te.Tensor) -> te.Tensor:
        shifted = self._less_maximum(x)
        others = self._sum(shifted, lambda value: loops.select(value.equal(0), 0, loops.apply("exp", value)))
        maxima = self._sum(shifted, lambda value: value.equal(0).astype(value.dtype))
        logarithm = te.compute(x.shape, lambda *i: loops.apply("log1p", others[i] + (maxima[i] - 1)))
        return te.compute(x.shape, lambda *i: (shifted[i] - logarithm[i]).astype(x.dtype))

    def reference(self, x: Array) -> Array:
        shifted = self._shifted(x)
        others = np.where(shifted == 0, 0, np.exp(shifted)).sum(self.axis, keepdims=True)
        return np.asarray(shifted - np.log1p(others + ((shifted == 0).sum(self.axis, keepdims=True) - 1)))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad - Exp()(out) * Sum((self.axis,), keepdims=True)(grad)]
