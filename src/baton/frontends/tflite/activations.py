"""Elementwise functions of one tensor, and those that normalize its last axis."""

import math
from collections.abc import Callable

import numpy as np

from baton.base.errors import FormatError
from baton.frontends.tflite import fractions, interpolation
from baton.frontends.tflite.interpolation import correctly_rounded
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.scaling import activated, bounded, elementwise, looked_up, real, rescaled, stored
from baton.ir import Constant, Expr, const
from baton.ops import unary
from baton.ops.activation import GELU_CUBIC, GELU_SCALE, Clip, Gelu, LeakyRelu, LogSoftmax, Softmax, elu
from baton.ops.binary import Maximum, Where
from baton.ops.indexing import Take
from baton.ops.near_zero import Erfc
from baton.ops.qnn.conversion import saturate
from baton.ops.qnn.rounding import fixed_point
from baton.ops.reduction import Max, Sum
from baton.ops.slicing import concatenate

_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "CEIL": unary.Ceil(),
    "COS": unary.Cos(),
    "ELU": elu,
    "EXP": unary.Exp(),
    "FLOOR": unary.Floor(),
    "LOG": unary.Log(),
    "LOGICAL_NOT": unary.LogicalNot(),
    "LOGISTIC": unary.Sigmoid(),
    "NEG": unary.Negative(),
    "ROUND": unary.RoundEven(),
    "SIGN": unary.Sign(),
    "SIN": unary.Sin(),
    "SQUARE": lambda x: x * x,
    "TANH": unary.Tanh(),
}
_FOR_TABLES = _FUNCTIONS | {
    "LOG": lambda x: unary.Log()(Maximum()(x, const(0, "float32"))),  # What has no logarithm gives the lowest value.
    "LOGISTIC": lambda x: 1 / (1 + unary.Exp()(-x)),  # Rounded at each step, as in TFLite, which decides the ties.
}
_RANGES = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
_DIFFERENCE_DIGITS, _SUM_DIGITS = 5, 12  # Before the point, in a softmax's exponents and in the sum of their powers.


def _mapped(node: Node, x: EncodedTensor, function: Callable[[Expr], Expr]) -> Expr:
    """An elementwise function of real numbers, whether or not `x` is quantized."""
    if not x.is_quantized:
        return function(x.expr)
    if x.dtype == "int16":
        return interpolation.interpolated(node, x, function)
    inverse = float(1 / node.result.scale)
    return looked_up(node, x, lambda every: stored(unary.Round()(function(real(every)) * inverse), node.result))


def _of_positives(node: Node, x: EncodedTensor, function: Callable[[Expr], Expr], otherwise: int) -> Expr:
    limit = const(np.float32(otherwise - node.result.zero) * node.result.scale, "float32")
    return _mapped(node, x, lambda value: Where()(value > 0, function(value), limit))


@converts(*_FUNCTIONS)
def function(node: Node, x: EncodedTensor) -> Expr:
    match node.operator if x.is_quantized and x.dtype == "int16" else None:
        case "LOGISTIC" | "TANH":
            return interpolation.squashed(node, x)
        case "NEG":
            return rescaled(-x.centered, x.step / node.result.step, node.result)
        case "LOG":
            return _of_positives(node, x, correctly_rounded(unary.Log()), node.result.limits[0])
        case "EXP":
            return _mapped(node, x, correctly_rounded(unary.Exp()))
        case str():
            x.require_bytes()
    return _mapped(node, x, (_FOR_TABLES if x.is_quantized else _FUNCTIONS)[node.operator])


@converts("GELU")
def gelu(node: Node, x: EncodedTensor) -> Expr:
    def in_steps(value: Expr) -> Expr:
        """Each is rounded as in TFLite, which decides some entries of a table."""
        if not node.options["approximate"]:
            return value * 0.5 * correctly_rounded(Erfc())(value * -math.sqrt(0.5))
        cube = correctly_rounded(lambda wide: wide * wide * wide)(value)
        return value * 0.5 * (1 + correctly_rounded(unary.Tanh())((value + cube * GELU_CUBIC) * GELU_SCALE))

    return _mapped(node, x, in_steps if x.is_quantized else Gelu("tanh" if node.options["approximate"] else "none"))


