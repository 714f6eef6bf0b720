"""Sparse matrices in compressed rows, as SciPy's CSR and BSR hold them.

Row `r` has the entries `indptr[r]` to `indptr[r + 1]`. An entry is a value or a block of values, and `indices` gives
its column.
"""

from collections.abc import Iterator

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import InputError, OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, loops, operator, te
from baton.ir.te.autoschedule import with_plain_rows
from baton.ops.base import NUMBERS, Operator, common_dtype, require_rank, require_shape, type_of, widened
from baton.ops.binary import LogicalAnd, masked
from baton.ops.creation import Iota, size_value
from baton.ops.indexing import Take, added_up
from baton.ops.matmul import exact, matmul
from baton.ops.ordering import SearchSorted
from baton.ops.shape import along, reshape, swap_last_axes
from baton.ops.slicing import slice_axis

_BAD_POINTER = "indptr holds {}, and must rise from 0 to the number of entries"
_BAD_COLUMN = "the sparse matrix has an entry in column {}, which is out of range"


def _rows(values: TensorType, indices: TensorType, indptr: TensorType) -> Size:
    require_shape("the sparse indices", indices, values.shape[:1])
    require_rank("the sparse indptr", indptr, 1, exactly=True)
    for type_ in indices, indptr:
        common_dtype(type_, accepted=dtypes.INTEGERS)
    if not dims.at_least(indptr.shape[0], 1):
        raise OpError("the sparse indptr is empty, and needs one element more than there are rows")
    return indptr.shape[0] - 1


def _entries(
    b: te.KernelBuilder, indices: te.Tensor, indptr: te.Tensor, row: Size, columns: Size
) -> Iterator[list[Size]]:
    """Loops over a row, and yields each entry's number and column."""
    start, stop, count = indptr[row].astype("int64"), indptr[row + 1].astype("int64"), loops.index(indices.shape[0])
    first = b.check(start, (start >= 0) & (start <= count), _BAD_POINTER)
    for entry in b.between(first, b.check(stop, (stop >= first) & (stop <= count), _BAD_POINTER)):
        column = indices[entry].astype("int64")
        yield [entry, b.position(b.check(column, (column >= 0) & (column < loops.index(columns)), _BAD_COLUMN))]


def _coordinates(indices: Array, indptr: Array, columns: int) -> tuple[Array, Array, Array]:
    """The number, row and column of every entry."""
    indptr = indptr.astype(np.int64)
    if (bad := indptr[(np.diff(indptr, prepend=0) < 0) | (indptr > len(indices))]).size:
        raise InputError(_BAD_POINTER.format(bad[0]))
    entries = np.arange(indptr[0], indptr[-1])
    found = indices[entries].astype(np.int64)
    if (bad := found[(found < 0) | (found >= columns)]).size:
        raise InputError(_BAD_COLUMN.format(bad[0]))
    return entries, np.repeat(np.arange(len(indptr) - 1), np.diff(indptr)), found


def _placed(values: Expr, indices: Expr, indptr: Expr) -> list[Expr]:
    """The value, row and column of each entry. Those that are in no row become zeros in the first."""
    rows = SearchSorted(right=True)(indptr.astype("int64"), Iota(values.tensor_type.shape[0])()) - 1
    used = LogicalAnd()(rows >= 0, rows.astype("int64") < size_value(indptr.tensor_type.size - 1))
    return [masked(along(used, 0, values), values), masked(used, rows), masked(used, indices)]


