"""Functions that keep their precision where adding or subtracting 1 would lose it."""

import math

import numpy as np

from baton.base.dtypes import Array
from baton.ir import Expr, operator
from baton.ops.unary import Exp, FloatFunction, Steep


@operator("baton.expm1")
class Expm1(Steep):
    lowers_to, numpy = "expm1", np.expm1

    def slope(self, x: Expr, out: Expr) -> Expr:
        return Exp()(x)


@operator("baton.log1p")
class Log1p(Steep):
    lowers_to, numpy = "log1p", np.log1p

    def slope(self, x: Expr, out: Expr) -> Expr:
        return 1 / (1 + x)


def _erfc(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), np.float64)


@operator("baton.erfc")
class Erfc(FloatFunction):
    """`1 - erf(x)`, with the tail that the subtraction would lose."""

    lowers_to, numpy = "erfc", _erfc

    def slope(self, x: Expr, out: Expr) -> Expr:
        return -2 / math.sqrt(math.pi) * Exp()(-x * x)
