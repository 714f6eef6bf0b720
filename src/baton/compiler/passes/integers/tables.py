"""Elementwise functions of one 8-bit tensor, however many operators they are made of, as tables of 256 results."""

from collections.abc import Mapping

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.compiler.passes.integers.affine import Held, TensorAffineType
from baton.compiler.passes.matching import scalar
from baton.ir import Call, Constant, Expr
from baton.ops.elementwise import Elementwise
from baton.ops.integer import LookUp
from baton.ops.interpreter import evaluate
from baton.ops.qnn.conversion import Quantize


def argument_of(node: Expr, arguments: Mapping[Expr, Expr]) -> Expr | None:
    """The one tensor that `node` is an elementwise function of, given the `arguments` of the nodes before it."""
    if not (isinstance(node, Call) and isinstance(node.attrs, Elementwise) and node.known_type):
        return None
    found = {arguments.get(arg, arg) for arg in node.args if scalar(arg) is None}
    return found.pop() if [each.tensor_type.shape for each in found] == [node.tensor_type.shape] else None


def tabulated(result: Expr, argument: Expr, x: Held, type_: TensorAffineType) -> Held:
    """`result` in `type_`, where `x` holds its `argument`."""
    low = int(dtypes.lowest(x.type.dtype))
    every = Held(Constant(np.arange(low, low + 256).astype(x.type.dtype)), x.type)
    values = ir.substitute(result, {argument: every.dequantized(argument.tensor_type.dtype)})
    table = evaluate(Quantize(type_.dtype, rounding="TOEVEN")(values, type_.scale, type_.zero_point))
    return Held(LookUp(low)(x.data, Constant(table.ravel())), type_)
