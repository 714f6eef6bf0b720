"""`tvm.tir`, as far as Relay programs use it: the numbers, strings and sizes in shapes and attributes."""

import math
import sys
from typing import Any as _Any
from typing import Self

from baton import dims, dtypes
from baton.compat._api.tir.data_layout import BijectiveLayout, Layout, bijective_layout, layout
from baton.dims import IntImm
from baton.dims import Unknown as Any

PrimExpr = dims.Dim | int | float


class FloatImm(float):
    dtype: str

    def __new__(cls, dtype: str, value: float, span: object = None) -> Self:
        number = super().__new__(cls, value)
        number.dtype = dtype
        return number

    @property
    def value(self) -> float:
        return float(self)

    def __mul__(self, other: _Any) -> _Any:
        """A symbolic size is whole, so only a whole number can scale it."""
        return int(self) * other if isinstance(other, dims.Dim) and self.is_integer() else float(self) * other

    __rmul__ = __mul__


class StringImm(str):
    @property
    def value(self) -> str:
        return str(self)


class Var(dims.Symbol):
    """Variables of one name are the same size."""

    def __init__(self, name: str, dtype: str = "int32", span: object = None) -> None:
        super().__init__(name)

    def __reduce__(self) -> tuple[_Any, ...]:
        return Var, (self.name,)


SizeVar = Var


def const(value: float, dtype: str | None = None, span: object = None) -> IntImm | FloatImm:
    name = dtypes.name_of(dtype or ("float32" if isinstance(value, float) else "int32"))
    return FloatImm(name, value) if name in dtypes.FLOATS else IntImm(name, int(value))


def min_value(dtype: str, span: object = None) -> IntImm | FloatImm:
    return const(dtypes.lowest_finite(dtypes.name_of(dtype)), dtype)


def max_value(dtype: str, span: object = None) -> IntImm | FloatImm:
    name = dtypes.name_of(dtype)
    return const(-dtypes.lowest_finite(name) if name in dtypes.FLOATS else dtypes.highest(name), name)


def Cast(dtype: str, value: _Any, span: object = None) -> _Any:
    return value if isinstance(value, dims.Dim) and dtype in dtypes.INTEGERS else const(value, dtype)


def round(x: _Any, span: object = None) -> _Any:
    return x if isinstance(x, dims.Size) else FloatImm("float64", math.trunc(x + math.copysign(0.5, x)))


def indexdiv(a: _Any, b: _Any, span: object = None) -> _Any:
    return a // b


def indexmod(a: _Any, b: _Any, span: object = None) -> _Any:
    return a % b


floordiv, floormod = indexdiv, indexmod
expr = sys.modules[__name__]
__all__ = ["Any", "FloatImm", "IntImm", "PrimExpr", "SizeVar", "StringImm", "Var", "const", "indexdiv", "indexmod"]
__all__ += ["BijectiveLayout", "Layout", "bijective_layout", "layout", "max_value", "min_value"]
