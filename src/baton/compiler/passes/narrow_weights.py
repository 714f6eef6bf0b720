"""Which weights are stored narrower than float32. No value changes.

Those that came in half precision go back to it once their scales are folded in. Others take a narrower type that holds
them exactly where memory binds. Those that are quantized by blocks stay so for the layers that can read them.
"""

from collections.abc import Collection
from functools import cache

from baton import ir
from baton.base import dtypes
from baton.base.narrowing import narrowed
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.options import Options
from baton.compiler.passes.fold_constants import fold_call
from baton.ir import Call, Constant, Expr, Rules, rewrite, rule
from baton.ops.base import Operator
from baton.ops.convolution import Convolution
from baton.ops.indexing import Take
from baton.ops.matmul import BatchMatmul
from baton.ops.quantized_blocks import BlockMatrix
from baton.ops.shape import Transpose
from baton.ops.unary import Cast


def weight_dtypes(body: Expr) -> frozenset[str]:
    """The half types of the constants that the model computes with, and does not cast itself."""
    users = (node for node in ir.post_order(body) if isinstance(node, Call) and not isinstance(node.attrs, Cast))
    found = {x.tensor_type.dtype for user in users for x in user.args if isinstance(x, Constant)}
    return frozenset(found.intersection(dtypes.HALVES))


def takes_rows(call: Call, axis: int = 0) -> bool:
    """Whether it looks up whole rows of a matrix, or with an `axis` of 1, columns."""
    is_matrix = isinstance(call.attrs, Take) and call.args[0].tensor_type.rank == 2
    return is_matrix and call.attrs.axis in (axis, axis - 2) and not call.attrs.batch_dims


def narrow_weights(body: Expr, options: Options, halves: Collection[str]) -> Expr:
    target = options.target
    quick = ("int8", "bfloat16", *["float16"] * target.converts_float16)  # To widen.

    @cache
    def narrow(weight: Expr, is_streamed: bool) -> Expr:
        if not isinstance(weight, Constant):
            return weight
        is_large = not target.scalar and weight.value.nbytes > target.l1_bytes
        value = narrowed(weight.value, dict.fromkeys([*(quick if is_streamed and is_large else ()), *sorted(halves)]))
        return weight if value is weight.value else Constant(value, weight.span)

    @rule(BatchMatmul, Convolution)
    def narrow_matrix(call: Call) -> Expr | None:
        """x @ float32(w) -> x @ w"""
        data, weight = call.args
        if call.tensor_type.dtype != "float32" or data.tensor_type.dtype != "float32":
            return None
        stored = narrow(weight, isinstance(call.attrs, BatchMatmul) and Layer.of(call, target).may_wait_on_memory)
        return None if stored is weight else call.attrs.replace(out_dtype="float32")(data, stored)

    @rule(Take)
    def narrow_table(call: Call) -> Expr | None:
        """take(float32(table), i) -> float32(take(table, i))"""
        table = narrow(call.args[0], takes_rows(call))
        return None if table is call.args[0] else call.attrs(table, call.args[1]).astype("float32")

    def reads_blocks(call: Call, position: int) -> bool:
        if isinstance(call.attrs, BatchMatmul) and position == 1 and (layer := Layer.of(call, target)).blocks:
            # Many rows gain more from 16-bit products.
            return options.precision != "fast" or layer.may_wait_on_memory or layer.blocks.rounds_data
        return position == 0 and takes_rows(call) and BlockMatrix.of(call.args[0]) is not None

    @cache
    def dequantized(weight: Expr) -> Expr:
        if matrix := BlockMatrix.of(weight):
            return Constant(matrix.values(), weight.span)
        return Constant(matrix.values().T, weight.span) if (matrix := BlockMatrix.of_transpose(weight)) else weight

    @rule(Operator)
    def dequantize_ahead(call: Call) -> Expr | None:
        """op(dequantize_blocks(constants)) -> op(constant), if it would otherwise be done on every run"""
        if isinstance(call.attrs, Transpose):
            return None
        args = [x if reads_blocks(call, position) else dequantized(x) for position, x in enumerate(call.args)]
        return None if (new := call.with_children(args)) is call else new

    if any(map(BlockMatrix.of, ir.post_order(body))):
        body = rewrite(body, Rules(dequantize_ahead, fold_call))
    return rewrite(body, Rules(narrow_matrix, narrow_table))
