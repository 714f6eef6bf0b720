"""Elementwise functions of several tensors."""

from functools import reduce

import numpy as np

from baton.base import dtypes
from baton.frontends.tflite import fractions
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.scaling import activated, rescaled, stored
from baton.ir import Expr
from baton.ops import binary
from baton.ops.activation import Clip
from baton.ops.dynamic import required
from baton.ops.qnn.rounding import fixed_point
from baton.ops.shape import along
from baton.ops.unary import Abs

_PLAIN = {
    "BITWISE_XOR": binary.BitwiseXor,
    "FLOOR_DIV": binary.FloorDivide,
    "FLOOR_MOD": binary.FloorMod,
    "LOGICAL_AND": binary.LogicalAnd,
    "LOGICAL_OR": binary.LogicalOr,
}
_COMPARISONS = {
    "EQUAL": binary.Equal,
    "GREATER": binary.Greater,
    "GREATER_EQUAL": binary.GreaterEqual,
    "LESS": binary.Less,
    "LESS_EQUAL": binary.LessEqual,
    "NOT_EQUAL": binary.NotEqual,
}


@converts(*_PLAIN)
def plain(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    return _PLAIN[node.operator]()(a.plain, b.plain)


@converts("POW")
def power(node: Node, base: EncodedTensor, exponent: EncodedTensor) -> Expr:
    if exponent.dtype in dtypes.FLOATS:
        return binary.Power()(base.plain, exponent.expr)
    wide = fractions.wide(exponent.plain)
    checked = required(wide, wide >= 0, "a POW of integers has the negative exponent {}")
    return binary.Power()(base.plain, node.folded(checked.astype(exponent.dtype)))


@converts("RIGHT_SHIFT")
def right_shift(node: Node, x: EncodedTensor, counts: EncodedTensor) -> Expr:
    return binary.RightShift()(x.plain, Clip(0, 8 * dtypes.itemsize(x.dtype) - 1)(counts.plain))


def _on_one_scale(a: EncodedTensor, b: EncodedTensor, bits: int) -> tuple[Expr, Expr, float]:
    """Both in steps that are about `bits` bits finer than the coarser one's, and the size of those steps."""
    shared = 2 * float(max(a.scale, b.scale))
    first, second = (rescaled(x.centered * (1 << bits), x.step / shared) for x in (a, b))
    return first, second, shared / (1 << bits)


@converts("ADD", "SUB")
def add(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    combine = binary.Add() if node.operator == "ADD" else binary.Subtract()
    if not a.is_quantized:
        return activated(node, combine(a.expr, b.plain))
    powers = np.log2([a.scale, b.scale, node.result.scale])
    if a.dtype == "int16" and node.options["pot_scale_int16"] and (abs(powers - powers.round()) < 1e-3).all():
        shifts = (powers[2].round() - powers[:2].round()).astype(int).tolist()
        if min(shifts) == 0:  # An older kernel, for scales that are powers of two, rounds before it adds.
            return activated(node, stored(combine(*map(fractions.halved, (a.expr, b.expr), shifts)), node.result))
    first, second, step = _on_one_scale(a, b, 15 if a.dtype == "int16" else 20)
    return activated(node, rescaled(combine(first, second), step / node.result.step, node.result))


@converts("ADD_N")
def add_all(node: Node, *terms: EncodedTensor) -> Expr:
    return reduce(binary.Add(), [term.plain for term in terms])


@converts("SQUARED_DIFFERENCE")
def squared_difference(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    first, second, step = (
        _on_one_scale(a, b, 0 if a.dtype == "int16" else 7) if a.is_quantized else (a.expr, b.plain, 1)
    )
    difference = first - second
    square = difference * difference
    return rescaled(square, step * step / node.result.step, node.result) if a.is_quantized else square


@converts("MUL")
def multiply(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    if not a.is_quantized:
        return activated(node, a.expr * b.plain)
    if a.dtype == "int16" and a.scale * b.scale / node.result.scale == 2**-23 and node.result.dtype != "int16":
        byte = fractions.halved(fractions.product(a.centered, b.centered, 15), 8)  # An LSTM's output, rounded twice.
        return activated(node, stored(byte, node.result))
    return activated(node, rescaled(a.centered * b.centered, a.step * b.step / node.result.step, node.result))


@converts("DIV")
def divide(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    if not a.is_quantized:
        return activated(node, a.expr / b.plain)
    multiplier, shift = map(int, fixed_point(a.step / (b.step * node.result.step)))
    above, below = fractions.wide(a.centered), fractions.wide(b.centered)
    above = binary.Where()(below < 0, -above, above)
    inverse, place = fractions.reciprocal(fractions.within(Abs()(below), 1, 1 << 16))
    room = 31 - fractions.highest_bit(binary.Where()(above < 0, -2 * above - 1, 2 * above))
    quotient = fractions.product(fractions.product(fractions.left(above, room), inverse), multiplier)
    return activated(
        node, stored(fractions.halved(quotient, fractions.within(place + room - shift, 0, 62)), node.result)
    )


@converts("MAXIMUM", "MINIMUM")
def extreme(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    return (binary.Maximum if node.operator == "MAXIMUM" else binary.Minimum)()(a.expr, b.expr)


@converts(*_COMPARISONS)
def compare(node: Node, a: EncodedTensor, b: EncodedTensor) -> Expr:
    if a.is_quantized and a.dtype == "int16" and node.operator not in ("EQUAL", "NOT_EQUAL"):
        return _COMPARISONS[node.operator]()(*_on_one_scale(a, b, 15)[:2])
    sides = [rescaled(x.centered * 256, x.scale) if a.is_quantized else x.plain for x in (a, b)]
    return _COMPARISONS[node.operator]()(*sides)


@converts("SELECT", "SELECT_V2")
def select(node: Node, condition: EncodedTensor, a: EncodedTensor, b: EncodedTensor) -> Expr:
    by_row = node.operator == "SELECT" and len(condition.shape) == 1 and a.shape
    return binary.Where()(along(condition.expr, 0, a.expr) if by_row else condition.expr, a.expr, b.expr)
