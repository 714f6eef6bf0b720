"""Writing C as text: types, literals, and expressions that know how tightly they bind and what values they can take."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from baton.base import dtypes
from baton.base.dtypes import memory_dtype

Bounds = tuple[int, int]

_WORD = re.compile(r"/\*.*?\*/|\b([A-Za-z_]\w*)", re.S)


class Binding(IntEnum):
    """C's precedences, tightest first. Those that compilers warn about mixing are kept apart by parentheses."""

    ATOM = 0
    UNARY = 1
    PRODUCT = 2
    SUM = 3
    BITS = 4
    COMPARISON = 5
    AND = 6
    OR = 7
    CHOICE = 8


_BINDINGS = {
    **dict.fromkeys(("*", "/", "%"), Binding.PRODUCT),
    **dict.fromkeys(("+", "-"), Binding.SUM),
    **dict.fromkeys(("<<", ">>", "&", "|", "^"), Binding.BITS),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Binding.COMPARISON),
    "&&": Binding.AND,
    "||": Binding.OR,
}
# The loosest that the left and the right operand may be without parentheses.
_OPERANDS = {
    Binding.PRODUCT: (Binding.PRODUCT, Binding.UNARY),
    Binding.SUM: (Binding.SUM, Binding.PRODUCT),
    Binding.BITS: (Binding.UNARY, Binding.UNARY),
    Binding.COMPARISON: (Binding.SUM, Binding.SUM),
    Binding.AND: (Binding.AND, Binding.AND),
    Binding.OR: (Binding.COMPARISON, Binding.COMPARISON),
}


@dataclass(frozen=True)
class Operand:
    """An expression without side effects. An integer's value lies within `bounds`."""

    text: str
    dtype: str
    binding: Binding = Binding.ATOM
    known_bounds: Bounds | None = None
    uncast: Operand | None = None  # The same integer, before it was converted to `dtype`.

    @property
    def bounds(self) -> Bounds:
        return self.known_bounds or limits(self.dtype)

    @property
    def constant(self) -> int | None:
        return self.known_bounds[0] if self.known_bounds and self.known_bounds[0] == self.known_bounds[1] else None

    def within(self, binding: Binding) -> str:
        return self.text if self.binding <= binding else f"({self.text})"

    def __str__(self) -> str:
        return self.text


def limits(dtype: str) -> Bounds:
    return int(dtypes.lowest(dtype)), int(dtypes.highest(dtype))


def fits(bounds: Bounds, dtype: str) -> bool:
    low, high = limits(dtype)
    return low <= bounds[0] and bounds[1] <= high


def bits(dtype: str) -> int:
    return 8 * dtypes.itemsize(dtype)


def value_type(dtype: str) -> str:
    """Half-precision values are computed as float."""
    if dtype in dtypes.FLOATS:
        return "double" if dtype == "float64" else "float"
    return "bool" if dtype == "bool" else f"{dtype}_t"


def element_type(dtype: str) -> str:
    """The C type of an array's elements."""
    return value_type(memory_dtype(dtype))


def suffix(dtype: str) -> str:
    """How a type is spelled in a helper's name, such as `i32`."""
    return "bf16" if dtype == "bfloat16" else "bool" if dtype == "bool" else f"{dtype[0]}{bits(dtype)}"


def literal(value: int | float, dtype: str) -> Operand:
    if dtype in dtypes.FLOATS:
        with np.errstate(over="ignore"):
            rounded = np.asarray(value, np.float64).astype(dtypes.to_numpy(dtype)).astype(dtypes.accumulator(dtype))
        text = float_text(str(rounded[()]), dtype)
        if dtype == "float64" and not math.isfinite(value):
            return Operand(f"(double){text}", dtype, Binding.UNARY)
        return Operand(text, dtype, Binding.UNARY if text[0] == "-" else Binding.ATOM)
    if dtype == "bool":
        return Operand("true" if value else "false", dtype, known_bounds=(int(bool(value)),) * 2)
    low, high = limits(dtype)
    number = (int(value) - low) % (high - low + 1) + low
    text = integer_text(number, dtype)
    return Operand(text, dtype, Binding.UNARY if text[0] == "-" else Binding.ATOM, (number, number))


def float_text(digits: str, dtype: str) -> str:
    """A number as NumPy prints it, which is the shortest text that reads back the same."""
    if digits[-1] in "fn":
        return digits.replace("inf", "INFINITY").replace("nan", "NAN")
    return digits if dtype == "float64" else f"{digits}f"


def integer_text(number: int, dtype: str) -> str:
    if dtype in ("int32", "int64") and number == -(1 << (bits(dtype) - 1)):  # Its digits alone are out of range.
        return f"{dtype.upper()}_MIN"
    return f"{number}{ {'uint32': 'U', 'int64': 'LL', 'uint64': 'ULL'}.get(dtype, '') }"


def infix(symbol: str, a: Operand, b: Operand, dtype: str, bounds: Bounds | None = None) -> Operand:
    binding = _BINDINGS[symbol]
    left, right = _OPERANDS[binding]
    return Operand(f"{a.within(left)} {symbol} {b.within(right)}", dtype, binding, bounds)


def call(function: str, args: list[Operand], dtype: str, bounds: Bounds | None = None) -> Operand:
    return Operand(f"{function}({', '.join(map(str, args))})", dtype, known_bounds=bounds)


def words(text: str) -> list[str]:
    """The identifiers in a piece of code, outside its comments."""
    return list(filter(None, _WORD.findall(text)))
