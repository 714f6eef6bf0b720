"""Mathematical functions and half-precision conversions, written in the loop language so that they vectorize.

In float32, `exp`, `expm1`, `log`, `tanh`, `erf`, `softplus` and `sigmoid` are within 4 units in the last place, but for
a `sigmoid` below 1.3e-37, which may be zero. They treat NaN and infinity as the C library does.
`tools/fit_polynomials.py` derives the coefficients.
"""

import math
from collections.abc import Callable, Sequence

from baton.ir.loops.expr import Expr, apply, const, fma, maximum, minimum, select

_ROUNDER = 1.5 * 2**23 + 127  # Adding this leaves the nearest integer in a float32's low bits, as a biased exponent.
_ROUNDER_BITS = 0x4B400000 + 127
_LN2_HIGH = 0.693359375  # Has few bits, so that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH

_EXP = (1.0, 0.9999997, 0.4999915, 0.16667636, 0.04189793, 0.008290314)
_EXP2 = tuple(coefficient * math.log(2) ** power for power, coefficient in enumerate(_EXP))
_EXPM1 = (1.0, 0.5, 0.16666543, 0.04166628, 0.008366577, 0.0013946439)
_TANH = (1.0, -0.33333284, 0.13331491, -0.053743497, 0.020650586, -0.0057170447)
_ERF_NEAR = (1.1283791, -0.37612355, 0.112804115, -0.026717708, 0.0049247895, -0.0005660156)
_ERF_FAR = (-0.0005703943, -1.1261324, -0.6397822, -0.101640075, 0.02111344, -0.0027605928, 0.00016668015)
_NORMAL_TAIL = (-1.0, -1.1511215, -0.45904288, -0.053027187, 0.00782465, -0.0006878677, 2.1533762e-05, 6.2002323e-07)
_LOG = (-0.49999982, 0.33333933, -0.25002584, 0.19963478, -0.16551788, 0.14883684, -0.14426877, 0.08979523)
_LOG1P = (1.0, -0.49999648, 0.33321324, -0.24857163, 0.19153653, -0.13753799, 0.0792045, -0.03006577, 0.0053648185)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first."""
    total = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """`(r, n)` with `exp(x) == exp(r) * 2**n` and `r` near 0."""
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    return fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x)), rounded.bitcast("int32") - _ROUNDER_BITS


def _power_of_two(n: Expr) -> Expr:
    return ((n + 127) << 23).bitcast("float32")


def exp(x: Expr) -> Expr:
    r, n = _reduced(minimum(maximum(x, -104.0), 89.0))
    half = n >> 1  # Two steps reach both the subnormal numbers and infinity.
    return polynomial(r, _EXP) * _power_of_two(half) * _power_of_two(n - half)


def expm1(x: Expr) -> Expr:
    r, n = _reduced(minimum(maximum(x, -20.0), 89.0))
    half = _power_of_two(n - 1)  # 2**n may be infinite where the result is not.
    return apply("copysign", fma(half, r * polynomial(r, _EXPM1), half - 0.5) * 2, x)


def exp_of_negative(x: Expr) -> Expr:
    """`exp` for `x <= 0`, giving zero for results below 1.2e-37: subnormals would slow what uses them."""
    r, n = _reduced(maximum(x, -88.0))
    return select(x < -85.0, 0.0, polynomial(r, _EXP)) * _power_of_two(n)


def sigmoid(x: Expr) -> Expr:
    r, n = _reduced(-minimum(maximum(x, -89.0), 20.0))  # At the lower end, the power is infinite.
    return 1 / fma(polynomial(r, _EXP), _power_of_two(n), 1.0)


def softplus(x: Expr) -> Expr:
    e = exp(-apply("abs", x))
    return fma(e, polynomial(e, _LOG1P), maximum(x, 0.0))


def tanh(x: Expr) -> Expr:
    size = apply("abs", x)
    e = exp_of_negative(size * -2)
    return apply("copysign", select(size < 0.625, size * polynomial(x * x, _TANH), (1 - e) / (1 + e)), x)


def erf(x: Expr) -> Expr:
    size = minimum(apply("abs", x), 4.0)
    far = 1 - exp_of_negative(polynomial(size, _ERF_FAR))
    return apply("copysign", select(size < 1, size * polynomial(x * x, _ERF_NEAR), far), x)


def normal_cdf(x: Expr) -> Expr:
    """`(1 + erf(x / sqrt(2))) / 2` to an absolute error of 3e-7, at half the cost of going through `erf`."""
    size = apply("abs", x)
    exponent = polynomial(minimum(size, 6.0), _NORMAL_TAIL)  # In base 2.
    rounded = exponent + _ROUNDER
    tail = polynomial(exponent - (rounded - _ROUNDER), _EXP2) * _power_of_two(rounded.bitcast("int32") - _ROUNDER_BITS)
    return select(x < 0, select(size > 6, 0.0, tail), 1 - tail)


def log(x: Expr) -> Expr:
    tiny = x < 2.0**-126
    bits = select(tiny, x * 2.0**23, x).bitcast("int32") - 0x3F3504F3  # From sqrt(1/2), so that m straddles 1.
    n = (bits >> 23).astype("float32") - select(tiny, const(23, "float32"), 0)
    r = ((bits & 0x7FFFFF) + 0x3F3504F3).bitcast("float32") - 1
    finite = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, fma(r * r, polynomial(r, _LOG), r)))
    return select(x > 0, select(x < math.inf, finite, x), select(x.equal(0), const(-math.inf, "float32"), math.nan))


def log1p(x: Expr) -> Expr:
    """The last factor makes up for the rounding of `1 + x`."""
    whole = 1 + x
    return select(whole.equal(1) | whole.equal(math.inf), x, log(whole) * (x / (whole - 1)))


FLOAT32: dict[str, Callable[[Expr], Expr]] = {
    function.__name__: function
    for function in (exp, expm1, exp_of_negative, sigmoid, softplus, tanh, erf, normal_cdf, log, log1p)
}

# What the C library lacks, in terms of what it has.
FLOAT64: dict[str, Callable[[Expr], Expr]] = {
    "exp_of_negative": lambda x: apply("exp", x),
    "sigmoid": lambda x: 1 / (1 + apply("exp", -x)),
    "softplus": lambda x: maximum(x, 0.0) + apply("log1p", apply("exp", -apply("abs", x))),
    "normal_cdf": lambda x: 0.5 * apply("erfc", x * -math.sqrt(0.5)),
}


def widen_half(bits: Expr, dtype: str) -> Expr:
    """The float32 that the 16 `bits` of a `dtype` stand for."""
    word = bits.astype("uint32")
    if dtype == "bfloat16":
        return (word << 16).bitcast("float32")
    size = word & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, const(224 << 23, "uint32"), 112 << 23)
    subnormal = (size.bitcast("int32").astype("float32") * 2.0**-24).bitcast("uint32")
    return (select(size < 0x400, subnormal, normal) | ((word & 0x8000) << 16)).bitcast("float32")


def narrow_to_odd(x: Expr) -> Expr:
    """A float64 as a float32 whose last bit says if any were lost, so that a second rounding gives the nearest."""
    nearest = x.astype("float32")
    back, word = nearest.astype("float64"), nearest.bitcast("uint32")
    truncated = word - (apply("abs", back) > apply("abs", x)).astype("uint32")
    return (truncated | back.not_equal(x).astype("uint32")).bitcast("float32")


def narrow_to_half(x: Expr, dtype: str) -> Expr:
    """The 16 bits of the `dtype` nearest to a float32, with ties to even."""
    word = x.bitcast("uint32")
    size = word & 0x7FFFFFFF
    if dtype == "bfloat16":
        return select(size > 0x7F800000, (word >> 16) | 0x40, (word + 0x7FFF + ((word >> 16) & 1)) >> 16).astype(
            "uint16"
        )
    normal = (size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13
    subnormal = (size.bitcast("float32") + 0.5).bitcast("uint32") - 0x3F000000  # The addition does the rounding.
    finite = select(size < 113 << 23, subnormal, minimum(normal, 0x7C00))
    return (select(size > 0x7F800000, 0x7E00, finite) | ((word >> 16) & 0x8000)).astype("uint16")
