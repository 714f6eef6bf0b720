"""Functions of fixed-point numbers, built of integer operators, which give the very bits that TFLite's kernels do.

A number in a word of `bits` bits besides the sign, `digits` of them before the point, is `raw / 2**(bits - digits)`.
The raw values are held in int64 here, so that no product or sum overflows.
"""

import math

from baton.ir import Expr, const
from baton.ops.base import as_type
from baton.ops.binary import BitwiseAnd, Equal, LeftShift, Maximum, Minimum, RightShift, Where


def wide(value: Expr | int) -> Expr:
    if isinstance(value, int):
        return const(value, "int64")
    return as_type(value, "int64")


def left(x: Expr | int, count: Expr | int) -> Expr:
    return LeftShift()(wide(x), wide(count))


def right(x: Expr | int, count: Expr | int) -> Expr:
    return RightShift()(wide(x), wide(count))


def within(x: Expr, low: int, high: int) -> Expr:
    return Minimum()(Maximum()(wide(x), wide(low)), wide(high))


def saturated(x: Expr, bits: int) -> Expr:
    return within(x, -(1 << bits), (1 << bits) - 1)


def product(a: Expr, b: Expr | int, bits: int = 31) -> Expr:
    """`a * b / 2**bits`, with ties rounded upwards."""
    return right(wide(a) * wide(b) + (1 << bits - 1), bits)


def halved(x: Expr, times: Expr | int) -> Expr:
    """`x / 2**times`, with ties rounded away from zero."""
    x = wide(x)
    if isinstance(times, int):
        return right(x + (1 << times - 1) + right(x, 63), times) if times else x
    return right(x + right(left(1, times), 1) + Where()(times > 0, right(x, 63), wide(0)), times)


def _raw(value: float, digits: int, bits: int) -> int:
    return round(math.ldexp(value, bits - digits))


def highest_bit(x: Expr) -> Expr:
    """The floor of the binary logarithm of `x`, and 0 for 0."""
    place = wide(0)
    for step in (32, 16, 8, 4, 2, 1):
        place = Where()(right(x, place + step) > 0, place + step, place)
    return place


def _mantissa(x: Expr, place: Expr) -> Expr:
    """`x / 2**place` with 31 bits after the point."""
    return right(left(x, 62 - place), 31)


def _two_over_one_plus(x: Expr, bits: int) -> Expr:
    """For `x` from 0 to 1, by three of Newton's steps. The result has two digits."""
    half = right(x + (1 << bits), 1)
    guess = product(half, _raw(-32 / 17, 2, bits), bits) + _raw(48 / 17, 2, bits)
    for _ in range(3):
        guess = guess + product(guess, _raw(1, 2, bits) - product(half, guess, bits), bits) * 4
    return guess


def reciprocal(x: Expr) -> tuple[Expr, Expr]:
    """A fraction of 31 bits and a place, such that `1 / x` is `fraction / 2**place`. `x` is a positive integer."""
    place = highest_bit(x)
    return saturated(_two_over_one_plus(_mantissa(x, place) - (1 << 31), 31) * 2, 31), place


def inverse_root(x: Expr) -> tuple[Expr, Expr]:
    """A fraction of 31 bits and a place, such that `1 / sqrt(x)` is `fraction / 2**place`. `x` counts as at least 1."""
    pairs = right(28 - highest_bit(x), 1)  # Shifting by these pairs of bits brings it to between 2**27 and 2**29.
    half = halved(right(left(x, pairs * 2 + 32), 33), 1)
    guess = wide(_raw(1, 3, 31))
    for _ in range(5):
        cube = saturated(product(product(guess, guess), guess) * 64, 31)
        guess = saturated((product(guess, _raw(1.5, 3, 31)) - product(half, cube)) * 8, 31)
    fraction, place = left(product(guess, _raw(math.sqrt(0.5), 0, 31)), within(pairs - 11, 0, 31)), 11 - pairs
    return Where()(x > 1, fraction, wide((1 << 31) - 1)), within(place, 0, 31)


def logarithm(x: Expr, digits: int, result_digits: int) -> Expr:
    """Of a number that is at least 1: a multiple of log(2), and a rational function for the factor that is left."""
    root, working = 2**0.25, result_digits + 1

    def times(value: Expr, constant: float) -> Expr:
        return product(value, _raw(constant, 0, 31))

    # Each of these is x over a power of sqrt(2), and the smaller lies between sqrt(1/2) and 1.
    place, lower = highest_bit(x), highest_bit(times(x, math.sqrt(0.5)))
    rest = Minimum()(saturated(times(left(x, 30 - place), math.sqrt(0.5)) * 2, 31), saturated(left(x, 30 - lower), 31))
    quarters = Maximum()(4 * place + 1, 4 * lower + 3) - 4 * (31 - digits)
    mean, gap = right(rest + (_raw(1 / root, 0, 31) + 1), 1), (rest - _raw(1 / root, 0, 31)) * 2
    square = product(gap, gap)
    above = product(gap, rest) + times(product(gap, square), 11 / 240 * root)
    below = product(mean, gap + times(square, root / 20) + _raw(2 / root - root, 0, 31)) + times(gap, root / 4)
    ratio = product(halved(above, working), saturated(_two_over_one_plus(below, 31) * 2, 31))
    return (times(left(quarters, 29 - working), math.log(2)) + ratio) * 2


def exponential(x: Expr, digits: int, bits: int = 31) -> Expr:
    """Of a number that is not positive. The result has no digits."""
    quarter = 1 << bits - digits - 2
    part = BitwiseAnd()(x, wide(quarter - 1)) - quarter
    # Taylor's series around -1/8 covers the last quarter, and each bit of the whole quarters is one more factor.
    near = left(part, digits) + _raw(1 / 8, 0, bits)
    square = product(near, near, bits)
    high_terms = halved(product(square, square, bits), 2) + product(square, near, bits)
    series = near + halved(product(high_terms, _raw(1 / 3, 0, bits), bits) + square, 1)
    base = _raw(math.exp(-1 / 8), 0, bits)
    result = saturated(product(series, base, bits) + base, bits)
    for power in range(-2, min(digits, 5)):
        is_set = BitwiseAnd()(part - x, wide(quarter << power + 2)) > 0
        result = Where()(is_set, product(result, _raw(math.exp(-(2.0**power)), 0, bits), bits), result)
    if digits > 5:
        result = Where()(x < _raw(-32, digits, bits), wide(0), result)
    return Where()(Equal()(x, wide(0)), wide((1 << bits) - 1), result)


def logistic(x: Expr, digits: int, bits: int) -> Expr:
    upper = saturated(_two_over_one_plus(exponential(Minimum()(x, -x), digits, bits), bits) * 2, bits)
    return Where()(x > 0, upper, Where()(x < 0, (1 << bits) - 1 - upper, wide(1 << bits - 1)))


def hyperbolic_tangent(x: Expr, digits: int, bits: int) -> Expr:
    doubled = exponential(Minimum()(x, -x), digits + 1, bits)
    size = saturated((_two_over_one_plus(doubled, bits) - _raw(1, 2, bits)) * 4, bits)
    return Where()(x > 0, size, Where()(x < 0, -size, wide(0)))
