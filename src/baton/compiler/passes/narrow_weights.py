"""Weights that came in half precision go back to it once their scales are folded in, if that changes no value."""

from collections.abc import Collection

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.ir import Call, Constant, Expr, Rules, rewrite, rule
from baton.ops.convolution import Convolution
from baton.ops.indexing import Take
from baton.ops.matmul import BatchMatmul
from baton.ops.unary import Cast


def weight_dtypes(body: Expr) -> frozenset[str]:
    """The half types of the constants that the model computes with, and does not cast itself."""
    users = (node for node in ir.post_order(body) if isinstance(node, Call) and not isinstance(node.attrs, Cast))
    found = {x.tensor_type.dtype for user in users for x in user.args if isinstance(x, Constant)}
    return frozenset(found.intersection(dtypes.HALVES))


def narrow_weights(body: Expr, halves: Collection[str]) -> Expr:
    def narrowed(weight: Expr) -> Expr | None:
        for dtype in sorted(halves) if isinstance(weight, Constant) and weight.value.dtype == np.float32 else ():
            assert isinstance(weight, Constant)
            with np.errstate(over="ignore"):
                if np.array_equal(value := weight.value.astype(dtypes.to_numpy(dtype)), weight.value):
                    return Constant(value, weight.span)
        return None

    @rule(BatchMatmul, Convolution)
    def narrow_matrix(call: Call) -> Expr | None:
        """x @ float32(w) -> x @ w"""
        weight = narrowed(call.args[1])
        return weight and call.with_children([call.args[0], weight])

    @rule(Take)
    def narrow_table(call: Call) -> Expr | None:
        """take(float32(table), i) -> float32(take(table, i))"""
        table = narrowed(call.args[0])
        return table and call.attrs(table, call.args[1]).astype("float32")

    return rewrite(body, Rules(narrow_matrix, narrow_table)) if halves else body
