"""Functions of each element. Those of two operands broadcast, and take numbers too."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from baton import te
from baton.base import dtypes
from baton.ir import loops
from baton.ir.loops.expr import promoted, traced
from baton.ir.te.tensor import Tensor
from baton.ir.te.variables import as_value
from baton.topi import tag
from baton.topi.derive import derive, scalar


def _unary(name: str, operator: str = "") -> Callable[..., Tensor]:
    def function(x: Tensor) -> Any:
        return derive(operator or name, x)

    function.__name__ = function.__qualname__ = name
    return function


def _alike(*operands: Any) -> list[Any]:
    """The operands in one element type."""
    samples = [loops.const(0, x.dtype) if isinstance(x, Tensor) else x for x in operands]
    if not any(isinstance(sample, loops.Expr) for sample in samples):
        samples = list(map(as_value, samples))
    values = traced(lambda: promoted(*samples))
    return [
        scalar(value) if not isinstance(x, Tensor) else x if x.dtype == value.dtype else cast(x, value.dtype)
        for x, value in zip(operands, values, strict=True)
    ]


def _binary(name: str) -> Callable[[Any, Any], Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        result = derive(name, *_alike(lhs, rhs))
        return result if isinstance(lhs, Tensor) or isinstance(rhs, Tensor) else result.body

    function.__name__ = function.__qualname__ = name
    return function


exp, log, log2, log10, sqrt, rsqrt = map(_unary, ("exp", "log", "log2", "log10", "sqrt", "rsqrt"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
erf, sigmoid, fast_exp, fast_tanh, fast_erf = map(_unary, ("erf", "sigmoid", "fast_exp", "fast_tanh", "fast_erf"))
floor, ceil, trunc, round, abs, sign = map(_unary, ("floor", "ceil", "trunc", "round", "abs", "sign"))
negative, logical_not, bitwise_not = map(_unary, ("negative", "logical_not", "bitwise_not"))
isnan, isinf, isfinite = map(_unary, ("isnan", "isinf", "isfinite"))
identity = _unary("identity", "copy")

add, subtract, multiply, divide, power = map(_binary, ("add", "subtract", "multiply", "divide", "power"))
floor_divide, trunc_divide = map(_binary, ("floor_divide", "trunc_divide"))
mod, floor_mod, trunc_mod, maximum, minimum = map(_binary, ("mod", "floor_mod", "trunc_mod", "maximum", "minimum"))
left_shift, right_shift, equal, not_equal = map(_binary, ("left_shift", "right_shift", "equal", "not_equal"))
less, less_equal, greater, greater_equal = map(_binary, ("less", "less_equal", "greater", "greater_equal"))
logical_and, logical_or, logical_xor = map(_binary, ("logical_and", "logical_or", "logical_xor"))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ("bitwise_and", "bitwise_or", "bitwise_xor"))


def cast(x: Any, dtype: str, span: object = None) -> Any:
    dtype = dtypes.name_of(dtype)
    return derive("cast", x, dtype=dtype) if isinstance(x, Tensor) else as_value(x).astype(dtype)


def reinterpret(x: Tensor, dtype: str) -> Any:
    return derive("reinterpret", x, dtype=dtype)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Any:
    if isinstance(a_min, int | float) and isinstance(a_max, int | float):
        return derive("clip", x, a_min=a_min, a_max=a_max)
    low, high = (as_value(bound).astype(x.dtype) for bound in (a_min, a_max))
    return te.compute(x.shape, lambda *i: te.max(te.min(x[i], high), low), "T_clip", tag.own(tag.ELEMWISE))


def where(condition: Tensor, x: Any, y: Any) -> Any:
    return derive("where", condition, *_alike(x, y))


def broadcast_to(data: Tensor, shape: Any) -> Any:
    return derive("broadcast_to", data, shape=tuple(shape))


def full(shape: Any, dtype: str, fill_value: Any) -> Any:
    return derive("full", scalar(fill_value, dtypes.name_of(dtype)), shape=tuple(shape), dtype=dtype, kind=tag.ELEMWISE)


def full_like(x: Tensor, fill_value: Any) -> Any:
    return full(x.shape, x.dtype, fill_value)


def elemwise_sum(xs: Sequence[Tensor]) -> Any:
    return reduce(add, xs[1:], identity(xs[0]))


def fixed_point_multiply(x: Tensor, multiplier: int, shift: int) -> Any:
    return derive("fixed_point_multiply", x, multiplier=multiplier, shift=shift)
