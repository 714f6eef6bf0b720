"""Templates for a core without vectors, with little flash and less RAM: short code, and no copy of a whole image.

A product is a tile of dot products along neighbours in memory, which a C compiler can also give to a vector unit.
"""

from collections.abc import Callable, Iterator, Sequence

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, broadcast_indices
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.algorithms.windows import channel_lanes, readable
from baton.compiler.kernels.product.layer import Candidate, Layer
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import Algorithm
from baton.compiler.kernels.registry import template
from baton.ir import TensorType, loops, te
from baton.ir.loops import dsp
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.base import type_of
from baton.ops.integer import DEEPEST_SUM
from baton.ops.pooling import Pool
from baton.ops.shape import swap_last_axes, transpose
from baton.ops.window import Window

_ROWS, _COLUMNS = (
    2,
    4,
)  # Eight accumulators leave a Cortex-M just enough registers for the operands and their addresses.
_CHANNELS = 4
_VECTOR_BYTES = 16
_LONGEST_WIDENED = 1024  # Elements of a row that is copied only to make it int16.
_SPILL_CYCLES = 8
_SMALL_WINDOW = 9
_BLOCK_TERMS = 4096  # A float that adds up many more terms than this, one by one, loses most of their digits.

# Emits loops over a row of the left operand, and yields each element's place along the depth, and its value.
Row = Callable[[Size], Iterator[tuple[Size, loops.Expr]]]


