"""Layer, RMS, group and instance norm. Their scale, shift and activation are the epilogue.

A variance is always summed around a mean that is already known: the mean square less the squared mean would cancel.
"""

from collections.abc import Iterator

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.registry import Rowwise, template
from baton.compiler.kernels.rows import each_row, local_rows, row_sum, wide_lanes
from baton.compiler.kernels.work import TASK_OPERATIONS, Work
from baton.ir import Call, loops, te
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.base import widened
from baton.ops.normalization import Standardize

# In a block. Fewer would leave much to merge, and more would drift in float32.
_FEWEST_ROWS, _MOST_ROWS = 64, 256


def _within_rows(attrs: Standardize, rank: int) -> bool:
    return attrs.axes == (rank - 1,) and attrs.groups == 1


def _rowwise(call: Call) -> Rowwise | None:
    return local_rows(call) if _within_rows(call.attrs, call.tensor_type.rank) else None


@template(Standardize, rowwise=_rowwise)
def standardize(k: KernelBuilder, attrs: Standardize, sink: Sink, data: te.Tensor) -> Iterator[Work]:
    """Where each row has statistics of its own:

        parallel for row in rows:
            mean = sum(x[row, :]) / length
            scale = rsqrt(sum((x[row, :] - mean) ** 2) / length + epsilon)
            sink((x[row, :] - mean) * scale)

    Otherwise the rows that share statistics make a matrix, such as the pixels by the channels of one image. Its blocks
    do not depend on the number of threads, and so neither does the result.

        parallel for matrix, block:
            for column in columns:                  # in vectors
                means[matrix, block, column] = sum(x[matrix, block's rows, column]) / rows
                squares[matrix, block, column] = sum((x[matrix, block's rows, column] - that mean) ** 2)
        parallel for matrix:
            mean[matrix, :], scale[matrix, :] = merge the blocks, and then the columns of each group
        parallel for matrix, row:
            sink((x[matrix, row, :] - mean[matrix, :]) * scale[matrix, :])
    """
    if _within_rows(attrs, data.ndim):
        yield each_row(k, data, lambda index, row: _standardize_row(k, attrs, sink, data, index, row))
    else:
        yield from _Matrices(k, attrs, sink, data).phases()


def _count(size: Size, dtype: str) -> loops.Expr:
    return loops.index(size).astype(dtype)


def _scale(attrs: Standardize, variance: loops.Expr) -> loops.Expr:
    return 1 / loops.apply("sqrt", variance + attrs.epsilon)


def _standardize_row(
    k: KernelBuilder, attrs: Standardize, sink: Sink, data: te.Tensor, index: Shape, row: te.Tensor
) -> None:
    [length] = row.shape
    wide, count = wide_lanes(k, row.dtype, length), _count(length, row.dtype)

    def kept(j: Size) -> loops.Expr:
        value = k.variable(widened(data[(*index, j)]))
        k.write(row, [j], value)
        return value

    def plus_square(total: loops.Expr, j: Size) -> loops.Expr:
        deviation = row[j] - mean if attrs.centered else kept(j)
        return loops.fma(deviation, deviation, total)

    mean: loops.Expr = loops.const(0, row.dtype)
    if attrs.centered:
        mean = k.variable(row_sum(k, row.dtype, length, wide, lambda total, j: total + kept(j)) / count)
    scale = k.variable(_scale(attrs, row_sum(k, row.dtype, length, wide, plus_square) / count))
    for j in k.vectors(length, k.target.lanes(row.dtype)):
        sink((*index, j), (row[j] - mean) * scale)


class _Moments:
    """Merges the means and the sums of squared deviations of several parts.

    It adds in float64 and around the mean of one part, so that very many parts neither drift nor cancel.
    """

    def __init__(self, k: KernelBuilder, origin: loops.Expr, lanes: int = 1) -> None:
        self._k, self._origin = k, k.variable(origin.astype("float64"))
        self._sum, self._squares = (k.variable(loops.const(0, "float64"), lanes) for _ in range(2))

    def add(self, count: Size, mean: loops.Expr, squares: loops.Expr) -> None:
        offset = self._k.variable(mean.astype("float64") - self._origin)
        weighted = offset * _count(count, "float64")
        self._k.assign(self._sum, self._sum + weighted)
        self._k.assign(self._squares, self._squares + loops.fma(weighted, offset, squares.astype("float64")))

    def merged(self, count: Size) -> tuple[loops.Expr, loops.Expr]:
        offset = self._k.variable(self._sum / _count(count, "float64"))
        return self._origin + offset, self._squares - self._sum * offset


