"""Elementwise functions of several tensors, which broadcast as in NumPy."""

from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size, broadcast_shapes
from baton.base.dtypes import Array
from baton.base.errors import InputError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator
from baton.ops.base import Gradients, common_dtype
from baton.ops.elementwise import Binary, Elementwise
from baton.ops.unary import Log, Trunc, computed_in

_DIVISION_BY_ZERO = "an integer was divided by zero"


@operator("add")
class Add(Binary):
    accepts, numpy = dtypes.ALL, np.add

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        return a | b if a.dtype == "bool" else a + b

    def size(self, a: Size, b: Size) -> Size:
        return a + b

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return grad, grad


class Counting(Binary):
    """Takes truth values as the numbers 0 and 1. Any result but 0 is true."""

    accepts = dtypes.ALL

    def expand(self, lhs: Expr, rhs: Expr) -> Expr | None:
        return computed_in("int8", self, lhs, rhs) if lhs.tensor_type.dtype == "bool" else None


@operator("subtract")
class Subtract(Counting):
    lowers_to, numpy = "sub", np.subtract

    def size(self, a: Size, b: Size) -> Size:
        return a - b

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return grad, -grad


@operator("multiply")
class Multiply(Binary):
    accepts, numpy = dtypes.ALL, np.multiply

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        return a & b if a.dtype == "bool" else a * b

    def size(self, a: Size, b: Size) -> Size:
        return a * b

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return grad * b, grad * a


class Division(Counting):
    def truncating(self, a: loops.Expr, b: loops.Expr) -> tuple[loops.Expr, loops.Expr]:
        """The quotient and remainder as C has them, without the two cases in which a CPU traps."""
        if a.dtype in dtypes.FLOATS:
            return a / b, loops.apply("rem", a, b)
        b = loops.checked(b, b.not_equal(0), _DIVISION_BY_ZERO)
        negates = b.equal(-1) if a.dtype in dtypes.SIGNED else loops.const(False, "bool")
        safe = loops.select(b.equal(0) | negates, 1, b)
        return loops.select(negates, -a, a / safe), loops.apply("rem", a, safe)

    def overshot(self, remainder: loops.Expr, b: loops.Expr) -> loops.Expr:
        """Whether truncation rounded the quotient up."""
        return remainder.not_equal(0) & ((remainder < 0) ^ (b < 0))

    def reference(self, *inputs: Array) -> Array:
        if inputs[1].dtype.name in dtypes.INTEGERS and inputs[0].size and not inputs[1].all():
            raise InputError(_DIVISION_BY_ZERO)
        return super().reference(*inputs)


@operator("divide")
class Divide(Division):
    """On integers, it rounds toward zero."""

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        return self.truncating(a, b)[0]

    def array(self, a: Array, b: Array) -> Any:
        return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b

    def size(self, a: Size, b: Size) -> Size | None:
        return dims.maximum(a, 0) // b - dims.maximum(-a, 0) // b if _is_divisor(b) else None

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return grad / b, -(grad / b) * out


@operator("floor_divide")
class FloorDivide(Division):
    numpy = np.floor_divide

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        quotient, remainder = self.truncating(a, b)
        if a.dtype in dtypes.FLOATS:
            exact = loops.apply("round", (a - remainder) / b) - self.overshot(remainder, b).astype(a.dtype)
            return loops.select(b.equal(0), quotient, exact)
        return quotient - self.overshot(remainder, b).astype(a.dtype)

    def size(self, a: Size, b: Size) -> Size | None:
        return a // b if _is_divisor(b) else None

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return None, None


@operator("mod")
class Mod(Division):
    """The remainder with the sign of `lhs`."""

    numpy = np.fmod

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        return self.truncating(a, b)[1]

    def size(self, a: Size, b: Size) -> Size | None:
        return a % b if _is_divisor(b) and dims.nonnegative(a) else None

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return grad, -grad * TruncDivide()(a, b)


@operator("floor_mod")
class FloorMod(Division):
    """The remainder with the sign of `rhs`."""

    numpy = np.mod

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        remainder = self.truncating(a, b)[1]
        return loops.select(self.overshot(remainder, b), remainder + b, remainder)

    def size(self, a: Size, b: Size) -> Size | None:
        return a % b if _is_divisor(b) else None

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return grad, -grad * FloorDivide()(a, b)


@operator("trunc_divide")
class TruncDivide(Binary):
    def expand(self, lhs: Expr, rhs: Expr) -> Expr:
        if (dtype := lhs.tensor_type.dtype) in dtypes.INTEGERS:
            return lhs / rhs
        wide = dtypes.accumulator(dtype)  # A quotient that is first rounded to half precision may become whole.
        return Trunc()(lhs.astype(wide) / rhs.astype(wide)).astype(dtype)


@operator("trunc_mod")
class TruncMod(Binary):
    def expand(self, lhs: Expr, rhs: Expr) -> Expr:
        return lhs % rhs


def _is_divisor(size: Size) -> bool:
    return size != 0 and dims.nonnegative(size)


