"""Converters for ONNX's elementwise operators."""

from functools import reduce

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.frontends.onnx.reader import element_type
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr, Op, const
from baton.ops import activation, binary, unary
from baton.ops.base import as_type
from baton.ops.near_zero import Expm1, Log1p
from baton.ops.shape import reshape

_SAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Floor Greater Less Log Sigmoid Sign "
    "Sin Sinh Sqrt Tan Tanh Where"
)
_RENAMED = {
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Div": "divide",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "isnan",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Relu": "nn.relu",
    "Round": "baton.round_even",
    "Sub": "subtract",
    "Xor": "logical_xor",
}
_FOLDS = {"Max": "maximum", "Min": "minimum", "Sum": "add", "Mean": "add"}
_LARGEST_FLOAT32 = -dtypes.lowest_finite("float32")


@converts(*_SAME.split(), *_RENAMED)
def one_to_one(node: Node, *inputs: Expr) -> Expr:
    return Op.get(_RENAMED.get(node.op_type, node.op_type.lower())).build(*inputs)


@converts(*_FOLDS)
def variadic(node: Node, *inputs: Expr) -> Expr:
    total = reduce(Op.get(_FOLDS[node.op_type]).build, inputs)
    return total / len(inputs) if node.op_type == "Mean" else total


@converts("Pow")
def power(node: Node, x: Expr, y: Expr) -> Expr:
    """The exponent has a type of its own, and rounding it to the base's could even change the result's sign."""
    base, exponent = x.tensor_type.dtype, y.tensor_type.dtype
    if base == exponent or (base in dtypes.FLOATS and _is_exact_in(base, node.known(y))):
        return binary.Power()(x, as_type(y, base))
    return unary.computed_in("int64" if {base, exponent} <= {*dtypes.INTEGERS} else "float64", binary.Power(), x, y)


def _is_exact_in(dtype: str, value: Array | None) -> bool:
    if value is None or value.dtype == object:
        return False
    with np.errstate(over="ignore"):
        return np.array_equal(dtypes.widen(value.astype(dtypes.to_numpy(dtype))), dtypes.widen(value))


@converts("Mod")
def mod(node: Node, a: Expr, b: Expr, *, fmod: int = 0) -> Expr:
    return (binary.Mod if fmod else binary.FloorMod)()(a, b)


@converts("BitShift")
def bit_shift(node: Node, x: Expr, y: Expr, *, direction: str) -> Expr:
    if direction not in ("LEFT", "RIGHT"):
        raise OpError(f"direction is {direction!r}, and must be LEFT or RIGHT")
    return (binary.LeftShift if direction == "LEFT" else binary.RightShift)()(x, y)


@converts("Reciprocal")
def reciprocal(node: Node, x: Expr) -> Expr:
    return 1 / x


@converts("IsInf")
def is_inf(node: Node, x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    wanted = binary.Where()(x < 0, const(bool(detect_negative)), const(bool(detect_positive)))
    return binary.LogicalAnd()(unary.IsInf()(x), wanted)


@converts("Cast")
def cast(node: Node, x: Expr, *, to: int, saturate: int = 1, round_mode: str = "up") -> Expr:
    """The last two attributes concern only 8-bit floats."""
    return x.astype(element_type(to))


@converts("CastLike")
def cast_like(node: Node, x: Expr, target: Expr, *, saturate: int = 1, round_mode: str = "up") -> Expr:
    return x.astype(target.tensor_type.dtype)


@converts("BitCast", since=26)
def bit_cast(node: Node, x: Expr, *, to: int) -> Expr:
    x, dtype = x.astype("uint8") if x.tensor_type.dtype == "bool" else x, element_type(to)
    return unary.Reinterpret("uint8")(x).astype(dtype) if dtype == "bool" else unary.Reinterpret(dtype)(x)


@converts("Expm1", "Log1p", since=29)
def near_zero(node: Node, x: Expr) -> Expr:
    return Expm1()(x) if node.op_type == "Expm1" else Log1p()(x)


@converts("Shrink", since=9)
def shrink(node: Node, x: Expr, *, bias: float = 0.0, lambd: float = 0.5) -> Expr:
    dtype = x.tensor_type.dtype
    x = as_type(x, dtypes.accumulator(dtype) if dtype in dtypes.FLOATS else "float64")
    return as_type(binary.Where()(x < -lambd, x + bias, binary.Where()(x > lambd, x - bias, like(0, x))), dtype)


@converts("Clip")
def clip_by_attributes(node: Node, x: Expr, *, min: float = -_LARGEST_FLOAT32, max: float = _LARGEST_FLOAT32) -> Expr:
    return activation.Clip(min, max)(x)


@converts("Clip", since=11)
def clip(node: Node, x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    """An omitted bound is the type's last finite value, so an infinity is clipped even then."""
    dtype = x.tensor_type.dtype
    low = low or like(dtypes.lowest_finite(dtype), x)
    high = high or like(-dtypes.lowest_finite(dtype) if dtype in dtypes.FLOATS else dtypes.highest(dtype), x)
    values = [node.known(low), node.known(high)]
    known = [dtypes.widen(value).item() for value in values if value is not None and value.dtype != object]
    if len(known) == 2:
        return activation.Clip(*known)(x)
    return binary.Minimum()(binary.Maximum()(x, reshape(low, ())), reshape(high, ()))


@converts("LeakyRelu")
def leaky_relu(node: Node, x: Expr, *, alpha: float = 0.01) -> Expr:
    return activation.LeakyRelu(alpha)(x)


@converts("PRelu")
def prelu(node: Node, x: Expr, slope: Expr) -> Expr:
    return binary.Where()(x < 0, x * slope, x)


@converts("ThresholdedRelu")
def thresholded_relu(node: Node, x: Expr, *, alpha: float = 1.0) -> Expr:
    return binary.Where()(x > alpha, x, like(0, x))


@converts("Elu")
def elu(node: Node, x: Expr, *, alpha: float = 1.0) -> Expr:
    return activation.elu(x, alpha)


@converts("Selu")
def selu(node: Node, x: Expr, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Expr:
    return gamma * elu(node, x, alpha=alpha)


@converts("Celu")
def celu(node: Node, x: Expr, *, alpha: float = 1.0) -> Expr:
    return activation.elu(x, alpha, alpha)


@converts("HardSigmoid")
def hard_sigmoid(node: Node, x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return activation.Clip(0, 1)(alpha * x + beta)


@converts("HardSwish")
def hard_swish(node: Node, x: Expr) -> Expr:
    return x * hard_sigmoid(node, x, alpha=1 / 6)


@converts("Swish")
def swish(node: Node, x: Expr, *, alpha: float = 1.0) -> Expr:
    return x * unary.Sigmoid()(alpha * x)


@converts("Softplus")
def softplus(node: Node, x: Expr) -> Expr:
    return activation.Softplus()(x)


@converts("Softsign")
def softsign(node: Node, x: Expr) -> Expr:
    return x / (1 + unary.Abs()(x))


@converts("Mish")
def mish(node: Node, x: Expr) -> Expr:
    return x * unary.Tanh()(softplus(node, x))


@converts("Gelu")
def gelu(node: Node, x: Expr, *, approximate: str = "none") -> Expr:
    return activation.Gelu(approximate)(x)