class _Matrices:
    def __init__(self, k: KernelBuilder, attrs: Standardize, sink: Sink, data: te.Tensor) -> None:
        self.k, self.attrs, self.sink, self.data = k, attrs, sink, data
        (*self.counts, self.groups), (*self.extents, self.group_size) = attrs.tiling(data.shape)
        self.matrices, self.rows, self.columns = dims.product(self.counts), dims.product(self.extents), data.shape[-1]
        self.block = min(max(TASK_OPERATIONS // estimate(self.columns), _FEWEST_ROWS), _MOST_ROWS)
        self.blocks, self.dtype = dims.ceildiv(self.rows, self.block), dtypes.accumulator(data.dtype)
        self.means, self.squares = (k.scratch([self.matrices, self.blocks, self.columns], self.dtype) for _ in range(2))
        self.mean, self.scale = (k.scratch([self.matrices, self.columns], self.dtype) for _ in range(2))
        # It is read three times. What is computed on the way in is kept, unless memory comes first.
        self.kept = data if k.is_stored(data) or k.target.scalar else k.scratch(data.shape, data.dtype)

    def phases(self) -> Iterator[Work]:
        k, block_size = self.k, dims.minimum(self.block, self.rows) * self.columns
        yield Work.by_row(k, self.matrices * self.blocks, block_size, self._measure_block)
        yield Work.by_row(k, self.matrices, (self.blocks + 4) * self.columns, self._merge)
        yield Work.by_row(k, self.matrices * self.rows, self.columns, self._write_row)

    def _index(self, matrix: Size, row: Size, column: Size) -> Shape:
        places = zip(dims.unflatten(matrix, self.counts), self.extents, dims.unflatten(row, self.extents), strict=True)
        return (*(tile * extent + offset for tile, extent, offset in places), column)

    def _height(self, block: Size) -> Size:
        return self.k.piece(self.rows, self.block, block)

    def _measure_block(self, number: Size) -> None:
        k, (matrix, block) = self.k, dims.unflatten(number, [self.matrices, self.blocks])
        first, height, lanes = block * self.block, self._height(block), wide_lanes(k, self.dtype, self.columns)
        zero = loops.const(0, self.dtype)
        for column in k.vectors(self.columns, lanes):
            origin = k.variable(widened(self.data[self._index(matrix, first, column)]))
            total, squares = k.variable(zero, lanes), k.variable(zero, lanes)
            for row in k.loop(height):
                value = k.variable(self.data[index := self._index(matrix, first + row, column)])
                if self.kept is not self.data:
                    k.write(self.kept, index, value)
                k.assign(total, total + (widened(value) - origin))
            mean = k.variable(origin + total / _count(height, self.dtype) if self.attrs.centered else zero, lanes)
            for row in k.loop(height):
                deviation = k.variable(widened(self.kept[self._index(matrix, first + row, column)]) - mean)
                k.assign(squares, loops.fma(deviation, deviation, squares))
            self.means[matrix, block, column], self.squares[matrix, block, column] = mean, squares

    def _merge(self, matrix: Size) -> None:
        k, lanes = self.k, self.k.target.lanes(self.dtype)
        means, squares = (k.scratch([self.columns], "float64") for _ in range(2))

        def finish(moments: _Moments) -> tuple[loops.Expr, loops.Expr]:
            mean, total = moments.merged(count := self.rows * self.group_size)
            return k.variable(mean), k.variable(_scale(self.attrs, total / _count(count, "float64")))

        for column in k.vectors(self.columns, lanes):
            moments = _Moments(k, self.means[matrix, 0, column], lanes)
            for block in k.loop(self.blocks):
                moments.add(self._height(block), self.means[matrix, block, column], self.squares[matrix, block, column])
            if self.group_size == 1:
                self.mean[matrix, column], self.scale[matrix, column] = finish(moments)
            else:
                means[column], squares[column] = moments.merged(self.rows)
        for group in k.loop(0 if self.group_size == 1 else self.groups):
            moments = _Moments(k, means[first := group * self.group_size])
            for j in k.loop(self.group_size):
                moments.add(self.rows, means[first + j], squares[first + j])
            mean, scale = finish(moments)
            for j in k.loop(self.group_size):
                self.mean[matrix, first + j], self.scale[matrix, first + j] = mean, scale

    def _write_row(self, number: Size) -> None:
        matrix, row = dims.unflatten(number, [self.matrices, self.rows])
        for column in self.k.vectors(self.columns, self.k.target.lanes(self.dtype)):
            index = self._index(matrix, row, column)
            self.sink(index, (widened(self.kept[index]) - self.mean[matrix, column]) * self.scale[matrix, column])
