"""How a graph of `torch.compile` follows the module's weights, which may change between any two calls.

PyTorch's version counters miss a change made through `.data`, through NumPy or by a fused optimizer, so only reading a
weight tells. A matrix is therefore read where it lies, by the product itself. The rest are compiled in, and hashed.
"""

from collections.abc import Collection, Iterable
from typing import Any

import xxhash

from baton import ir
from baton.ir import Call, Expr
from baton.ops.matmul import Dense, Matmul
from baton.ops.reduction import Sum
from baton.ops.shape import Transpose, swap_last_axes
from baton.runtime import dlpack


def is_read_in_place(weight: Any) -> bool:
    return bool(weight.ndim == 2 and weight.is_floating_point() and weight.is_contiguous())


def fingerprint(tensors: Iterable[Any]) -> int:
    digest = xxhash.xxh3_128()
    for tensor in tensors:
        digest.update(dlpack.to_numpy(tensor).ravel("K").view("uint8").data)
    return digest.intdigest()


def without_packing(body: Expr, weights: Collection[Expr]) -> Expr:
    """A product packs its right operand on each call, and reads its left one as it is."""

    @ir.rule(Matmul)
    def read_in_place(call: Call) -> Expr | None:
        """x @ w' -> (w @ x')', and row @ w -> sum(row' * w)"""
        x, right = call.args
        if call.attrs != Matmul() or x.tensor_type.rank != 2:
            return None
        match right:
            case Call(Transpose(axes=(1, 0)), [weight]) if weight in weights:
                return swap_last_axes(Dense()(weight, x))
        is_row = right in weights and x.tensor_type.shape[0] == 1
        return Sum((0,), keepdims=True)(swap_last_axes(x) * right) if is_row else None

    return ir.rewrite(body, ir.Rules(read_in_place))
