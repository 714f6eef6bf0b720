"""Integer operations that Cortex-M cores have instructions for. Each is defined here in plain arithmetic.

A word is an int32 that holds four int8 or two int16, the first in its lowest bits.
"""

from collections.abc import Callable
from functools import partial

from baton.base import dtypes
from baton.ir.loops.expr import Apply, Expr, Value, apply, maximum, minimum

SATURATED = ("int8", "uint8", "int16")
LANES, IN_LANES = 4, (*SATURATED, "int32")  # A vector of Helium holds so many of these, each widened to 32 bits.
_HALVES = "bt"  # Bottom and top.


def even_bytes(word: Expr) -> Expr:
    """Bytes 0 and 2, as a word of int16."""
    return apply("even_bytes", word)


def odd_bytes(word: Expr) -> Expr:
    """Bytes 1 and 3, as a word of int16."""
    return apply("odd_bytes", word)


def join_halves(bottom: Expr, top: Expr) -> Expr:
    """A word of two int16."""
    return bottom.astype("uint16").astype("int32") | top.astype("int32") << 16


def dot_halves(a: Expr, b: Expr, total: Expr) -> Expr:
    """`total` plus the dot product of two words of int16."""
    return apply("dot_halves", a, b, total)


def fma_halves(a: Expr, i: int, b: Expr, j: int, total: Expr) -> Expr:
    """`total` plus half `i` of `a` times half `j` of `b`."""
    return apply(f"fma_{_HALVES[i]}{_HALVES[j]}", a, b, total)


def dot_bytes(vector: Expr, words: Expr, total: Expr) -> Expr:
    """`total` plus the dot product of 16 lanes of int8 with the bytes of four lanes of words. Only C has it."""
    return Apply("int32", 1, "dot_bytes", (vector, words, total))


def high_product(x: Expr, multiplier: Expr, *, rounded: bool) -> Expr:
    """`x * multiplier / 2**31`, rounded down or to the nearest with ties upward. `multiplier` is 2**30 or more."""
    return apply("rounded_high_product" if rounded else "high_product", x, multiplier)


def rounded_shift(x: Expr, shift: Expr, offset: Value) -> Expr:
    """`x * 2**shift` to the nearest with ties upward, plus `offset`. Twice that fits; `shift` is from -32 to -1."""
    return apply("rounded_shift", x, shift, offset)


def saturate(x: Expr, dtype: str) -> Expr:
    """The nearest value of `dtype`, which is int32 or among `SATURATED`."""
    return x if dtype == x.dtype else Apply(dtype, x.lanes, f"saturate_{dtype}", (x,))


def clipped(x: Expr, dtype: str) -> Expr:
    """The same, but still in the type of `x`."""
    return minimum(maximum(x, dtypes.lowest(dtype)), dtypes.highest(dtype))


def _half(word: Expr, number: int) -> Expr:
    return word >> 16 if number else word.astype("int16").astype("int32")


def _bytes(first: int, word: Expr) -> Expr:
    return join_halves((word >> 8 * first).astype("int8"), (word >> 8 * first + 16).astype("int8"))


def _fma(i: int, j: int, a: Expr, b: Expr, total: Expr) -> Expr:
    return total + _half(a, i) * _half(b, j)


def _high_product(half: int, x: Expr, multiplier: Expr) -> Expr:
    return ((x.astype("int64") * multiplier.astype("int64") + half) >> 31).astype("int32")


def _saturate(dtype: str, x: Expr) -> Expr:
    return clipped(x, dtype).astype(dtype)


# The operations on int32 that work lane by lane.
DEFINITIONS: dict[str, Callable[..., Expr]] = {
    "even_bytes": partial(_bytes, 0),
    "odd_bytes": partial(_bytes, 1),
    "dot_halves": lambda a, b, total: _fma(1, 1, a, b, _fma(0, 0, a, b, total)),
    **{f"fma_{x}{y}": partial(_fma, i, j) for i, x in enumerate(_HALVES) for j, y in enumerate(_HALVES)},
    "high_product": partial(_high_product, 0),
    "rounded_high_product": partial(_high_product, 2**30),
    "rounded_shift": lambda x, shift, offset: ((x >> ~shift) + (offset * 2 + 1)) >> 1,
    **{f"saturate_{dtype}": partial(_saturate, dtype) for dtype in SATURATED},
}