@operator("baton.sparse_product", Fusion.OPAQUE)
class SparseProduct(Operator):
    """A sparse matrix of blocks times the matrix `dense`."""

    def infer(self, dense: TensorType, blocks: TensorType, indices: TensorType, indptr: TensorType) -> TensorType:
        require_rank("the dense matrix", dense, 2, exactly=True)
        require_rank("the sparse data", blocks, 3, exactly=True)
        _, height, width = blocks.shape
        if not dims.at_least(width, 1) or not dims.same(dense.shape[0] % width, 0):
            raise OpError(f"the {dense.shape[0]} features of the dense matrix do not divide into blocks of {width}")
        shape = _rows(blocks, indices, indptr) * height, dense.shape[1]
        return TensorType(shape, common_dtype(dense, blocks, accepted=NUMBERS))

    def compute(self, dense: te.Tensor, blocks: te.Tensor, indices: te.Tensor, indptr: te.Tensor) -> te.Tensor:
        (depth, length), (count, height, width), rows = dense.shape, blocks.shape, indptr.shape[0] - 1
        dtype = dtypes.accumulator(dense.dtype)

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            lanes, source = b.target.lanes(dtype), with_plain_rows(b, dense)
            for (row,) in b.parallel([rows], (count // dims.maximum(rows, 1) + 1) * height * width * length):
                totals = b.scratch([height, length], dtype)
                for i in b.loop(height):
                    for n in b.vectors(length, lanes):
                        totals[i, n] = 0
                for entry, column in _entries(b, indices, indptr, row, depth // width):
                    for i, j in b.grid([height, width]):
                        scale = b.variable(widened(blocks[entry, i, j]))
                        for n in b.vectors(length, lanes):
                            totals[i, n] = loops.fma(scale, widened(source[column * width + j, n]), totals[i, n])
                for i in b.loop(height):
                    for n in b.vectors(length, lanes):
                        out[row * height + i, n] = totals[i, n]

        return te.extern((rows * height, length), [dense, blocks, indices, indptr], fill)

    def reference(self, dense: Array, blocks: Array, indices: Array, indptr: Array) -> Array:
        (depth, length), (_, height, width) = dense.shape, blocks.shape
        entries, rows, columns = _coordinates(indices, indptr, depth // width)
        products = exact(blocks[entries]) @ exact(dense).reshape(depth // width, width, length)[columns]
        result = np.zeros((len(indptr) - 1, height, length), products.dtype)
        np.add.at(result, rows, products)
        return result.reshape(len(result) * height, length)

    def flops(self, result: TensorType, dense: TensorType, blocks: TensorType, *positions: TensorType) -> Size:
        return 2 * blocks.size * dense.shape[1]

    def decompose(self, dense: Expr, blocks: Expr, indices: Expr, indptr: Expr) -> Expr:
        (depth, length), (_, height, width) = dense.tensor_type.shape, blocks.tensor_type.shape
        (blocks, rows, columns), count = _placed(blocks, indices, indptr), indptr.tensor_type.size - 1
        products = matmul(blocks, Take(0, mode="fast")(reshape(dense, (depth // width, width, length)), columns))
        return reshape(added_up((count, height, length), [rows], products), (count * height, length))


@operator("nn.sparse_dense", Fusion.OUT_ELEMWISE_FUSABLE)
class SparseDense(Operator):
    """`dense` times the transpose of the sparse matrix; with `sparse_lhs`, the sparse one times that of `dense`."""

    sparse_lhs: bool = False

    def infer(self, dense: TensorType, data: TensorType, indices: TensorType, indptr: TensorType) -> TensorType:
        if data.rank not in (1, 3):
            raise OpError(f"the sparse data has rank {data.rank}, and must have 1 (CSR) or 3 (BSR)")
        blocks = TensorType((*data.shape, 1, 1)[:3], data.dtype)
        product = SparseProduct().infer(TensorType(dense.shape[::-1], dense.dtype), blocks, indices, indptr)
        return product if self.sparse_lhs else TensorType(product.shape[::-1], product.dtype)

    def expand(self, dense: Expr, data: Expr, indices: Expr, indptr: Expr) -> Expr:
        blocks = reshape(data, (*data.tensor_type.shape, 1, 1)[:3])
        product = SparseProduct()(swap_last_axes(dense), blocks, indices, indptr)
        return product if self.sparse_lhs else swap_last_axes(product)


@operator("nn.sparse_add", Fusion.OPAQUE)
class SparseAdd(Operator):
    """The matrix `dense` plus a sparse one of the same shape."""

    def infer(self, dense: TensorType, data: TensorType, indices: TensorType, indptr: TensorType) -> TensorType:
        require_rank("the dense matrix", dense, 2, exactly=True)
        require_rank("the sparse data", data, 1, exactly=True)
        require_shape("the dense matrix", dense, (_rows(data, indices, indptr), dense.shape[1]))
        return TensorType(dense.shape, common_dtype(dense, data, accepted=NUMBERS))

    def compute(self, dense: te.Tensor, data: te.Tensor, indices: te.Tensor, indptr: te.Tensor) -> te.Tensor:
        rows, columns = dense.shape

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            for (row,) in b.parallel([rows], columns):
                for column in b.vectors(columns, b.target.lanes(dense.dtype)):
                    out[row, column] = dense[row, column]
                for entry, column in _entries(b, indices, indptr, row, columns):
                    out[row, column] = widened(out[row, column]) + widened(data[entry])

        return te.extern(dense.shape, [dense, data, indices, indptr], fill)

    def reference(self, dense: Array, data: Array, indices: Array, indptr: Array) -> Array:
        entries, rows, columns = _coordinates(indices, indptr, dense.shape[1])
        np.add.at(result := exact(dense), (rows, columns), exact(data[entries]))
        return result

    def decompose(self, dense: Expr, data: Expr, indices: Expr, indptr: Expr) -> Expr:
        values, *coordinates = _placed(data, indices, indptr)
        return dense + added_up(dense.tensor_type.shape, coordinates, values)


@operator("baton.sort_by_column", Fusion.OPAQUE)
class SortByColumn(Operator):
    """The entries of a square matrix in column order: their numbers, then their rows, then where each column starts."""

    def infer(self, indices: TensorType, indptr: TensorType) -> TensorType:
        return TensorType([2 * indices.size + _rows(indices, indices, indptr) + 1], "int64")

    def compute(self, indices: te.Tensor, indptr: te.Tensor) -> te.Tensor:
        shape = self.infer(type_of(indices), type_of(indptr)).shape
        count, size = indices.shape[0], indptr.shape[0] - 1

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            starts, ends = 2 * count, b.scratch([size], "int64")
            for i in b.loop(shape[0]):
                out[i] = 0
            for row in b.loop(size):
                for _, column in _entries(b, indices, indptr, row, size):
                    out[starts + column + 1] += 1
            for column in b.loop(size):
                ends[column] = out[starts + column]
                out[starts + column + 1] += ends[column]
            for row in b.loop(size):
                for entry, column in _entries(b, indices, indptr, row, size):
                    place = b.position(ends[column])
                    out[place], out[count + place] = loops.index(entry), loops.index(row)
                    ends[column] += 1

        return te.extern(shape, [indices, indptr], fill, dtype="int64")

    def reference(self, indices: Array, indptr: Array) -> Array:
        entries, rows, columns = _coordinates(indices, indptr, len(indptr) - 1)
        order, spare = np.argsort(columns, kind="stable"), (0, len(indices) - len(entries))
        starts = np.searchsorted(columns[order], np.arange(len(indptr)))
        return np.concatenate([np.pad(entries[order], spare), np.pad(rows[order], spare), starts])


@operator("nn.sparse_transpose", Fusion.OPAQUE)
class SparseTranspose(Operator):
    """The data, indices and indptr of the transpose of a square CSR matrix."""

    def infer(self, data: TensorType, indices: TensorType, indptr: TensorType) -> TupleType:
        require_rank("the sparse data", data, 1, exactly=True)
        _rows(data, indices, indptr)
        return TupleType([data, indices, indptr])

    def expand(self, data: Expr, indices: Expr, indptr: Expr) -> Expr:
        table, parts = SortByColumn()(indices, indptr), []
        start: Size = 0
        for size in (x.tensor_type.size for x in (data, indices, indptr)):
            parts.append(reshape(slice_axis(table, 0, start, start + size), [size]))
            start += size
        order, rows, starts = parts
        values = Take(0, mode="fast")(data, order)
        return Tuple([values, rows.astype(indices.tensor_type.dtype), starts.astype(indptr.tensor_type.dtype)])
