"""Converters for ATen's elementwise operators, and for Python's arithmetic on numbers."""

import math
from collections.abc import Callable

from baton.base import dims, dtypes
from baton.frontends.torch.registry import Node, Value, converts, is_one, like, number, tensor
from baton.ir import Expr, Op
from baton.ops import activation, binary, unary
from baton.ops.binary import Where
from baton.ops.near_zero import Erfc, Expm1, Log1p
from baton.ops.shape import reshape

_FUNCTIONS = "abs acos acosh asin asinh atan atanh cos cosh erf exp log log10 log2 rsqrt sigmoid sin sinh sqrt tan tanh"
_UNARY = {name: name for name in _FUNCTIONS.split()} | {"neg": "negative", "relu": "nn.relu"}
_ROUNDING = {"ceil": "ceil", "floor": "floor", "trunc": "trunc", "sym_int": "trunc", "round": "baton.round_even"}
_BINARY = {
    "mul": "multiply",
    "truediv": "divide",
    "floor_divide": "floor_divide",
    "floordiv": "floor_divide",
    "remainder": "floor_mod",
    "mod": "floor_mod",
    "fmod": "mod",
    "maximum": "maximum",
    "sym_max": "maximum",
    "minimum": "minimum",
    "sym_min": "minimum",
    "bitwise_left_shift": "left_shift",
    "__lshift__": "left_shift",
    "lshift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "__rshift__": "right_shift",
    "rshift": "right_shift",
}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_COMPARISONS["ge"] = "greater_equal"


def _python(names: str) -> str:
    return " ".join(f"python::{name}" for name in names.split())


def _equal(a: Expr, b: Value) -> Expr:
    return binary.Equal()(a, like(b, a))


@converts(*_UNARY, _python("abs neg sqrt"), *(f"python::_sym_{name}" for name in _UNARY))
def function(node: Node, x: Value) -> Expr:
    return Op.get(_UNARY[node.name.removeprefix("_sym_")]).build(node.wide(x))


@converts("ceil floor trunc round", _python("ceil floor trunc round sym_int"))
def rounding(node: Node, x: Value, decimals: int | None = None) -> Expr:
    if not isinstance(x, Expr) or x.tensor_type.dtype not in dtypes.FLOATS:
        return rounding(node, tensor(x, "float64"), decimals) if decimals else tensor(x, node.dtype)
    build = Op.get(_ROUNDING[node.name]).build
    if not decimals:
        return build(x)
    x = tensor(x, dtypes.accumulator(x.tensor_type.dtype))
    unit = like(10.0 ** abs(number(decimals, "number of digits")), x)
    return build(x / unit) * unit if decimals < 0 else build(x * unit) / unit


@converts(
    "mul floor_divide remainder fmod maximum minimum bitwise_left_shift bitwise_right_shift __lshift__ __rshift__",
    _python("mul truediv floordiv mod sym_max sym_min lshift rshift"),
)
def arithmetic(node: Node, x: Value, other: Value) -> Expr:
    return Op.get(_BINARY[node.name]).build(node.wide(x), node.wide(other))


@converts("add sub rsub", _python("add sub"))
def add(node: Node, x: Value, other: Value, alpha: Value = 1) -> Expr:
    a, b = map(node.wide, (other, x) if node.name == "rsub" else (x, other))
    b = b if is_one(alpha) else b * node.wide(alpha)
    return a + b if node.name == "add" else a - b


@converts("div")
def divide(node: Node, x: Value, other: Value, rounding_mode: str | None = None) -> Expr:
    a, b = node.wide(x), node.wide(other)
    if rounding_mode == "floor":
        return binary.FloorDivide()(a, b)
    return unary.Trunc()(tensor(a / b, node.dtype)) if rounding_mode and node.dtype in dtypes.FLOATS else a / b


@converts("pow python::pow")
def power(node: Node, x: Value, exponent: Value) -> Expr:
    base = node.wide(x)
    if isinstance(exponent, int | float) and exponent in (0.5, -0.5):
        return (unary.Sqrt if exponent > 0 else unary.Rsqrt)()(base)
    return binary.Power()(base, node.wide(exponent))


@converts(*_COMPARISONS, _python(" ".join(_COMPARISONS)))
def compare(node: Node, x: Value, other: Value) -> Expr:
    a, b = node.promoted(x, other)
    if a.tensor_type.dtype == "bool":
        a, b = a.astype("int8"), b.astype("int8")
    return Op.get(_COMPARISONS[node.name]).build(a, b)


@converts(
    "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__",
    _python("and_ or_ xor"),
)
def connective(node: Node, x: Value, other: Value) -> Expr:
    kind = "logical" if node.dtype == "bool" else "bitwise"
    return Op.get(f"{kind}_{node.name.strip('_').rpartition('_')[2]}").build(node.wide(x), node.wide(other))


@converts("logical_not bitwise_not", _python("sym_not not_"))
def invert(node: Node, x: Value) -> Expr:
    return (unary.LogicalNot if node.dtype == "bool" else unary.BitwiseNot)()(node.wide(x))


@converts("isnan isinf isfinite")
def float_test(node: Node, x: Expr) -> Expr:
    return Op.get(node.name).build(x if x.tensor_type.dtype in dtypes.FLOATS else x.astype("float32"))


