"""Calling the transcendental functions by the names that let a back end approximate them."""

from baton.ir import Attrs, Call, Expr, Rules, rewrite, rule
from baton.ops.activation import FastSoftmax, Softmax
from baton.ops.unary import Erf, Exp, FastErf, FastExp, FastTanh, Tanh

_FAST: dict[type, type[Attrs]] = {Exp: FastExp, Erf: FastErf, Tanh: FastTanh, Softmax: FastSoftmax}


@rule(*_FAST)
def call_fast_function(call: Call) -> Expr | None:
    """exp(x) -> fast_exp(x), and likewise for erf, tanh and softmax"""
    return Call(_FAST[type(call.attrs)].op, call.args, call.attrs)


def use_fast_math(body: Expr) -> Expr:
    return rewrite(body, Rules(call_fast_function))
