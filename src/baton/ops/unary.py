"""Elementwise functions of one tensor."""

import math
from typing import Any, ClassVar

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, TensorType, const, loops, operator
from baton.ops.base import Gradients, as_type, build
from baton.ops.elementwise import Elementwise, Unary


def computed_in(dtype: str, function: Elementwise, *args: Expr) -> Expr:
    """`function` of the arguments converted to `dtype`, converted back."""
    return as_type(function(*(arg.astype(dtype) for arg in args)), args[0].tensor_type.dtype)


class FloatFunction(Unary):
    """As in Relay, integers give integers: the result loses its fraction."""

    accepts = dtypes.ALL

    def expand(self, data: Expr) -> Expr | None:
        return None if data.tensor_type.dtype in dtypes.FLOATS else computed_in("float64", self, data)

    def slope(self, x: Expr, out: Expr) -> Expr:
        """The derivative at `x`, where the function's value is `out`."""
        raise NotImplementedError

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad * self.slope(x, out)]


class Steep(FloatFunction):
    """Its slope can be infinite. Where `where` has discarded the result, that must not turn the gradient into NaN."""

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        slope, zero = self.slope(x, out), const(0, x.tensor_type.dtype)
        counts = build("logical_or", IsFinite()(slope), build("not_equal", grad, zero))
        return [grad * build("where", counts, slope, zero)]


class Rounding(Unary):
    def scalar(self, x: loops.Expr) -> loops.Expr:
        return super().scalar(x) if x.dtype in dtypes.FLOATS else x

    def reference(self, *inputs: Array) -> Array:
        return super().reference(*inputs) if inputs[0].dtype.name in dtypes.FLOATS else inputs[0]

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [None]


class FloatTest(Unary):
    gives = "bool"


@operator("exp")
class Exp(Steep):
    lowers_to, numpy = "exp", np.exp

    def slope(self, x: Expr, out: Expr) -> Expr:
        return out


@operator("log")
class Log(Steep):
    lowers_to, numpy = "log", np.log

    def slope(self, x: Expr, out: Expr) -> Expr:
        return 1 / x


@operator("log2")
class Log2(Steep):
    lowers_to, numpy = "log2", np.log2

    def slope(self, x: Expr, out: Expr) -> Expr:
        return math.log2(math.e) / x


@operator("log10")
class Log10(Steep):
    lowers_to, numpy = "log10", np.log10

    def slope(self, x: Expr, out: Expr) -> Expr:
        return math.log10(math.e) / x


@operator("sqrt")
class Sqrt(Steep):
    lowers_to, numpy = "sqrt", np.sqrt

    def slope(self, x: Expr, out: Expr) -> Expr:
        return 0.5 / out


@operator("sin")
class Sin(FloatFunction):
    lowers_to, numpy = "sin", np.sin

    def slope(self, x: Expr, out: Expr) -> Expr:
        return Cos()(x)


@operator("cos")
class Cos(FloatFunction):
    lowers_to, numpy = "cos", np.cos

    def slope(self, x: Expr, out: Expr) -> Expr:
        return -Sin()(x)


@operator("tan")
class Tan(FloatFunction):
    lowers_to, numpy = "tan", np.tan

    def slope(self, x: Expr, out: Expr) -> Expr:
        return 1 + out * out


@operator("sinh")
class Sinh(Steep):
    lowers_to, numpy = "sinh", np.sinh

    def slope(self, x: Expr, out: Expr) -> Expr:
        return Cosh()(x)


@operator("cosh")
class Cosh(Steep):
    lowers_to, numpy = "cosh", np.cosh

    def slope(self, x: Expr, out: Expr) -> Expr:
        return Sinh()(x)


@operator("tanh")
class Tanh(FloatFunction):
    lowers_to, numpy = "tanh", np.tanh

    def slope(self, x: Expr, out: Expr) -> Expr:
        return 1 - out * out


@operator("asin")
class Asin(Steep):
    lowers_to, numpy = "asin", np.arcsin

    def slope(self, x: Expr, out: Expr) -> Expr:
        return Rsqrt()((1 - x) * (1 + x))


@operator("acos")
class Acos(Steep):
    lowers_to, numpy = "acos", np.arccos

    def slope(self, x: Expr, out: Expr) -> Expr:
        return -Rsqrt()((1 - x) * (1 + x))


@operator("atan")
class Atan(FloatFunction):
    lowers_to, numpy = "atan", np.arctan

    def slope(self, x: Expr, out: Expr) -> Expr:
        return 1 / (1 + x * x)


@operator("asinh")
class Asinh(FloatFunction):
    lowers_to, numpy = "asinh", np.arcsinh

    def slope(self, x: Expr, out: Expr) -> Expr:
        return Rsqrt()(x * x + 1)


@operator("acosh")
class Acosh(Steep):
    lowers_to, numpy = "acosh", np.arccosh

    def slope(self, x: Expr, out: Expr) -> Expr:
        return Rsqrt()((x - 1) * (x + 1))


@operator("atanh")
class Atanh(Steep):
    lowers_to, numpy = "atanh", np.arctanh

    def slope(self, x: Expr, out: Expr) -> Expr:
        return 1 / ((1 - x) * (1 + x))


def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


