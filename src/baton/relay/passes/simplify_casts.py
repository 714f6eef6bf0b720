"""Rules that drop the casts and clips which cannot change a value."""

import math

from baton.base import dtypes
from baton.compiler.passes.simplify import drop_unchanged
from baton.ir import Call, Expr, rule
from baton.ops.activation import Clip
from baton.ops.unary import Cast

_DIGITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}  # Binary ones, of the significand.
_WIDER = {"bfloat16": ("float32", "float64"), "float16": ("float32", "float64"), "float32": ("float64",)}

Bounds = tuple[float, float]


def _bounds(x: Expr) -> Bounds:
    """The least and the greatest value that `x` may hold."""
    dtype = x.tensor_type.dtype
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    if not isinstance(x, Call) or not isinstance(x.attrs, Clip) or not x.attrs.a_min <= x.attrs.a_max:
        return low, high
    first, last = (min(max(bound, low), high) for bound in (x.attrs.a_min, x.attrs.a_max))
    # The clip rounds its bounds to the element type, which moves them by less than 1 only while they are small.
    if dtype in dtypes.FLOATS and max(-first, last) > 2 ** _DIGITS[dtype]:
        return low, high
    return math.floor(first), math.ceil(last)


def _holds(dtype: str, whole_numbers: Bounds) -> bool:
    low, high = whole_numbers
    if dtype in dtypes.FLOATS:
        return max(-low, high) <= 1 << _DIGITS[dtype]
    return dtypes.lowest(dtype) <= low and high <= dtypes.highest(dtype)


def _can_skip(x: Expr, between: str, last: str) -> bool:
    """Whether casting `x` to `last` gives the same with a cast to `between` on the way as without."""
    first, bounds = x.tensor_type.dtype, _bounds(x)
    if first not in dtypes.FLOATS:  # A float that is out of an integer type's range does not wrap around.
        wraps_alike = between not in dtypes.FLOATS or last not in dtypes.INTEGERS or _holds(last, bounds)
        return _holds(between, bounds) and wraps_alike
    if between in dtypes.FLOATS:
        return between in _WIDER.get(first, ())
    return all(dtype in dtypes.INTEGERS and _holds(dtype, bounds) for dtype in (between, last))


@rule(Cast)
def merge_casts(call: Call) -> Expr | None:
    """cast(cast(x, a), b) -> cast(x, b), where `a` loses nothing"""
    match call.args:
        case [Call(attrs=Cast(dtype=between), args=[x])] if _can_skip(x, between, call.attrs.dtype):
            return x.astype(call.attrs.dtype)
    return None


@rule(Clip)
def drop_idle_clip(call: Call) -> Expr | None:
    """clip(x, lowest, highest) -> x"""
    dtype = call.tensor_type.dtype
    idle = call.attrs.a_min <= dtypes.lowest(dtype) and call.attrs.a_max >= dtypes.highest(dtype)
    return call.args[0] if idle else None


CAST_RULES = (rule(Cast)(drop_unchanged.function), merge_casts, drop_idle_clip)
