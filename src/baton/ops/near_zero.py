"""Functions that keep their precision where adding or subtracting 1 would lose it."""

import numpy as np

from baton.ir import Expr, operator
from baton.ops.unary import Exp, Steep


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
