"""Exporting elementwise operators and activations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import FLOATS
from baton.export.onnx.writer import Inexpressible, Writer, exports
from baton.ir import Attrs, Call, Expr, Op, const
from baton.ops.activation import Clip, Gelu, LeakyRelu, LogSoftmax, Softmax, Softplus
from baton.ops.annotation import StopFusion
from baton.ops.binary import (
    BitwiseXor,
    Divide,
    Equal,
    FloorDivide,
    FloorMod,
    LeftShift,
    LogicalAnd,
    LogicalOr,
    Maximum,
    Minimum,
    Mod,
    Power,
    RightShift,
    Where,
)
from baton.ops.dynamic import Require
from baton.ops.unary import (
    Abs,
    Cast,
    Ceil,
    Copy,
    Exp,
    Floor,
    IsInf,
    IsNan,
    Log,
    LogicalNot,
    RoundEven,
    Sign,
    Sqrt,
    Tanh,
    Trunc,
)

# Relay's name, ONNX's, and what ONNX calls it on bool where that differs.
_SAME = """
    add Add Or, subtract Sub, multiply Mul And, minimum Min And, maximum Max Or, equal Equal,
    logical_and And, logical_or Or, logical_xor Xor, logical_not Not,
    bitwise_and BitwiseAnd And, bitwise_or BitwiseOr Or, bitwise_xor BitwiseXor Xor, bitwise_not BitwiseNot Not,
    exp Exp, log Log, sqrt Sqrt, erf Erf, sigmoid Sigmoid, negative Neg, abs Abs, sign Sign, nn.relu Relu,
    sin Sin, cos Cos, tan Tan, asin Asin, acos Acos, atan Atan,
    sinh Sinh, cosh Cosh, tanh Tanh, asinh Asinh, acosh Acosh, atanh Atanh
"""
_ORDERINGS = {"less": "Less", "less_equal": "LessOrEqual", "greater": "Greater", "greater_equal": "GreaterOrEqual"}
_ROUNDINGS = {"floor": "Floor", "ceil": "Ceil", "baton.round_even": "Round"}
_TESTS = {"isnan": "IsNaN", "isinf": "IsInf"}
_NAMES = {name: spellings for name, *spellings in map(str.split, _SAME.split(","))}


def _is_float(x: Expr) -> bool:
    return x.tensor_type.dtype in FLOATS


def _round(x: Expr) -> Expr:
    """Ties go away from zero; ONNX's go to even."""
    whole = Trunc()(x)
    return Where()(Abs()(x - whole) >= 0.5, whole + Sign()(x), whole)


def _log1p(x: Expr) -> Expr:
    """The ratio makes up for the digits that the sum loses."""
    total = 1 + x
    kept, logarithm = total - 1, Log()(total)
    return Where()(Equal()(kept, x), logarithm, Where()(Abs()(kept) > 0, logarithm * (x / kept), x))


def _expm1(x: Expr) -> Expr:
    """Near zero, where the difference would lose digits, it goes by way of tanh."""
    tangent = Tanh()(x / 2)
    return Where()(Abs()(x) < 1, 2 * tangent / (1 - tangent), Exp()(x) - 1)


_COMPOSED: dict[str, Callable[..., Expr]] = {
    "rsqrt": lambda x: 1 / Sqrt()(x),
    "log2": lambda x: Log()(x) / math.log(2),
    "log10": lambda x: Log()(x) / math.log(10),
    "baton.log1p": _log1p,
    "baton.expm1": _expm1,
    "trunc": lambda x: Where()(x < 0, Ceil()(x), Floor()(x)) if _is_float(x) else x,
    "round": lambda x: _round(x) if _is_float(x) else x,
    "isfinite": lambda x: LogicalNot()(LogicalOr()(IsNan()(x), IsInf()(x))),
    "not_equal": lambda a, b: LogicalNot()(Equal()(a, b)),
}


def _definitions(names: Any) -> list[type[Attrs]]:
    return [Op.get(name).definition for name in names]


@exports(*_definitions(_NAMES))
def same(writer: Writer, call: Call) -> str:
    spellings = _NAMES[call.attrs.op.name]
    return writer.add(spellings[-1 if call.tensor_type.dtype == "bool" else 0], *call.args)


@exports(*_definitions(_COMPOSED))
def composed(writer: Writer, call: Call) -> Expr:
    return _COMPOSED[call.attrs.op.name](*call.args)


@exports(*_definitions(_ORDERINGS))
def ordering(writer: Writer, call: Call) -> str:
    operands = (x.astype("int32") if x.tensor_type.dtype == "bool" else x for x in call.args)
    return writer.add(_ORDERINGS[call.attrs.op.name], *operands)


@exports(*_definitions(_ROUNDINGS))
def rounding(writer: Writer, call: Call) -> str | Expr:
    [x] = call.args
    return writer.add(_ROUNDINGS[call.attrs.op.name], x) if _is_float(x) else x


