"""Reading and writing at indices that a tensor holds."""

from collections.abc import Sequence
from typing import Any

from baton import ir
from baton.base.dims import Size
from baton.ir import Expr
from baton.ops.binary import Maximum
from baton.ops.encoding import DynOneHot, OneHot
from baton.ops.reduction import Max
from baton.ops.sparse import (
    DynSegmentSum,
    DynSparseToDense,
    SegmentSum,
    SparseFillEmptyRows,
    SparseReshape,
    SparseToDense,
)
from baton.relay.expr import TupleWrapper
from baton.relay.op._building import as_expr, builder

__all__ = [
    "adv_index",
    "argwhere",
    "gather",
    "gather_nd",
    "invert_permutation",
    "one_hot",
    "scatter",
    "scatter_add",
    "scatter_elements",
    "scatter_nd",
    "segment_sum",
    "sparse_fill_empty_rows",
    "sparse_reshape",
    "sparse_to_dense",
    "take",
    "unravel_index",
]

take = builder("take")
gather = builder("gather")
gather_nd = builder("gather_nd")
adv_index = builder("adv_index")
argwhere = builder("argwhere")
unravel_index = builder("unravel_index")
invert_permutation = builder("invert_permutation")
scatter = builder("scatter")
scatter_add = builder("scatter_add")
scatter_elements = builder("scatter_elements")
scatter_nd = builder("scatter_nd")


def one_hot(indices: Expr, on_value: Expr, off_value: Expr, depth: Size | Expr, axis: int, dtype: str) -> Expr:
    """A new `axis` of size `depth`, which holds `on_value` at each index and `off_value` elsewhere."""
    inputs = indices, as_expr(on_value, dtype), as_expr(off_value, dtype)
    if not isinstance(depth, Expr):
        return OneHot(depth, axis, dtype)(*inputs)
    return DynOneHot(axis, dtype).fixed(*inputs, depth) or DynOneHot(axis, dtype)(*inputs, depth)


def sparse_to_dense(
    sparse_indices: Expr, output_shape: Sequence[Size] | Expr, sparse_values: Expr, default_value: Any = 0
) -> Expr:
    """A tensor of `default_value`, with `sparse_values` at the coordinates in the rows of `sparse_indices`."""
    inputs = sparse_indices, sparse_values, as_expr(default_value)
    if isinstance(output_shape, Expr):
        return DynSparseToDense()(*inputs, output_shape)
    return SparseToDense(tuple(output_shape))(*inputs)


def sparse_reshape(sparse_indices: Expr, prev_shape: Expr, new_shape: Expr) -> TupleWrapper:
    """The rows of coordinates after a reshape, and the new shape with its -1 worked out."""
    return TupleWrapper(SparseReshape()(sparse_indices, prev_shape, new_shape), 2)


def sparse_fill_empty_rows(sparse_indices: Expr, sparse_values: Expr, dense_shape: Expr, default_value: Expr) -> Expr:
    """A tuple: coordinates and values with `default_value` at the start of each empty row, and which those are."""
    return ir.Tuple(TupleWrapper(SparseFillEmptyRows()(sparse_indices, sparse_values, dense_shape, default_value), 3))


def segment_sum(data: Expr, segment_ids: Expr, num_segments: Size | Expr | None = None) -> Expr:
    """Row `i` is the sum of the rows of `data` whose id is `i`. Without `num_segments`, it ends at the largest id."""
    if not num_segments:
        num_segments = Maximum()(Max()(segment_ids.astype("int64")), ir.const(-1, "int64")) + ir.const(1, "int64")
    if isinstance(num_segments, Expr):
        return DynSegmentSum()(data, segment_ids, num_segments)
    return SegmentSum(num_segments)(data, segment_ids)