@converts("where python::sym_ite")
def where(node: Node, condition: Expr, self: Value, other: Value) -> Expr:
    return Where()(tensor(condition, "bool"), tensor(self, node.dtype), tensor(other, node.dtype))


@converts("masked_fill")
def masked_fill(node: Node, x: Expr, mask: Expr, value: Value) -> Expr:
    return where(node, mask, value, x)


@converts("clamp clip clamp_min clamp_max")
def clamp(node: Node, x: Expr, min: Value | None = None, max: Value | None = None) -> Expr:
    x, low, high = tensor(x, node.dtype), -math.inf if min is None else min, math.inf if max is None else max
    if isinstance(low, int | float) and isinstance(high, int | float):
        return activation.Clip(low, high)(x)
    x = x if min is None else binary.Maximum()(x, like(min, x))
    return x if max is None else binary.Minimum()(x, like(max, x))


@converts("hardtanh relu6")
def hardtanh(node: Node, x: Expr, min_val: Value = 0, max_val: Value = 6) -> Expr:
    return clamp(node, x, min_val, max_val)


@converts("leaky_relu")
def leaky_relu(node: Node, x: Expr, negative_slope: Value) -> Expr:
    return activation.LeakyRelu(number(negative_slope, "slope"))(x)


@converts("gelu")
def gelu(node: Node, x: Expr, approximate: str) -> Expr:
    return activation.Gelu(approximate)(x)


@converts("elu")
def elu(node: Node, x: Expr, alpha: Value, scale: Value, input_scale: Value) -> Expr:
    x = node.wide(x)
    return Where()(x > 0, x, like(alpha, x) * Expm1()(x * like(input_scale, x))) * like(scale, x)


def _sign_bit(x: Expr) -> Expr:
    dtype = x.tensor_type.dtype
    if dtype not in dtypes.FLOATS:
        return x.astype("int64") < 0
    return unary.Reinterpret(f"int{8 * dtypes.itemsize(dtype)}")(x) < 0


def _sign(x: Expr) -> Expr:
    """That of NaN is 0."""
    return x if x.tensor_type.dtype == "bool" else like(x > 0, x) - like(x < 0, x)


def _copysign(a: Expr, b: Expr) -> Expr:
    return Where()(_sign_bit(b), -unary.Abs()(a), unary.Abs()(a))


def _atan2(y: Expr, x: Expr) -> Expr:
    rise, run = unary.Abs()(y), unary.Abs()(x)
    slope = Where()(_equal(rise, run), like(rise > 0, y), rise / run)  # Both may be 0, or infinite.
    angle = unary.Atan()(slope)
    return _copysign(Where()(_sign_bit(x), math.pi - angle, angle), y)


def _hypot(a: Expr, b: Expr) -> Expr:
    large, small = (pick()(unary.Abs()(a), unary.Abs()(b)) for pick in (binary.Maximum, binary.Minimum))
    ratio = Where()(_equal(large, small), like(1, a), small / large)
    is_endless = binary.LogicalOr()(unary.IsInf()(a), unary.IsInf()(b))  # Even if the other is NaN.
    return Where()(is_endless, like(math.inf, a), large * unary.Sqrt()(1 + ratio * ratio))


@converts("ldexp")
def ldexp(node: Node, x: Expr, other: Expr) -> Expr:
    """A whole exponent is applied in three parts, since its power of 2 may overflow where the result does not."""
    if other.tensor_type.dtype in dtypes.FLOATS or x.tensor_type.dtype not in dtypes.FLOATS:
        return node.wide(x) * binary.Power()(node.wide(2), node.wide(other))
    exponent = activation.Clip(-3000, 3000)(tensor(other, "float64"))
    third = unary.Trunc()(exponent / 3)
    factors = (binary.Power()(like(2, part), part) for part in (third, third, exponent - 2 * third))
    return math.prod(factors, start=tensor(x, "float64"))


_FORMULAS: dict[str, Callable[..., Expr]] = {
    "expm1": Expm1(),
    "log1p": Log1p(),
    "sign": _sign,
    "sgn": _sign,
    "exp2": lambda x: binary.Power()(like(2, x), x),
    "erfc": lambda x: Erfc()(x.astype("float64")),
    "reciprocal": lambda x: 1 / x,
    "silu": lambda x: x * unary.Sigmoid()(x),
    "atan2": _atan2,
    "copysign": _copysign,
    "hypot": _hypot,
    "fmax": lambda a, b: Where()(binary.LogicalOr()(a > b, binary.NotEqual()(b, b)), a, b),
    "fmin": lambda a, b: Where()(binary.LogicalOr()(a < b, binary.NotEqual()(b, b)), a, b),
}


@converts(*_FORMULAS)
def formula(node: Node, x: Expr, other: Value | None = None) -> Expr:
    return _FORMULAS[node.name](*(node.wide(value) for value in (x, other) if value is not None))


@converts("signbit")
def sign_bit(node: Node, x: Expr) -> Expr:
    return _sign_bit(x)


@converts("item _local_scalar_dense python::sym_float python::pos")
def item(node: Node, x: Value) -> Expr:
    return reshape(tensor(x, node.dtype), ())


@converts("python::sym_sum")
def total(node: Node, terms: list[Expr | dims.Size]) -> Expr:
    return sum(map(node.wide, terms[1:]), node.wide(terms[0]))
