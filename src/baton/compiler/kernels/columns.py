"""Softmax along a leading axis, or a short last one. Each lane works on a line of its own."""

from collections.abc import Callable, Iterator

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.work import Work
from baton.ir import Call, loops, te
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ir.te.lines import Element, Lines
from baton.ir.te.spaces import is_below
from baton.ops.activation import LogSoftmax, Softmax

_LONGEST_ROW = 32  # Up to this, turning the rows into columns costs less than combining the lanes of each.
_FEWEST_LINES = 8
_MOST_FLOAT32_TERMS = 1024  # A longer sum would drift.


def _has_lines_side_by_side(call: Call) -> bool:
    shape, axis = call.tensor_type.shape, call.attrs.axis % call.tensor_type.rank
    if (inner := dims.product(shape[axis + 1 :])) != 1:
        return not is_below(inner, _FEWEST_LINES)
    return is_below(shape[axis], _LONGEST_ROW + 1) and not is_below(dims.product(shape[:axis]), _FEWEST_LINES)


def _each_block(
    k: KernelBuilder, axis: int, sink: Sink, data: te.Tensor, normalize: Callable[[Memory, loops.Var], Element]
) -> Work:
    """`normalize` takes the lines of a block, as [step, lane], and their maxima. It says what the results are."""
    lines, length, dtype = Lines(k, data, axis % data.ndim), data.shape[axis], dtypes.accumulator(data.dtype)

    def compute(number: Size) -> None:
        block, kept = dims.unflatten(number, lines.blocks), k.scratch([length, lines.lanes], dtype)
        lines.read(block, 0, length, kept)
        top = k.variable(loops.const(dtypes.lowest(dtype), dtype), lines.lanes)
        for place in _elements(k, kept):
            value = k.variable(kept[place])
            k.assign(top, loops.select(value > top, value, top))  # A NaN passes this by, and spoils the sum instead.
        lines.write(block, length, dtype, normalize(kept, top), sink)

    return Work.by_row(k, dims.product(lines.blocks), 4 * length * lines.lanes, compute)


def _elements(k: KernelBuilder, kept: Memory) -> Iterator[tuple[Size, Size]]:
    return ((step, lane) for step in k.loop(kept.shape[0]) for lane in k.vector(dims.evaluate(kept.shape[1], {})))


def _zeros(k: KernelBuilder, kept: Memory, lanes: int) -> loops.Var:
    return k.variable(loops.const(0, kept.dtype if is_below(kept.shape[0], _MOST_FLOAT32_TERMS) else "float64"), lanes)


def _by_lane(k: KernelBuilder, vector: loops.Expr) -> Memory:
    memory, value = k.scratch([vector.lanes], vector.dtype, stack=True), k.variable(vector)
    for lane in k.vector(vector.lanes):
        memory[lane] = value
    return memory


@template(Softmax, when=_has_lines_side_by_side, preferred=True)
def softmax(k: KernelBuilder, attrs: Softmax, sink: Sink, data: te.Tensor) -> Iterator[Work]:
    """
    parallel for block in lines:
        e[:, lanes] = exp(x[:, lanes] - max(x[:, lanes]))
        sink(e[:, lanes] * (1 / sum(e[:, lanes])))
    """

    def normalize(kept: Memory, top: loops.Var) -> Element:
        total = _zeros(k, kept, top.lanes)
        for place in _elements(k, kept):
            kept[place] = value = k.variable(loops.apply("exp_of_negative", kept[place] - top))
            k.assign(total, total + value.astype(total.dtype))
        scale = _by_lane(k, 1 / total.astype(kept.dtype))
        return lambda step, lane: kept[step, lane] * scale[lane]

    yield _each_block(k, attrs.axis, sink, data, normalize)


@template(LogSoftmax, when=_has_lines_side_by_side, preferred=True)
def log_softmax(k: KernelBuilder, attrs: LogSoftmax, sink: Sink, data: te.Tensor) -> Iterator[Work]:
    def normalize(kept: Memory, top: loops.Var) -> Element:
        others, maxima = _zeros(k, kept, top.lanes), _zeros(k, kept, top.lanes)
        for place in _elements(k, kept):
            kept[place] = shifted = k.variable(kept[place] - top)
            term = loops.select(shifted.equal(0), 0, loops.apply("exp_of_negative", shifted))
            k.assign(others, others + term.astype(others.dtype))
            k.assign(maxima, maxima + shifted.equal(0).astype(maxima.dtype))
        logarithm = _by_lane(k, loops.apply("log1p", (others + (maxima - 1)).astype(kept.dtype)))
        return lambda step, lane: kept[step, lane] - logarithm[lane]

    yield _each_block(k, attrs.axis, sink, data, normalize)
