"""Sparse matrices. One is given as `(data, indices, indptr)`, or as an object with those three attributes."""

from typing import Any

from baton.ir import Expr
from baton.ops.compressed import SparseAdd, SparseDense, SparseTranspose
from baton.relay.expr import TupleWrapper
from baton.relay.op._building import as_expr

__all__ = ["sparse_add", "sparse_dense", "sparse_transpose"]


def _parts(matrix: Any) -> list[Expr]:
    named = hasattr(matrix, "indices")
    return [
        as_expr(getattr(matrix, name) if named else matrix[i]) for i, name in enumerate(["data", "indices", "indptr"])
    ]


def sparse_dense(dense_mat: Expr, sparse_mat: Any, sparse_lhs: bool = False) -> Expr:
    """`dense_mat @ sparse_mat.T`, or with `sparse_lhs`, `sparse_mat @ dense_mat.T`. The sparse one is CSR or BSR."""
    return SparseDense(sparse_lhs)(dense_mat, *_parts(sparse_mat))


def sparse_add(dense_mat: Expr, sparse_mat: Any) -> Expr:
    """The sum of a dense matrix and one in CSR."""
    return SparseAdd()(dense_mat, *_parts(sparse_mat))


def sparse_transpose(x: Any) -> TupleWrapper:
    """The data, indices and indptr of the transpose of a square CSR matrix."""
    return TupleWrapper(SparseTranspose()(*_parts(x)), 3)