@converts(*_RANGES)
def relu(node: Node, x: EncodedTensor) -> Expr:
    result, is_kept = node.result, not x.is_quantized or (x.scale, x.zero) == (node.result.scale, node.result.zero)
    value = x.expr if is_kept else rescaled(x.centered, x.step / result.step, result)
    return bounded(value, result, *_RANGES[node.operator])


@converts("ABS")
def absolute(node: Node, x: EncodedTensor) -> Expr:
    if not x.is_quantized:
        return unary.Abs()(x.expr)
    return rescaled(unary.Abs()(x.centered), x.step / node.result.step, node.result)


@converts("SQRT")
def square_root(node: Node, x: EncodedTensor) -> Expr:
    def root(every: EncodedTensor) -> Expr:
        steps = unary.Sqrt()(Maximum()(real(every), const(0, "float32"))) / node.result.step
        return stored(unary.Floor()(steps), node.result)

    return elementwise(node, x, root) if x.is_quantized else unary.Sqrt()(x.expr)


@converts("RSQRT")
def inverse_square_root(node: Node, x: EncodedTensor) -> Expr:
    def root(every: EncodedTensor) -> Expr:
        fraction, place = fractions.inverse_root(fractions.within(every.centered, 1, 255))
        fine = fractions.product(fractions.left(1, 20 - place), fraction).astype("int32")
        value = rescaled(fine, 2**-20 / float(np.sqrt(x.scale) * node.result.scale), node.result)
        return Where()(every.centered > 0, value, const(node.result.limits[1], node.result.dtype))

    if x.is_quantized and x.dtype == "int16":
        return _of_positives(node, x, lambda value: 1 / unary.Sqrt()(value), node.result.limits[1])
    return looked_up(node, x, root) if x.is_quantized else unary.Rsqrt()(x.expr)


@converts("LEAKY_RELU")
def leaky_relu(node: Node, x: EncodedTensor) -> Expr:
    alpha, result = node.options["alpha"], node.result
    if not x.is_quantized:
        return LeakyRelu(alpha)(x.expr)

    def leak(every: EncodedTensor) -> Expr:
        steps = every.centered
        below = rescaled(steps, abs(x.step * alpha / result.step)) * (-1 if alpha < 0 else 1)
        return stored(Where()(steps < 0, below, rescaled(steps, x.step / result.step)), result)

    return elementwise(node, x, leak)


@converts("PRELU")
def parametric_relu(node: Node, x: EncodedTensor, alpha: EncodedTensor) -> Expr:
    if not x.is_quantized:
        return Where()(x.expr < 0, x.expr * alpha.plain, x.expr)
    steps, result = x.centered, node.result
    below = rescaled(steps * alpha.centered, x.step * alpha.step / result.step, result)
    return Where()(steps < 0, below, rescaled(steps, x.step / result.step, result))


def _short_multiplier(ratio: np.float32) -> tuple[int, int]:
    multiplier, shift = map(int, fixed_point(float(ratio)))
    return min(multiplier + (1 << 15) >> 16, (1 << 15) - 1), shift


@converts("HARD_SWISH")
def hard_swish(node: Node, x: EncodedTensor) -> Expr:
    if not x.is_quantized:
        return x.expr * Clip(0, 6)(x.expr + 3) / 6
    gate_multiplier, gate_shift = _short_multiplier(x.scale / 128 / np.float32(3 / 32768))
    multiplier, shift = _short_multiplier(x.scale / 128 / node.result.scale)
    if shift > 0:
        raise FormatError("its result's scale is less than a 128th of its input's")

    def swish(every: EncodedTensor) -> Expr:
        """In words of 16 bits. The gate goes from -1 to 1 as the input goes from -3 to 3."""
        fine = fractions.wide(every.centered * 128)
        gate = fractions.saturated(fractions.left(fine, max(gate_shift - 1, 0)), 15)
        gate = fractions.product(gate, gate_multiplier, 15)
        gate = fractions.saturated(gate * 2, 15) if gate_shift > 0 else fractions.halved(gate, -gate_shift)
        gated = fractions.right(gate + (1 << 15), 1) * fractions.product(fine, multiplier, 15) / (1 << 15)
        return stored(fractions.halved(gated, -shift), node.result)

    return looked_up(node, x, swish)


