"""The functions of single values that a formula may use."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from baton.base import dims, dtypes
from baton.base.dims import Dim
from baton.base.errors import ArgumentError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.loops.expr import promoted
from baton.ir.te.variables import FloatImm, as_value, const


def _matched(*values: Any) -> tuple[Expr, ...]:
    """Values of one type."""
    if builtins.any(isinstance(value, Expr) for value in values):
        return promoted(*values)
    return promoted(*map(as_value, values))


def _real(x: Any) -> Expr:
    value = as_value(x)
    return value if value.dtype in dtypes.FLOATS else value.astype("float32")


def _unary(name: str) -> Callable[..., Expr]:
    def function(x: Any, span: object = None) -> Expr:
        return loops.apply(name, _real(x))

    function.__name__ = function.__qualname__ = name
    return function


def _binary(name: str) -> Callable[..., Expr]:
    def function(x: Any, y: Any, span: object = None) -> Expr:
        return loops.apply(name, *map(_real, _matched(x, y)))

    function.__name__ = function.__qualname__ = name
    return function


def _rounding(name: str, on_number: Callable[[float], int]) -> Callable[..., Any]:
    def function(x: Any, span: object = None) -> Any:
        if isinstance(x, int | Dim):
            return x
        if isinstance(x, float) and math.isfinite(x):
            return FloatImm(str(getattr(x, "dtype", "float32")), on_number(x))
        value = as_value(x)
        return loops.apply(name, value) if value.dtype in dtypes.FLOATS else value

    return function


exp, exp2, log, log2, log10, log1p = map(_unary, ("exp", "exp2", "log", "log2", "log10", "log1p"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
erf, sigmoid, sqrt = map(_unary, ("erf", "sigmoid", "sqrt"))
power, fmod, atan2, hypot, copysign = map(_binary, ("pow", "rem", "atan2", "hypot", "copysign"))
floor, ceil, trunc = _rounding("floor", math.floor), _rounding("ceil", math.ceil), _rounding("trunc", math.trunc)
round = _rounding("round", lambda x: math.trunc(x + math.copysign(0.5, x)))
nearbyint = _rounding("round_even", builtins.round)


def rsqrt(x: Any, span: object = None) -> Expr:
    return 1 / sqrt(x)


def abs(x: Any, span: object = None) -> Expr:
    return loops.apply("abs", as_value(x))


def isnan(x: Any, span: object = None) -> Expr:
    return _real(x).not_equal(_real(x))


def isinf(x: Any, span: object = None) -> Expr:
    return abs(_real(x)).equal(math.inf)


def isfinite(x: Any, span: object = None) -> Expr:
    return abs(_real(x)) < math.inf


def popcount(x: Any, span: object = None) -> Expr:
    value = as_value(x)
    if value.dtype not in dtypes.INTEGERS:
        raise ArgumentError(f"popcount takes a whole number, not {value.dtype}")
    bits = value.astype(f"u{value.dtype.removeprefix('u')}").astype("uint64")
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56).astype(value.dtype)


def _spanned(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda a, b, span=None: function(a, b)


add, subtract, multiply = map(_spanned, (operator.add, operator.sub, operator.mul))
floordiv = indexdiv = _spanned(operator.floordiv)
floormod = indexmod = _spanned(operator.mod)


def div(a: Any, b: Any, span: object = None) -> Any:
    """On whole numbers, it rounds toward zero."""
    if isinstance(a, int | Dim) and isinstance(b, int | Dim) and dims.nonnegative(a) and dims.nonnegative(b):
        return a // b
    return loops.apply("div", *_matched(a, b))


truncdiv = div


def truncmod(a: Any, b: Any, span: object = None) -> Any:
    if isinstance(a, int | Dim) and isinstance(b, int | Dim) and dims.nonnegative(a) and dims.nonnegative(b):
        return a % b
    return loops.apply("rem", *_matched(a, b))


def _truth(value: Any) -> Expr:
    return as_value(value).astype("bool")


def all(*args: Any, span: object = None) -> Expr:
    return reduce(operator.and_, map(_truth, args), loops.const(True, "bool"))


def any(*args: Any, span: object = None) -> Expr:
    return reduce(operator.or_, map(_truth, args), loops.const(False, "bool"))


def if_then_else(cond: Any, t: Any, f: Any, span: object = None) -> Expr:
    """Evaluates only the side that it takes, so `cond` may guard a read."""
    return loops.branch(_truth(cond), *_matched(t, f))


def Select(condition: Any, true_value: Any, false_value: Any, span: object = None) -> Expr:
    """A choice that may evaluate both sides."""
    return loops.select(_truth(condition), *_matched(true_value, false_value))


def Cast(dtype: str, value: Any, span: object = None) -> Any:
    """A number stays a number, and a size a size if `dtype` can hold one."""
    dtype = dtypes.name_of(dtype)
    if isinstance(value, Dim) and dtype in ("int32", "int64"):
        return value
    if isinstance(value, int | float):
        return const(bool(value) if dtype == "bool" else value, dtype)
    return as_value(value).astype(dtype)


def reinterpret(dtype: str, value: Any, span: object = None) -> Expr:
    source, dtype = as_value(value), dtypes.name_of(dtype)
    if dtypes.itemsize(dtype) != dtypes.itemsize(source.dtype):
        raise ArgumentError(f"{source.dtype} and {dtype} differ in size")
    return source.bitcast(dtype)