@operator("power")
class Power(Binary):
    """On integers, a negative exponent gives the true result rounded toward zero; one that overflows wraps around."""

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        if a.dtype in dtypes.FLOATS:
            return loops.apply("pow", a, b)
        result, square = loops.const(1, a.dtype), a
        for bit in range(8 * dtypes.itemsize(b.dtype)):
            result, square = loops.select(((b >> bit) & 1).equal(1), result * square, result), square * square
        vanishes = (a.equal(0) & b.not_equal(0)) | ((b < 0) & loops.apply("abs", a).not_equal(1))
        return loops.select(vanishes, 0, result)

    def array(self, a: Array, b: Array) -> Any:
        if a.dtype.kind == "f":
            return a**b
        return np.where(b < 0, (np.abs(a) == 1) * a ** (b & 1), a ** np.maximum(b, 0))

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """At a base of 0, the factors that would be infinite are multiplied by 0."""
        return grad * b * self(a, zeros_to_ones(b) - 1), grad * out * Log()(zeros_to_ones(a))


@operator("minimum")
class Minimum(Binary):
    accepts, lowers_to, numpy = dtypes.ALL, "min", np.minimum

    def size(self, a: Size, b: Size) -> Size:
        return dims.minimum(a, b)

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return Maximum().gradient(b, a, out=out, grad=grad)


@operator("maximum")
class Maximum(Binary):
    accepts, lowers_to, numpy = dtypes.ALL, "max", np.maximum

    def size(self, a: Size, b: Size) -> Size:
        return dims.maximum(a, b)

    def gradient(self, a: Expr, b: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """Equal values get half each."""
        share = Where()(Equal()(a, b), grad * 0.5, grad)
        return masked(a >= b, share), masked(a <= b, share)


class Comparison(Binary):
    accepts, gives = dtypes.ALL, "bool"

    def size(self, a: Size, b: Size) -> Size | None:
        lowest = 1 if dims.nonnegative(a - b - 1) else 0 if dims.nonnegative(a - b) else -1
        highest = -1 if dims.nonnegative(b - a - 1) else 0 if dims.nonnegative(b - a) else 1
        answers = {bool(self.array(sign, 0)) for sign in range(lowest, highest + 1)}
        return answers.pop() if len(answers) == 1 else None


@operator("equal")
class Equal(Comparison):
    lowers_to, numpy = "eq", np.equal


@operator("not_equal")
class NotEqual(Comparison):
    lowers_to, numpy = "ne", np.not_equal


@operator("less")
class Less(Comparison):
    lowers_to, numpy = "lt", np.less


@operator("less_equal")
class LessEqual(Comparison):
    lowers_to, numpy = "le", np.less_equal


@operator("greater")
class Greater(Comparison):
    numpy = np.greater

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        return a > b


@operator("greater_equal")
class GreaterEqual(Comparison):
    numpy = np.greater_equal

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        return a >= b


class Logical(Binary):
    accepts = ("bool",)


@operator("logical_and")
class LogicalAnd(Logical):
    lowers_to, numpy = "and", np.logical_and


@operator("logical_or")
class LogicalOr(Logical):
    lowers_to, numpy = "or", np.logical_or


@operator("logical_xor")
class LogicalXor(Logical):
    lowers_to, numpy = "xor", np.logical_xor


class Bitwise(Binary):
    accepts = (*dtypes.INTEGERS, "bool")


@operator("bitwise_and")
class BitwiseAnd(Bitwise):
    lowers_to, numpy = "and", np.bitwise_and


@operator("bitwise_or")
class BitwiseOr(Bitwise):
    lowers_to, numpy = "or", np.bitwise_or


@operator("bitwise_xor")
class BitwiseXor(Bitwise):
    lowers_to, numpy = "xor", np.bitwise_xor


class Shift(Binary):
    """A count that is negative, or as large as the type, shifts every bit out."""

    accepts = dtypes.INTEGERS

    def scalar(self, a: loops.Expr, b: loops.Expr) -> loops.Expr:
        last = 8 * dtypes.itemsize(a.dtype) - 1
        emptied = loops.apply(self.lowers_to, loops.apply(self.lowers_to, a, last), 1)
        return loops.select((b >= 0) & (b <= last), loops.apply(self.lowers_to, a, b & last), emptied)


@operator("left_shift")
class LeftShift(Shift):
    lowers_to, numpy = "shl", np.left_shift


@operator("right_shift")
class RightShift(Shift):
    lowers_to, numpy = "shr", np.right_shift


@operator("where", Fusion.BROADCAST)
class Where(Elementwise):
    """`x` where `condition` is not zero, and `y` elsewhere."""

    numpy = np.where

    def infer(self, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
        return TensorType(broadcast_shapes(condition.shape, x.shape, y.shape), common_dtype(x, y))

    def scalar(self, condition: loops.Expr, x: loops.Expr, y: loops.Expr) -> loops.Expr:
        return loops.select(condition.astype("bool"), x, y)

    def size(self, condition: Size, x: Size, y: Size) -> Size | None:
        return (x if condition else y) if isinstance(condition, int) else None

    def gradient(self, condition: Expr, x: Expr, y: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return None, masked(condition, grad), self(condition, const(0, grad.tensor_type.dtype), grad)


def masked(condition: Expr, x: Expr) -> Expr:
    """`x` where `condition` holds, and 0 elsewhere."""
    return Where()(condition, x, const(0, x.tensor_type.dtype))


def is_zero(x: Expr) -> Expr:
    return Equal()(x, const(0, x.tensor_type.dtype))


def zeros_to_ones(x: Expr) -> Expr:
    return Where()(is_zero(x), const(1, x.tensor_type.dtype), x)


def count_zeros(x: Expr) -> Expr:
    """1 for each zero, as int32."""
    return is_zero(x).astype("int32")