class Scalar(Algorithm):
    """The weights of each output lie together, unpadded and in their own type, since they have to fit a small flash."""

    name, knobs, is_scalar = "scalar", (), True
    keeps_weights = True

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        rank, attrs = layer.weight.tensor_type.rank, layer.attrs(self.name)
        weight = transpose(layer.weight, (rank - 1, *range(rank - 1))) if layer.window else swap_last_axes(layer.weight)
        columns = estimate(layer.columns)
        cycles = _cycles(layer, 1 / _ROWS + 1 / min(columns, _COLUMNS) + (2 + _reading(layer)) / columns)
        yield Candidate(self.name, cycles, lambda _: layer.call(attrs, [weight]))

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        outputs = dims.evaluate(attrs.channels // attrs.groups, {})
        return (arrays[0].reshape(attrs.groups, outputs, depth) if attrs.kernel_size else arrays[0]).swapaxes(-1, -2)

    def columns(self, attrs: Product, weights: Sequence[te.Tensor], depth: int) -> te.Tensor:
        return weights[0]

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> None:
        if attrs.kernel_size:
            _conv(k, attrs, sink, data, weights[0], fill)
        else:
            _matmul(k, attrs, sink, data, weights[0])


class ScalarDepthwise(Algorithm):
    """Each group has one input channel, and the weights stay [*window, 1, outputs]. It copies no windows."""

    name, knobs, is_scalar = "scalar_depthwise", (), True

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        if layer.groups > 1 and layer.weight.tensor_type.shape[-2] == 1:
            cycles = _cycles(layer, 1 + _reading(layer))
            yield Candidate(self.name, cycles, lambda _: layer.call(layer.attrs(self.name), [layer.weight]))

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        return arrays[0].reshape(depth, attrs.groups, -1).swapaxes(0, 1)

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> None:
        _depthwise_conv(k, attrs, sink, data, weights[0], fill)


def _cycles(layer: Layer, loading: float) -> float:
    """A cycle for each multiply-add, `loading` for its operands, and a few for each sum to pass through memory."""
    return layer.rows * estimate(layer.result.shape[-1]) * (estimate(layer.depth) * (1 + loading) + _SPILL_CYCLES)


def _reading(layer: Layer) -> int:
    """The cycles to read an element of the data, with the test for padding."""
    return 4 if layer.window and any(layer.window.padding) else 1


def _taps(
    k: KernelBuilder, window: Window, output: Shape, data: te.Tensor, unroll: int = 0
) -> Iterator[tuple[Shape, Shape | None]]:
    """Each place in the window at `output`, with the position that it sees, or None where that is padding."""
    for tap in k.grid(window.size, unroll):
        position, inside = window.position(output, tap), loops.const(0 not in data.shape, "bool")
        for index, size in zip(position, data.shape[1:-1], strict=True):
            inside &= loops.within(index, size)
        for holds in k.either(inside):
            yield tap, position if holds else None


def _runs(k: KernelBuilder, total: Size, most: int) -> Iterator[tuple[Size, Size, list[Size]]]:
    """The start and length of each run of `most`, and its members. The last run repeats its last to make them up."""
    size = min(most, total) if isinstance(total, int) else most
    for run in k.loop(dims.ceildiv(total, size)):
        members = [dims.minimum(run * size + i, total - 1) for i in range(size)]
        yield run * size, k.piece(total, size, run), members


def _addition(dtype: str, data: te.Tensor, weight: te.Tensor, terms: Size) -> str:
    """Compilers use their instructions for dot products only where the sum need not wrap around."""
    are_bytes = all(dtypes.itemsize(x.dtype) == 1 for x in (data, weight))
    return "bounded_add" if dtype == "int32" and are_bytes and dims.nonnegative(DEEPEST_SUM - terms) else "add"


def _steps(k: KernelBuilder, depth: Size, multiple: int, accumulators: list[loops.Var]) -> Iterator[Size]:
    """A cautious compiler vectorizes only a loop that leaves no remainder, so that gets a loop of its own."""
    if accumulators[0].dtype in dtypes.FLOATS and not dims.nonnegative(_BLOCK_TERMS - depth):
        for block in k.loop(dims.ceildiv(depth, _BLOCK_TERMS)):
            earlier = list(map(k.variable, accumulators))
            for total in accumulators:
                k.assign(total, 0)
            yield from (block * _BLOCK_TERMS + i for i in k.loop(k.piece(depth, _BLOCK_TERMS, block)))
            for total, before in zip(accumulators, earlier, strict=True):
                k.assign(total, total + before)
        return
    whole = depth // multiple * multiple
    yield from k.loop(whole)
    yield from k.between(whole, depth)


def _spilled(k: KernelBuilder, accumulators: list[loops.Var]) -> te.Tensor:
    """The accumulators in memory, so that what follows them is one loop and not many copies."""
    lanes = accumulators[0].lanes
    memory = k.scratch([len(accumulators) * lanes], accumulators[0].dtype, stack=True)
    for i, total in enumerate(accumulators):
        for lane in k.vector(lanes):
            memory[i * lanes + lane] = total
    return memory


def _product(
    k: KernelBuilder,
    dtype: str,
    shape: tuple[Size, Size, Size],
    operands: tuple[te.Tensor, te.Tensor],
    row: Row,
    in_memory: Callable[[Size, Size], loops.Expr] | None,
    right: Callable[[Size, Size], loops.Expr],
    sink: Callable[[Size, Size, loops.Expr], None],
) -> None:
    """`shape` is the rows, the columns and the depth. `in_memory` reads the left operand, if its rows are stored."""
    (rows, columns, depth), wide, data = shape, dtypes.accumulator(dtype), operands[0]
    addition = _addition(dtype, *operands, depth)
    # Instructions that multiply pairs and add them up take int16.
    widens = dtypes.itemsize(data.dtype) == 1 and rows != 1 and dims.nonnegative(_LONGEST_WIDENED - depth)
    for first_row, height, members in _runs(k, rows, _ROWS):
        patches = None
        if widens or not in_memory:
            patches = k.scratch([len(members), depth], "int16" if widens else data.dtype)
            for i in k.loop(len(members)):
                for step, value in row(dims.minimum(first_row + i, rows - 1)):
                    patches[i, step] = value
        for first_column, width, outputs in _runs(k, columns, _COLUMNS):
            accumulators = [[k.variable(loops.const(0, wide)) for _ in outputs] for _ in members]
            multiple = _VECTOR_BYTES if addition == "bounded_add" else 1
            for step in _steps(k, depth, multiple, [total for sums in accumulators for total in sums]):
                weights = [k.variable(right(output, step).astype(wide)) for output in outputs]
                for i, (member, sums) in enumerate(zip(members, accumulators, strict=True)):
                    element = patches[i, step] if patches is not None else in_memory(member, step)  # type: ignore[misc]
                    seen = k.variable(element.astype(wide))
                    for total, weight in zip(sums, weights, strict=True):
                        k.assign(total, loops.apply(addition, total, seen * weight))
            memory = _spilled(k, [total for sums in accumulators for total in sums])
            for i, j in k.grid([height, width]):
                sink(first_row + i, first_column + j, memory[i * len(outputs) + j])


def _matmul(k: KernelBuilder, attrs: Product, sink: Sink, data: te.Tensor, weight: te.Tensor) -> None:
    result, depth = TensorType(attrs.result_shape(data.shape), attrs.out_dtype), data.shape[-1]
    split = 0 if weight.ndim == 2 else result.rank - 2  # Leading axes that share their weights count as more rows.
    batch, rows = result.shape[:split], result.shape[split:-1]

    def multiply(index: Shape) -> None:
        def left(row: Size, step: Size) -> loops.Expr:
            position = (*index, *dims.unflatten(row, rows))
            return data[(*broadcast_indices(data.shape[:-1], result.shape[:-1], position), step)]

        _product(
            k,
            result.dtype,
            (dims.product(rows), result.shape[-1], depth),
            (data, weight),
            lambda row: ((step, left(row, step)) for step in k.loop(depth)),
            left if k.is_stored(data) else None,
            lambda column, step: weight[(*broadcast_indices(weight.shape[:-2], batch, index), column, step)],
            lambda row, column, total: sink((*index, *dims.unflatten(row, rows), column), total),
        )

    for index in k.grid(batch):
        multiply(index)


def _conv(k: KernelBuilder, attrs: Product, sink: Sink, data: te.Tensor, weight: te.Tensor, fill: te.Tensor) -> None:
    result, window = TensorType(attrs.result_shape(data.shape), attrs.out_dtype), attrs.window
    data, pixels, depth = readable(k, data, window), result.shape[:-1], weight.shape[1:]
    inputs, outputs = depth[-1], attrs.channels // attrs.groups
    is_pointwise = {*window.size} == {1} and not any(window.padding) and k.is_stored(data)

    def multiply(group: Size) -> None:
        def patch(row: Size) -> Iterator[tuple[Size, loops.Expr]]:
            image, *output = dims.unflatten(row, pixels)
            for tap, seen in _taps(k, window, tuple(output), data):
                for channel in k.loop(inputs):
                    value = fill[()] if seen is None else data[(image, *seen, group * inputs + channel)]
                    yield dims.flatten((*tap, channel), depth), value

        def pixel(row: Size, channel: Size) -> loops.Expr:
            image, *output = dims.unflatten(row, pixels)
            return data[(image, *window.position(output, [0] * len(output)), group * inputs + channel)]

        _product(
            k,
            result.dtype,
            (dims.product(pixels), outputs, dims.product(depth)),
            (data, weight),
            patch,
            pixel if is_pointwise else None,
            lambda column, step: weight[(group * outputs + column, *dims.unflatten(step, depth))],
            lambda row, column, total: sink((*dims.unflatten(row, pixels), group * outputs + column), total),
        )

    for group in k.loop(attrs.groups):
        multiply(group)


def _slide(
    k: KernelBuilder,
    window: Window,
    data: te.Tensor,
    shape: Shape,
    identity: loops.Expr,
    combine: Callable[[loops.Expr, loops.Expr, Shape, Size], loops.Expr],
    fill: loops.Expr | None,
    sink: Sink,
) -> None:
    """A few channels of a pixel at a time. `combine` takes a total, what is seen, the place and the channel."""
    data, copies = readable(k, data, window), shape[-1] // data.shape[-1]
    is_whole = copies == 1 and shape[-1] % _CHANNELS == 0 and identity.dtype in dsp.IN_LANES
    lanes = channel_lanes(k, data) if is_whole and "mve" in k.target.features else 1
    unroll = _SMALL_WINDOW if is_whole and "dsp" in k.target.features and not any(window.padding) else 0
    for image, *output in k.grid(shape[:-1]):
        for first, count, channels in _runs(k, shape[-1], _CHANNELS):
            accumulators = [k.variable(identity, lanes) for _ in channels[::lanes]]
            for tap, position in _taps(k, window, tuple(output), data, unroll):
                for total, channel in zip(accumulators, channels[::lanes], strict=True):
                    for lane in k.vector(lanes):
                        seen = fill if position is None else data[(image, *position, (channel + lane) // copies)]
                        if seen is not None:
                            k.assign(total, combine(total, seen.astype(identity.dtype), tap, channel + lane))
            memory = _spilled(k, accumulators)
            for i in k.vectors(count, lanes, unroll if identity.dtype == data.dtype else 0):
                sink((image, *output, first + i), memory[i])


def _depthwise_conv(
    k: KernelBuilder, attrs: Product, sink: Sink, data: te.Tensor, weight: te.Tensor, fill: te.Tensor
) -> None:
    result, padding = TensorType(attrs.result_shape(data.shape), attrs.out_dtype), k.inline(fill[()], {})
    zero = loops.const(0, dtypes.accumulator(result.dtype))
    addition = _addition(result.dtype, data, weight, dims.product(attrs.kernel_size))

    def combine(total: loops.Expr, seen: loops.Expr, tap: Shape, channel: Size) -> loops.Expr:
        return loops.apply(addition, total, seen * weight[(*tap, 0, channel)].astype(zero.dtype))

    adds_nothing = isinstance(padding, loops.Const) and padding.value == 0
    _slide(k, attrs.window, data, result.shape, zero, combine, None if adds_nothing else padding, sink)


@template(Pool, when=lambda call: call.attrs.layout == "NHWC", scalar=True)
def pool(k: KernelBuilder, attrs: Pool, sink: Sink, data: te.Tensor) -> None:
    def finish(indices: Shape, total: loops.Expr) -> None:
        sink(indices, attrs.finish(total, indices[1:-1], data.shape[1:-1], data.dtype))

    shape, identity = attrs.infer(type_of(data)).shape, attrs.identity(data.dtype)
    _slide(k, attrs.window, data, shape, identity, lambda total, seen, *_: attrs.combine(total, seen), None, finish)