@exports(*_definitions(_TESTS))
def float_test(writer: Writer, call: Call) -> str:
    [x] = call.args
    return writer.add(_TESTS[call.attrs.op.name], x if _is_float(x) else x.astype("float32"))


@exports(Divide, Mod, FloorDivide, FloorMod)
def division(writer: Writer, call: Call) -> str | Expr:
    (a, b), kind = call.args, type(call.attrs)
    if not _is_float(a) and ((divisors := writer.known(b)) is None or np.isin(divisors, (0, -1)).any()):
        writer.caveats.append("an integer is divided by what may be 0 or -1")
    if kind is Divide:
        return writer.add("Div", a, b)
    if kind is Mod:
        return writer.add("Mod", a, b, fmod=1) if _is_float(a) else a - a / b * b
    if not _is_float(a):
        return writer.add("Mod", a, b) if kind is FloorMod else (a - FloorMod()(a, b)) / b
    remainder = a % b
    overshot = Sign()(remainder) * Sign()(b) < 0
    if kind is FloorMod:
        return Where()(overshot, remainder + b, remainder)
    whole = RoundEven()((a - remainder) / b)
    return Where()(Abs()(b) > 0, Where()(overshot, whole - 1, whole), a / b)


@exports(LeftShift, RightShift)
def shift(writer: Writer, call: Call) -> str:
    """ONNX shifts only unsigned numbers, so a negative one goes right as its complement."""
    dtype, leftward, zero = call.tensor_type.dtype, isinstance(call.attrs, LeftShift), const(0, "int64")
    x, count = (operand.astype("int64") for operand in call.args)
    flip = zero if leftward or dtype in dtypes.UNSIGNED else -(x < 0).astype("int64")
    within = LogicalAnd()(count >= 0, count < 64)
    operands = BitwiseXor()(x, flip).astype("uint64"), Where()(within, count, zero).astype("uint64")
    shifted = writer.cast(writer.add("BitShift", *operands, direction="LEFT" if leftward else "RIGHT"), "int64")
    return writer.cast(writer.add("BitwiseXor", writer.add("Where", within, shifted, zero), flip), dtype)


@exports(Power)
def power(writer: Writer, call: Call) -> str:
    if not _is_float(call):
        raise Inexpressible("ONNX does not define the powers of integers exactly")
    return writer.add("Pow", *call.args)


@exports(Where)
def where(writer: Writer, call: Call) -> str:
    condition, x, y = call.args
    if call.tensor_type.dtype == "bool":
        return writer.cast(Where()(condition, x.astype("int32"), y.astype("int32")), "bool")
    return writer.add("Where", writer.cast(condition, "bool"), x, y)


@exports(Cast)
def cast(writer: Writer, call: Call) -> str:
    return writer.cast(call.args[0], call.attrs.dtype)


@exports(Copy, StopFusion)
def copy(writer: Writer, call: Call) -> Expr:
    return call.args[0]


@exports(Require)
def require(writer: Writer, call: Call) -> str | Expr:
    """ONNX cannot report a fault, so only the value is written."""
    value, shape = call.args[0], call.tensor_type.shape
    writer.caveats.append("a value may fail a check")
    return value if value.tensor_type.shape == shape else writer.add("Expand", value, writer.sizes(shape))


@exports(Clip)
def clip(writer: Writer, call: Call) -> str | Expr:
    [x], dtype = call.args, call.tensor_type.dtype
    limits = dtypes.lowest(dtype), dtypes.highest(dtype)
    low, high = (const(min(max(a, limits[0]), limits[1]), dtype) for a in (call.attrs.a_min, call.attrs.a_max))
    return writer.add("Clip", x, low, high) if low.value <= high.value else Minimum()(Maximum()(x, low), high)


@exports(LeakyRelu)
def leaky_relu(writer: Writer, call: Call) -> str | Expr:
    [x], alpha = call.args, float(call.attrs.alpha)
    if call.tensor_type.dtype == "float64":  # An attribute has single precision.
        return Where()(x < 0, x * alpha, x)
    return writer.add("LeakyRelu", x, alpha=alpha)


@exports(Softplus)
def softplus(writer: Writer, call: Call) -> str | Expr:
    [x] = call.args
    if call.tensor_type.dtype == "float64":  # onnxruntime has no kernel for it.
        return Maximum()(x, const(0, "float64")) + _log1p(Exp()(-Abs()(x)))
    return writer.add("Softplus", x)


@exports(Gelu)
def gelu(writer: Writer, call: Call) -> str:
    return writer.add("Gelu", *call.args, approximate=call.attrs.approximate)


@exports(Softmax, LogSoftmax)
def softmax(writer: Writer, call: Call) -> str:
    return writer.add(type(call.attrs).__name__, *call.args, axis=call.attrs.axis)
