"""Functions that keep their precision where adding or subtracting 1 would lose it."""

import numpy as np

from baton.ir import Expr, operator
from baton.ops.unary import Exp, FloatFunction


@operator("baton.expm1")
class Expm1(FloatFunction):
    lowers_to, numpy = "expm1", np.expm1

    def slope(self, x: Expr, out: Expr) -> Expr:
        return Exp()(x)


@operator("baton.log1p")
class Log1p(FloatFunction):
    lowers_to, numpy = "log1p", np.log1p

    def slope(self, x: Expr, out: Expr) -> Expr:
        return 1 / (1 + x)
