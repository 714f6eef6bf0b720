"""Softmax along the last axis. A row is read once, and then worked on in the cache."""

from collections.abc import Callable, Iterator

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.registry import Rowwise, template
from baton.compiler.kernels.work import Work
from baton.ir import Call, loops, te
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.activation import LogSoftmax, Softmax
from baton.ops.base import widened

_BLOCK_VECTORS = 1024  # A float that adds up many more terms than this, one by one, drifts.


def _along_last_axis(call: Call) -> bool:
    return bool(call.attrs.axis % call.tensor_type.rank == call.tensor_type.rank - 1)


def local_rows(call: Call) -> Rowwise:
    return Rowwise(dims.product(call.tensor_type.shape[:-1]), is_local=True)


def each_row(k: KernelBuilder, data: te.Tensor, compute: Callable[[Shape, te.Tensor], None]) -> Work:
    """`compute` takes the position of a row, and memory for one."""
    *outer, length = data.shape

    def row(number: Size) -> None:
        compute(dims.unflatten(number, outer), k.scratch([length], dtypes.accumulator(data.dtype)))

    return Work.by_row(k, dims.product(outer), 4 * length, row)


def wide_lanes(k: KernelBuilder, dtype: str, length: Size) -> int:
    """Several vectors at once, so that a running total does not wait on itself."""
    lanes = k.target.lanes(dtype)
    return lanes * (4 if lanes > 1 and estimate(length) >= 4 * lanes else 1)


def row_sum(
    k: KernelBuilder, dtype: str, length: Size, lanes: int, plus: Callable[[loops.Expr, Size], loops.Expr]
) -> loops.Expr:
    """`plus(total, j)` adds term `j` to a total. A long row is added up in blocks."""
    totals, block = k.variable(loops.const(0, dtype), lanes), _BLOCK_VECTORS * lanes
    if dims.nonnegative(block - length):
        for j in k.vectors(length, lanes):
            k.assign(totals, plus(totals, j))
    else:
        for part in k.loop(dims.ceildiv(length, block)):
            subtotals = k.variable(loops.const(0, dtype), lanes)
            for j in k.vectors(k.piece(length, block, part, lanes), lanes):
                k.assign(subtotals, plus(subtotals, part * block + j))
            k.assign(totals, totals + subtotals)
    return k.variable(loops.apply("reduce_add", totals))


def _row_and_top(k: KernelBuilder, data: te.Tensor, index: Shape, row: te.Tensor) -> tuple[te.Tensor, loops.Var]:
    """A row of `data`, and its largest element. One that has to be computed is left in the memory of `row`."""
    [length] = row.shape
    wide, given = wide_lanes(k, row.dtype, length), te.compute([length], lambda j: widened(data[(*index, j)]))
    tops = k.variable(loops.const(dtypes.lowest(row.dtype), row.dtype), wide)
    for j in k.vectors(length, wide):
        value = k.variable(given[j])
        if not k.is_stored(data):
            k.write(row, (j,), value)
        k.assign(tops, loops.select(value > tops, value, tops))  # A NaN passes this by, and spoils the sum instead.
    return given if k.is_stored(data) else row, k.variable(loops.apply("reduce_max", tops))


@template(Softmax, when=_along_last_axis, rowwise=local_rows)
def softmax(k: KernelBuilder, attrs: Softmax, sink: Sink, data: te.Tensor) -> Iterator[Work]:
    """
    parallel for row in rows:
        e[:] = exp(x[row, :] - max(x[row, :]))
        sink(e[:] * (1 / sum(e[:])))
    """
    length = data.shape[-1]

    def compute(index: Shape, row: te.Tensor) -> None:
        (x, top), lanes = _row_and_top(k, data, index, row), k.target.lanes(row.dtype)

        def plus(total: loops.Expr, j: Size) -> loops.Expr:
            value = k.variable(loops.apply("exp_of_negative", x[j] - top))
            k.write(row, (j,), value)
            return total + value

        scale = k.variable(1 / row_sum(k, row.dtype, length, lanes, plus))
        for j in k.vectors(length, lanes):
            sink((*index, j), row[j] * scale)

    yield each_row(k, data, compute)


def _log_total(k: KernelBuilder, row: te.Tensor, top: loops.Expr) -> loops.Expr:
    """The logarithm of the sum of `exp(row - top)`."""
    lanes = k.target.lanes(row.dtype)
    maxima = k.variable(loops.const(0, row.dtype), lanes)

    def plus(others: loops.Expr, j: Size) -> loops.Expr:
        shifted = k.variable(row[j] - top)
        k.assign(maxima, maxima + shifted.equal(0).astype(row.dtype))
        return others + loops.select(shifted.equal(0), 0, loops.apply("exp_of_negative", shifted))

    others = row_sum(k, row.dtype, row.shape[0], lanes, plus)
    return k.variable(loops.apply("log1p", others + (loops.apply("reduce_add", maxima) - 1)))


@template(LogSoftmax, when=_along_last_axis, rowwise=local_rows)
def log_softmax(k: KernelBuilder, attrs: LogSoftmax, sink: Sink, data: te.Tensor) -> Iterator[Work]:
    """
    parallel for row in rows:
        top = max(x[row, :])
        sink(x[row, :] - top - log(sum(exp(x[row, :] - top))))
    """
    length = data.shape[-1]

    def compute(index: Shape, row: te.Tensor) -> None:
        x, top = _row_and_top(k, data, index, row)
        logarithm = _log_total(k, x, top)
        for j in k.vectors(length, k.target.lanes(row.dtype)):
            sink((*index, j), x[j] - top - logarithm)

    yield each_row(k, data, compute)