@operator("erf")
class Erf(FloatFunction):
    lowers_to, numpy = "erf", erf

    def slope(self, x: Expr, out: Expr) -> Expr:
        return 2 / math.sqrt(math.pi) * Exp()(-x * x)


class Fast(FloatFunction):
    """Relay's name for a polynomial in place of a library call. Baton's usual function is already one."""

    usual: ClassVar[FloatFunction]

    def expand(self, data: Expr) -> Expr:
        return self.usual(data)


@operator("fast_exp")
class FastExp(Fast):
    usual = Exp()


@operator("fast_tanh")
class FastTanh(Fast):
    usual = Tanh()


@operator("fast_erf")
class FastErf(Fast):
    usual = Erf()


@operator("rsqrt")
class Rsqrt(Steep):
    def scalar(self, x: loops.Expr) -> loops.Expr:
        return 1 / loops.apply("sqrt", x)

    def array(self, x: Array) -> Any:
        return 1 / np.sqrt(x)

    def slope(self, x: Expr, out: Expr) -> Expr:
        return -0.5 * out / x


@operator("sigmoid")
class Sigmoid(FloatFunction):
    lowers_to = "sigmoid"

    def array(self, x: Array) -> Any:
        return 1 / (1 + np.exp(-x))

    def slope(self, x: Expr, out: Expr) -> Expr:
        return out * (1 - out)


@operator("floor")
class Floor(Rounding):
    lowers_to, numpy = "floor", np.floor


@operator("ceil")
class Ceil(Rounding):
    lowers_to, numpy = "ceil", np.ceil


@operator("trunc")
class Trunc(Rounding):
    lowers_to, numpy = "trunc", np.trunc


@operator("round")
class Round(Rounding):
    """To the nearest whole number, with ties away from zero."""

    lowers_to = "round"

    def array(self, x: Array) -> Any:
        return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


@operator("baton.round_even")
class RoundEven(Rounding):
    lowers_to, numpy = "round_even", np.rint


@operator("negative")
class Negative(Unary):
    lowers_to, numpy = "neg", np.negative

    def size(self, x: Size) -> Size:
        return -x

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [-grad]


@operator("abs")
class Abs(Unary):
    lowers_to, numpy = "abs", np.abs

    def size(self, x: Size) -> Size:
        return dims.maximum(x, -x)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad * Sign()(x)]


@operator("sign")
class Sign(Unary):
    numpy = np.sign

    def scalar(self, x: loops.Expr) -> loops.Expr:
        return loops.select(x > 0, 1, loops.select(x < 0, -1, x))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [None]


@operator("isnan")
class IsNan(FloatTest):
    numpy = np.isnan

    def scalar(self, x: loops.Expr) -> loops.Expr:
        return x.not_equal(x)


@operator("isinf")
class IsInf(FloatTest):
    numpy = np.isinf

    def scalar(self, x: loops.Expr) -> loops.Expr:
        return loops.apply("abs", x).equal(math.inf) if x.dtype in dtypes.FLOATS else loops.const(False, "bool")


@operator("isfinite")
class IsFinite(FloatTest):
    numpy = np.isfinite

    def scalar(self, x: loops.Expr) -> loops.Expr:
        return loops.apply("abs", x) < math.inf if x.dtype in dtypes.FLOATS else loops.const(True, "bool")


@operator("logical_not")
class LogicalNot(Unary):
    accepts, lowers_to, numpy = ("bool",), "not", np.logical_not

    def size(self, x: Size) -> Size | None:
        return not x if isinstance(x, int) else None


@operator("bitwise_not")
class BitwiseNot(Unary):
    accepts, lowers_to, numpy = (*dtypes.INTEGERS, "bool"), "not", np.invert


@operator("copy")
class Copy(Unary):
    accepts, numpy = dtypes.ALL, np.copy

    def scalar(self, x: loops.Expr) -> loops.Expr:
        return x

    def flops(self, result: TensorType, *types: TensorType) -> Size:
        return 0

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad]


@operator("cast")
class Cast(Unary):
    """Convert to another element type. Floats become integers by dropping the fraction."""

    dtype: str

    def normalize(self) -> dict[str, Any]:
        return {"dtype": dtypes.name_of(self.dtype)}

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(data.shape, self.dtype)

    def scalar(self, x: loops.Expr) -> loops.Expr:
        return x.astype(self.dtype)

    def array(self, x: Array) -> Any:
        return x.astype(dtypes.to_numpy(self.dtype))

    def size(self, x: Size) -> Size | None:
        return (int(x) if isinstance(x, int) else x) if self.dtype in ("int32", "int64") else None

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad]


@operator("reinterpret")
class Reinterpret(Unary):
    """The same bits, read as another element type of the same width."""

    dtype: str

    def normalize(self) -> dict[str, Any]:
        return {"dtype": dtypes.name_of(self.dtype)}

    def infer(self, data: TensorType) -> TensorType:
        if dtypes.itemsize(data.dtype) != dtypes.itemsize(self.dtype) or (data.dtype == "bool") != (
            self.dtype == "bool"
        ):
            raise OpError(f"{data.dtype} and {self.dtype} differ in width", fix="use cast to convert the values")
        return TensorType(data.shape, self.dtype)

    def scalar(self, x: loops.Expr) -> loops.Expr:
        return x if x.dtype == self.dtype else x.bitcast(self.dtype)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].view(dtypes.to_numpy(self.dtype))
