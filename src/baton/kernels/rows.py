"""Softmax and layer norm along the last axis. A row is read once, and then worked on in the cache."""

from collections.abc import Callable, Iterator

from baton import dtypes, loops, te
from baton.dims import Shape, Size
from baton.ir import Call
from baton.kernels.registry import template
from baton.kernels.tile import estimate
from baton.ops.activation import LogSoftmax, Softmax
from baton.ops.base import widened
from baton.ops.normalization import LayerNorm
from baton.te.kernel import Kernel, Sink


def _along_last_axis(call: Call) -> bool:
    return bool(call.attrs.axis % call.tensor_type.rank == call.tensor_type.rank - 1)


def _rows(k: Kernel, data: te.Tensor) -> Iterator[tuple[Shape, te.Tensor]]:
    """The position of each row, and memory for one."""
    *outer, length = data.shape
    for index in k.parallel(outer, 4 * length):
        yield index, k.scratch([length], dtypes.accumulator(data.dtype))


def _wide_lanes(k: Kernel, dtype: str, length: Size) -> int:
    """Several vectors at once, so that a running total does not wait on itself."""
    lanes = k.target.lanes(dtype)
    return lanes * (4 if lanes > 1 and estimate(length) >= 4 * lanes else 1)


def _keep_row(
    k: Kernel, row: te.Tensor, prefix: Shape, length: Size, element: Callable[[Size], loops.Expr]
) -> loops.Var:
    """Leave `element(j)` in `row[*prefix, j]`, and return the largest."""
    wide = _wide_lanes(k, row.dtype, length)
    tops = k.variable(loops.const(dtypes.lowest(row.dtype), row.dtype), wide)
    for j in k.vectors(length, wide):
        value = k.variable(element(j))
        k.write(row, (*prefix, j), value)
        k.assign(tops, loops.select(value > tops, value, tops))  # A NaN passes this by, and spoils the sum instead.
    return k.variable(loops.apply("reduce_max", tops))


def exponentiate(
    k: Kernel, row: te.Tensor, prefix: Shape, length: Size, element: Callable[[Size], loops.Expr], masking: bool = False
) -> loops.Expr:
    """Leave `exp(element(j) - max)` in `row[*prefix, j]`, and return the reciprocal of their sum.

    With `masking`, a row that is all minus infinity leaves zeros, and returns zero.
    """
    lanes = k.target.lanes(row.dtype)
    top, totals = _keep_row(k, row, prefix, length, element), k.variable(loops.const(0, row.dtype), lanes)
    if masking:
        k.assign(top, loops.select(top.equal(dtypes.lowest(row.dtype)), 0, top))
    for j in k.vectors(length, lanes):
        value = k.variable(loops.apply("exp_of_negative", row[(*prefix, j)] - top))
        k.write(row, (*prefix, j), value)
        k.assign(totals, totals + value)
    total = loops.apply("reduce_add", totals)
    return k.variable(loops.select(total.equal(0), 0, 1 / total) if masking else 1 / total)


@template(Softmax, when=_along_last_axis)
def softmax(k: Kernel, attrs: Softmax, sink: Sink, data: te.Tensor) -> None:
    length = data.shape[-1]
    for index, row in _rows(k, data):
        scale = exponentiate(k, row, (), length, lambda j, index=index: widened(data[(*index, j)]))  # type: ignore[misc]
        for j in k.vectors(length, k.target.lanes(row.dtype)):
            sink((*index, j), row[j] * scale)


@template(LogSoftmax, when=_along_last_axis)
def log_softmax(k: Kernel, attrs: LogSoftmax, sink: Sink, data: te.Tensor) -> None:
    length = data.shape[-1]
    for index, row in _rows(k, data):
        top = _keep_row(k, row, (), length, lambda j, index=index: widened(data[(*index, j)]))  # type: ignore[misc]
        lanes = k.target.lanes(row.dtype)
        others, maxima = (k.variable(loops.const(0, row.dtype), lanes) for _ in range(2))
        for j in k.vectors(length, lanes):
            shifted = k.variable(row[j] - top)
            k.assign(others, others + loops.select(shifted.equal(0), 0, loops.apply("exp_of_negative", shifted)))
            k.assign(maxima, maxima + shifted.equal(0).astype(row.dtype))
        rest = loops.apply("reduce_add", others) + (loops.apply("reduce_add", maxima) - 1)
        logarithm = k.variable(loops.apply("log1p", rest))
        for j in k.vectors(length, lanes):
            sink((*index, j), row[j] - top - logarithm)


@template(LayerNorm, when=_along_last_axis)
def layer_norm(k: Kernel, attrs: LayerNorm, sink: Sink, data: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> None:
    length = data.shape[-1]
    for index, row in _rows(k, data):
        wide, count = _wide_lanes(k, row.dtype, length), loops.index(length).astype(row.dtype)
        totals, squares = (k.variable(loops.const(0, row.dtype), wide) for _ in range(2))
        for j in k.vectors(length, wide):
            value = k.variable(widened(data[(*index, j)]))
            k.write(row, [j], value)
            k.assign(totals, totals + value)
        mean = k.variable(loops.apply("reduce_add", totals) / count)
        # A second pass, since the mean of squares less the squared mean cancels badly.
        for j in k.vectors(length, wide):
            centered = row[j] - mean
            k.assign(squares, loops.fma(centered, centered, squares))
        scale = k.variable(1 / loops.apply("sqrt", loops.apply("reduce_add", squares) / count + attrs.epsilon))
        for j in k.vectors(length, k.target.lanes(row.dtype)):
            sink((*index, j), attrs.affine((row[j] - mean) * scale, gamma[j], beta[j]))
