"""Tables whose rows are looked up. One that is tied to the weights of a product is stored once, as that packs them."""

import numpy as np

from baton import ir
from baton.base.dtypes import Array
from baton.compiler import kernels
from baton.compiler.kernels.product import Product
from baton.compiler.kernels.product.choice import candidates
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.lookup import TakeColumns
from baton.compiler.kernels.product.parts import ALGORITHMS
from baton.compiler.options import Options
from baton.compiler.passes.matching import is_call
from baton.compiler.passes.narrow_weights import takes_rows
from baton.ir import Call, Constant, Expr, Rules, rewrite, rule
from baton.ops.indexing import Take
from baton.ops.matmul import BatchMatmul
from baton.ops.quantized_blocks import BlockMatrix, DequantizeBlocks
from baton.ops.shape import reshape

_ROWS_AT_ONCE = 1024


def _are_equal(a: Array, b: Array) -> bool:
    """It stops at the first difference."""
    if a.shape != b.shape or not a.ndim:
        return np.array_equal(a, b)
    pieces = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(a), _ROWS_AT_ONCE))
    return a.__array_interface__ == b.__array_interface__ or all(np.array_equal(a[i], b[i]) for i in pieces)


def _is_tied(table: Expr, weight: Expr) -> bool:
    """By value, since some files hold the table twice."""
    if table.tensor_type.shape != weight.tensor_type.shape[::-1] or not table.tensor_type.size:
        return False
    if isinstance(table, Constant) and isinstance(weight, Constant):
        return _are_equal(table.value, weight.value.T)
    a, b = BlockMatrix.of(table), BlockMatrix.of_transpose(weight)
    return bool(a and b and a.bits == b.bits and all(map(_are_equal, a.operands, b.operands)))


def _readable(call: Call, options: Options) -> Expr | None:
    """The product, by an algorithm that keeps its weights as they are, unless another is worth a second copy."""
    layer = Layer.of(call, options.target)
    found = candidates(layer, options.precision)
    suitable = [each for each in found if ALGORITHMS[each.algorithm].keeps_weights]
    if not suitable or (suitable[0] is not found[0] and not layer.may_wait_on_memory):
        return None
    tuned = None if options.target.scalar else options.config(call)
    parts = {part: getattr(suitable[0], part) for part in ("algorithm", "microkernel", "weight_format")}
    return kernels.choose(call, options.target, options.precision, {**(tuned or {}), **parts})


def _products(result: Expr, call: Call) -> list[Call]:
    """A micro-kernel may have put the product among other operators, or added rows to its weights."""
    found = (x for x in ir.post_order(result, set(call.args)) if isinstance(x, Call) and isinstance(x.attrs, Product))
    return [product for product in found if product.args[0].tensor_type.shape == call.args[0].tensor_type.shape]


def share_tables(body: Expr, options: Options) -> Expr:
    calls = [node for node in ir.post_order(body) if isinstance(node, Call)]
    tables = dict.fromkeys(call.args[0] for call in calls if takes_rows(call))
    matrices = {call.args[1] for call in calls if is_call(call, BatchMatmul)}
    tied = {weight: found for weight in matrices if (found := [table for table in tables if _is_tied(table, weight)])}
    products: dict[Expr, Call] = {}  # By the table.

    @rule(BatchMatmul)
    def choose_early(call: Call) -> Expr | None:
        """x @ transpose(table) -> product(x, pack(transpose(table)))"""
        if call.args[1] not in tied or not (result := _readable(call, options)):
            return None
        products.update((table, product) for product in _products(result, call) for table in tied[call.args[1]])
        return result

    @rule(Take)
    def take_narrow_rows(call: Call) -> Expr | None:
        """take(table, i) -> take_columns(i, pack(transpose(table)))
        take(dequantize_blocks(codes, scales), i) -> dequantize_blocks(take(codes, i), take(scales, i))
        """
        table, indices = call.args
        if not takes_rows(call):
            return None
        if product := products.get(table):
            parts = product.attrs.algorithm, product.attrs.microkernel, product.attrs.weight_format
            rows, depth = table.tensor_type.concrete_shape
            take = TakeColumns(rows, depth, table.tensor_type.dtype, call.attrs.mode, *parts)
            return take(indices, product.args[2])
        if not is_call(table, DequantizeBlocks):
            return None
        flat, take_rows = reshape(indices, (indices.tensor_type.size,)), call.attrs.replace(axis=0)
        taken = table.with_children([take_rows(x, flat) if x.tensor_type.rank else x for x in table.children])
        return reshape(taken, call.tensor_type.shape)

    return rewrite(rewrite(body, Rules(choose_early)), Rules(take_narrow_rows)) if tables else body