def _powers(node: Node, x: EncodedTensor, beta: float) -> tuple[Expr, Expr, Expr]:
    """Each element less the largest of its row, the exponential of that, and their sum for each row."""
    x.require_bytes()
    point = 31 - _DIFFERENCE_DIGITS
    multiplier, shift = map(int, fixed_point(min(beta * x.step * 2**point, 2**31 - 1)))
    if multiplier <= 0 or shift < 0:
        raise FormatError(f"its beta, {beta}, is too small for its input's scale")
    reach = (2**_DIFFERENCE_DIGITS - 1 << point) >> shift  # Beyond this the exponent does not fit, and the power is 0.
    exponents = fractions.product(Constant(-np.arange(min(reach + 1, 256)) << shift), multiplier)
    distances = Max((-1,), True)(x.expr).astype("int32") - x.expr.astype("int32")

    def found(table: Expr, beyond: int) -> Expr:
        return Take(axis=0)(node.folded(concatenate([table.astype("int32"), const([beyond], "int32")], 0)), distances)

    powers = found(fractions.exponential(exponents, _DIFFERENCE_DIGITS), 0)
    return found(exponents, -(1 << 31)), powers, Sum((-1,), True)(fractions.halved(powers, _SUM_DIGITS))


@converts("SOFTMAX")
def softmax(node: Node, x: EncodedTensor) -> Expr:
    beta, result = node.options["beta"], node.result
    if not x.is_quantized:
        return Softmax()(x.expr if beta == 1 else (x.expr - Max((-1,), True)(x.expr)) * beta)  # So as not to overflow.
    if x.dtype == "int16":
        return interpolation.softmax(x, beta)
    _, powers, total = _powers(node, x, beta)
    inverse, place = fractions.reciprocal(total)
    low, high = result.limits
    steps = fractions.halved(fractions.product(powers, inverse), place + (_SUM_DIGITS - (high - low).bit_length()))
    return saturate(steps + low, result.dtype)


@converts("LOG_SOFTMAX")
def log_softmax(node: Node, x: EncodedTensor) -> Expr:
    if not x.is_quantized:
        return LogSoftmax()(x.expr)
    if node.result.scale != 2**-4 or node.result.zero != node.result.limits[1]:
        raise FormatError("its result must have the scale 1/16, and the highest value for its zero point")
    exponents, _, total = _powers(node, x, 1.0)
    below = fractions.wide(exponents) - fractions.logarithm(total, _SUM_DIGITS, _DIFFERENCE_DIGITS)
    return stored(fractions.halved(below, 31 - _DIFFERENCE_DIGITS - 4), node.result)


@converts("L2_NORMALIZATION")
def l2_normalization(node: Node, x: EncodedTensor) -> Expr:
    if not x.is_quantized:
        length = unary.Sqrt()(Sum((-1,), True)(x.expr * x.expr))
        return activated(node, x.expr / Maximum()(length, const(1e-6, x.dtype)))
    x.require_bytes()
    steps = x.centered
    fraction, place = fractions.inverse_root(fractions.wide(Sum((-1,), True)(steps * steps)))
    # The result's scale is 2**-7. The two kernels differ in how much of that they apply before they round.
    early = fractions.wide(7) if x.dtype == "uint8" else fractions.within(7 - place, 0, 7)
    scaled = fractions.product(fractions.left(steps, early), fraction)
    return activated(node, stored(fractions.halved(scaled, place + early - 7), node.result))
