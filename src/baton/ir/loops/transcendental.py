"""Float32 functions of the C library, written out so that they vectorize. Each is within 2 units in the last place.

`sin`, `cos` and `pow` work in float64, so these are for LLVM's targets only: a microcontroller does better with its
library. `tools/fit_polynomials.py` derives the coefficients.
"""

import math
from collections.abc import Callable

from baton.ir.loops.elementary import polynomial
from baton.ir.loops.expr import Expr, apply, branch, const, fma, maximum, minimum, select

_ROUNDER = 1.5 * 2**52  # Adding this leaves the nearest integer in a float64's low bits.
_PI_HIGH = math.floor(math.pi * 2**26) / 2**26  # Has few bits, so that its product with a count of turns is exact.
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # The sine is what `math.pi` itself lacks.
_LARGEST_ANGLE = 2.0**24
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD

_SIN = (1.0, -0.166666666318, 0.00833333132676, -0.00019840894515, 2.75266392903e-06, -2.39095972136e-08)
_ATAN = (1.0, -0.33333167, 0.19994137, -0.14214209, 0.106789395, -0.07580576, 0.043553516, -0.016581168, 0.0029745866)
_LOG2 = tuple(2 / math.log(2) / power for power in range(1, 14, 2))  # In s * s, for s = (m - 1) / (m + 1).
_EXP2 = tuple(math.log(2) ** power / math.factorial(power) for power in range(9))


def _sine(x: Expr, name: str, phase: float) -> Expr:
    """`sin(x + phase * pi)`, which is the library's `name` for an angle too large to reduce here."""
    wide = x.astype("float64")
    rounded = (fma(wide, 1 / math.pi, phase) if phase else wide * (1 / math.pi)) + _ROUNDER
    turns = rounded - _ROUNDER - phase
    r = fma(turns, -_PI_LOW, fma(turns, -_PI_HIGH, wide))
    signed = ((r * polynomial(r * r, _SIN)).bitcast("int64") ^ (rounded.bitcast("int64") << 63)).bitcast("float64")
    is_huge = apply("abs", x) > _LARGEST_ANGLE
    exact = branch(apply("reduce_or", is_huge), apply(name, wide).astype("float32"), 0.0)
    return select(is_huge, exact, signed.astype("float32"))


def atan(x: Expr) -> Expr:
    size = apply("abs", x)
    z = select(size > 1, 1 / size, size)
    angle = fma(z * z * z, polynomial(z * z, _ATAN[1:]), z)
    return apply("copysign", select(size > 1, math.pi / 2 - angle, angle), x)


def _log2(size: Expr) -> Expr:
    """In float64, of a positive, finite float32."""
    bits = size.astype("float64").bitcast("int64") - _SQRT_HALF_BITS  # So that m straddles 1.
    m = ((bits & (2**52 - 1)) + _SQRT_HALF_BITS).bitcast("float64")
    s = (m - 1) / (m + 1)
    return fma(s, polynomial(s * s, _LOG2), ((bits >> 32).astype("int32") >> 20).astype("float64"))


def power(x: Expr, y: Expr) -> Expr:
    size = apply("abs", x)
    is_plain, extreme = (size > 0) & (size < math.inf), select(size.equal(0), const(-math.inf, x.dtype), size)
    exponent = select(is_plain, _log2(size), extreme.astype("float64")) * y.astype("float64")
    exponent = minimum(maximum(exponent, -200.0), 200.0)
    rounded = exponent + _ROUNDER
    scale = ((rounded.bitcast("int64") + 1023) << 52).bitcast("float64")
    result = (polynomial(exponent - (rounded - _ROUNDER), _EXP2) * scale).astype("float32")
    is_whole = apply("trunc", y).equal(y)
    is_odd = is_whole & (apply("trunc", y * 0.5) * 2).not_equal(y)
    result = select(is_odd, apply("copysign", result, x), select((x < 0) & is_plain & ~is_whole, math.nan, result))
    return select(y.equal(0) | x.equal(1) | (x.equal(-1) & apply("abs", y).equal(math.inf)), 1.0, result)


FLOAT32: dict[str, Callable[..., Expr]] = {
    "sin": lambda x: _sine(x, "sin", 0),
    "cos": lambda x: _sine(x, "cos", 0.5),
    "atan": atan,
    "pow": power,
}
