"""The complementary error function."""

import math

import numpy as np

from baton.base.dtypes import Array
from baton.ir import Expr, operator
from baton.ops.unary import Exp, FloatFunction


def _erfc(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), np.float64)


@operator("baton.erfc")
class Erfc(FloatFunction):
    """`1 - erf(x)`, with the tail that the subtraction would lose."""

    lowers_to, numpy = "erfc", _erfc

    def slope(self, x: Expr, out: Expr) -> Expr:
        return -2 / math.sqrt(math.pi) * Exp()(-x * x)
