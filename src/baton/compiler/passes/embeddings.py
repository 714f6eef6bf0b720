"""Embedding tables. One that is tied to the weights of a product is stored once, as that packs them."""

from functools import cache

import numpy as np

from baton import ir
from baton.base.dtypes import BYTES, Array
from baton.compiler import kernels
from baton.compiler.kernels.product import Product
from baton.compiler.kernels.product.choice import candidates
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.lookup import TakeColumns
from baton.compiler.kernels.product.parts import ALGORITHMS
from baton.compiler.kernels.product.weight_formats.blocks import Blocks
from baton.compiler.options import Options
from baton.compiler.passes.matching import is_call
from baton.compiler.passes.narrow_weights import takes_rows
from baton.ir import Call, Constant, Expr, Rules, const, rewrite, rule
from baton.ops.indexing import Take
from baton.ops.matmul import BatchMatmul
from baton.ops.quantized_blocks import BlockMatrix, DequantizeBlocks
from baton.ops.shape import reshape, transpose

_ROWS_AT_ONCE = 1024


def _are_equal(a: Array, b: Array) -> bool:
    """It stops at the first difference."""
    if a.shape != b.shape or not a.ndim:
        return np.array_equal(a, b)
    pieces = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(a), _ROWS_AT_ONCE))
    return a.__array_interface__ == b.__array_interface__ or all(np.array_equal(a[i], b[i]) for i in pieces)


def _bytes_of(weight: Expr) -> Array | None:
    """The 8-bit integers that a product's weights are stored as, as [N, K]."""
    if isinstance(weight, Constant) and weight.tensor_type.dtype in BYTES:
        return weight.value.T.view(np.uint8)
    if (matrix := BlockMatrix.of_transpose(weight)) and Blocks.of(matrix).bits == 8:
        return matrix.codes.reshape(len(matrix.codes), -1)[:, : matrix.attrs.length]
    return None


def _shifts(table: Array, stored: Array) -> Array:
    """What each row of `stored` has lost of the table's, to its zero point or by a change of sign."""
    return np.asarray(table[:, :1].view(np.uint8) - stored[:, :1])


def _is_tied(table: Expr, weight: Expr) -> bool:
    """By value, since some files hold the table twice."""
    if table.tensor_type.shape != weight.tensor_type.shape[::-1] or not table.tensor_type.size:
        return False
    if isinstance(table, Constant) and table.tensor_type.dtype in BYTES:
        stored = _bytes_of(weight)
        return stored is not None and _are_equal(table.value.view(np.uint8), stored + _shifts(table.value, stored))
    if isinstance(table, Constant) and isinstance(weight, Constant):
        return _are_equal(table.value, weight.value.T)
    a, b = BlockMatrix.of(table), BlockMatrix.of_transpose(weight)
    return bool(a and b and a.bits == b.bits and all(map(_are_equal, a.operands, b.operands)))


def _readable(call: Call, options: Options) -> Expr | None:
    """The product, by an algorithm that keeps its weights as they are, unless another is worth a second copy."""
    layer = Layer.of(call, options.target)
    found = candidates(layer, options.precision)
    suitable = [each for each in found if ALGORITHMS[each.algorithm].keeps_weights]
    may_gain = options.precision == "fast" or not layer.may_wait_on_memory
    if not suitable or (suitable[0] is not found[0] and may_gain):
        return None
    parts = {part: getattr(suitable[0], part) for part in ("algorithm", "microkernel", "weight_format")}
    return kernels.choose(call, options.target, options.precision, {**(options.config(call) or {}), **parts})


def _products(result: Expr, call: Call) -> list[Call]:
    """A micro-kernel may have put the product among other operators, or added rows to its weights."""
    found = (x for x in ir.post_order(result, set(call.args)) if isinstance(x, Call) and isinstance(x.attrs, Product))
    return [product for product in found if product.args[0].tensor_type.shape == call.args[0].tensor_type.shape]


def _tied_rows(table: Expr, indices: Expr, mode: str, weight: Expr, product: Call) -> Expr:
    (rows, depth), dtype, weights = table.tensor_type.concrete_shape, table.tensor_type.dtype, product.args[2]
    parts = product.attrs.algorithm, product.attrs.microkernel, product.attrs.weight_format
    take = TakeColumns(rows, depth, dtype, mode, *parts)
    if not isinstance(table, Constant) or dtype not in BYTES or (stored := _bytes_of(weight)) is None:
        return take(indices, weights)
    if not isinstance(weight, Constant):  # With a scale of 1 and a zero point of 0, what is read is the codes.
        weights = ir.Tuple([weights.children[0], const(1, "float32"), const(0, "uint8")])
    shifts = Constant(_shifts(table.value, stored).view(table.value.dtype))
    return take(indices, weights) + Take(0, mode=mode)(shifts, indices)


def share_embeddings(body: Expr, options: Options) -> Expr:
    transposed = cache(lambda table: Constant(table.value.T) if isinstance(table, Constant) else table)

    def table_of(call: Call) -> Expr | None:
        """With a row for each index, even if the model looks up columns."""
        if takes_rows(call):
            return call.args[0]
        return transposed(call.args[0]) if takes_rows(call, axis=1) and isinstance(call.args[0], Constant) else None

    calls = [node for node in ir.post_order(body) if isinstance(node, Call)]
    tables = dict.fromkeys(filter(None, map(table_of, calls)))
    matrices = {call.args[1] for call in calls if is_call(call, BatchMatmul)}
    tied = {weight: found for weight in matrices if (found := [table for table in tables if _is_tied(table, weight)])}
    products: dict[Expr, tuple[Expr, Call]] = {}  # By the table: the weights that it is tied to, and their product.

    @rule(BatchMatmul)
    def choose_early(call: Call) -> Expr | None:
        """x @ transpose(table) -> product(x, pack(transpose(table)))"""
        if (weight := call.args[1]) not in tied or not (result := _readable(call, options)):
            return None
        products.update((table, (weight, product)) for product in _products(result, call) for table in tied[weight])
        return result

    @rule(Take)
    def take_tied(call: Call) -> Expr | None:
        """take(table, i) -> take_columns(i, pack(transpose(table)))"""
        if not (table := table_of(call)) or table not in products:
            return None
        rows, last = _tied_rows(table, call.args[1], call.attrs.mode, *products[table]), call.tensor_type.rank - 1
        return rows if table is call.args[0] else transpose(rows, (last, *range(last)))

    return rewrite(rewrite(body, Rules(choose_early)), Rules(take_tied, take_blocks)) if tables else body


@rule(Take)
def take_blocks(call: Call) -> Expr | None:
    """take(dequantize_blocks(codes, scales), i) -> dequantize_blocks(take(codes, i), take(scales, i))"""
    table, indices = call.args
    if not takes_rows(call) or not is_call(table, DequantizeBlocks):
        return None
    flat, take = reshape(indices, (indices.tensor_type.size,)), call.attrs.replace(axis=0)
    rows = table.with_children([take(x, flat) if x.tensor_type.rank else x for x in table.children])
    return reshape(rows, call.tensor_type.shape)
