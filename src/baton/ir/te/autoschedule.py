"""Loops for any tensor expression, parallel and vectorized, with no schedule from the operator's author."""

from collections.abc import Callable, Iterator, Sequence

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, Symbol
from baton.ir import loops
from baton.ir.loops import Expr, dsp
from baton.ir.loops.shuffles import transposed
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ir.te.rewriting import walk
from baton.ir.te.tensor import Extern, Read, Reduce, Tensor

_UNROLLED_TERMS = 9  # A reduction this short is written out.
_ROW_CHUNK = 4096  # A longer row is shared among tasks.
_FEWEST_TRANSPOSED = 8192  # A smaller tensor stays in the L1 cache in any order.
_BLOCK_TERMS = 2048  # A float that adds up many more terms than this, one by one, loses most of their digits.


def materialize(kernel: KernelBuilder, tensor: Tensor) -> Tensor:
    """`tensor`, computed once into scratch memory."""
    copy = kernel.scratch(tensor.shape, tensor.dtype)
    store(kernel, tensor, copy)
    return copy


def in_memory(kernel: KernelBuilder, tensor: Tensor) -> Tensor:
    return tensor if kernel.is_stored(tensor) else materialize(kernel, tensor)


def store(kernel: KernelBuilder, tensor: Tensor, out: Memory) -> None:
    """Emit loops that write `tensor` to `out`."""
    if tensor is out:
        return
    if not isinstance(tensor.body, Extern) or kernel.is_stored(tensor):
        produce(kernel, tensor, kernel.sink(out))
    elif 0 not in tensor.shape:
        _store_stages(kernel, _stages(kernel, tensor))
        tensor.body.fill(kernel, out)


def _store_stages(kernel: KernelBuilder, stages: Sequence[Tensor]) -> None:
    for stage in stages:
        if not kernel.is_stored(stage):
            kernel.stored_as(stage, materialize(kernel, stage))


def with_plain_rows(kernel: KernelBuilder, tensor: Tensor) -> Tensor:
    """`tensor` if its last axis already lies contiguous in memory, and otherwise a copy in which it does."""
    axes, indices = _probes(tensor.shape)
    element = kernel.inline(tensor[indices], {})
    if isinstance(element, loops.Load) and (tensor.shape[-1] == 1 or dims.coefficient(element.offset, axes[-1]) == 1):
        return tensor
    return materialize(kernel, tensor)


def produce(kernel: KernelBuilder, tensor: Tensor, sink: Sink) -> None:
    """Emit loops that hand every element of `tensor` to `sink`."""
    if 0 in tensor.shape:
        return
    stages = [tensor] if isinstance(tensor.body, Extern) else _stages(kernel, tensor)
    # A reduction that only elementwise work follows needs no memory of its own.
    reduces_last = stages and isinstance(stages[-1].body, Reduce)
    direct = stages.pop() if reduces_last and _is_pointwise_over(tensor, stages[-1]) else None
    _store_stages(kernel, stages)
    if direct is not None:
        _reduce(kernel, direct, lambda indices, total: _finish(kernel, tensor, direct, sink, indices, total))
    elif isinstance(tensor.body, Reduce) and not kernel.is_stored(tensor):
        _reduce(kernel, tensor, sink)
    else:
        _map(kernel, tensor, sink)


def _finish(kernel: KernelBuilder, tensor: Tensor, reduction: Tensor, sink: Sink, indices: Shape, total: Expr) -> None:
    with kernel.pinned(reduction, total):
        value = kernel.variable(tensor[indices])
    sink(indices, value)


def _reads(tensor: Tensor) -> list[Read]:
    return [node for node in walk(tensor.body) if isinstance(node, Read)] if tensor.body else []


def _stages(kernel: KernelBuilder, root: Tensor) -> list[Tensor]:
    """The reductions and externs that `root` depends on and that are not yet stored, earliest first."""
    found: list[Tensor] = []
    seen = {root}

    def visit(tensor: Tensor) -> None:
        for read in [] if kernel.is_stored(tensor) else _reads(tensor):
            if read.tensor not in seen:
                seen.add(read.tensor)
                visit(read.tensor)
                if isinstance(read.tensor.body, Reduce | Extern) and not kernel.is_stored(read.tensor):
                    found.append(read.tensor)

    visit(root)
    return found


def _is_pointwise_over(tensor: Tensor, source: Tensor) -> bool:
    """Whether `tensor` reads `source` at its own position, and reads nothing else that is computed."""
    own = tuple(0 if extent == 1 else axis for axis, extent in zip(tensor.axes, tensor.shape, strict=False))
    return (
        tensor.shape == source.shape
        and not isinstance(tensor.body, Reduce)
        and all(read.indices == own if read.tensor is source else read.tensor.body is None for read in _reads(tensor))
    )


def _positions(*exprs: Expr) -> list[Size]:
    """The offsets and other sizes that expressions of the loop language depend on."""
    return [
        node.offset if isinstance(node, loops.Load) else node.value
        for node in walk(*exprs)
        if isinstance(node, loops.Load | loops.Index | loops.NonNegative)
    ]


class _Space:
    """An iteration space, with neighbouring axes merged wherever every access runs straight through both."""

    def __init__(self, axes: Sequence[Symbol], positions: list[Size]) -> None:
        self._runs: list[list[Size]] = []
        previous = None
        for axis in axes:
            assert axis.extent is not None
            if self._runs and (axis.extent == 1 or previous is None or _continues(previous, axis, positions)):
                self._runs[-1].append(axis.extent)
            else:
                self._runs.append([axis.extent])
            previous = previous if axis.extent == 1 else axis
        self.last = previous  # The innermost axis that moves.
        self.shape = tuple(map(dims.product, self._runs)) or (1,)

    def indices(self, merged: Sequence[Size]) -> Shape:
        return tuple(
            i for position, run in zip(merged, self._runs, strict=False) for i in dims.unflatten(position, run)
        )


def _continues(outer: Symbol, inner: Symbol, positions: list[Size]) -> bool:
    assert inner.extent is not None
    slopes = [(dims.coefficient(position, outer), dims.coefficient(position, inner)) for position in positions]
    return all(step is not None and stride == step * inner.extent for stride, step in slopes)


def _probes(shape: Shape) -> tuple[list[Symbol], Shape]:
    axes = [Symbol.fresh("probe", extent) for extent in shape]
    return axes, tuple(0 if axis.extent == 1 else axis for axis in axes)


def _points(kernel: KernelBuilder, space: _Space, lanes: int, work: Size) -> Iterator[Shape]:
    """Every point of `space`, in parallel, with the last axis in vectors."""
    *outer, row = space.shape
    if lanes == 1 or row == 1:
        yield from map(space.indices, kernel.parallel(space.shape, work))
        return
    chunk = max(_ROW_CHUNK // work // lanes, 2) * lanes if isinstance(work, int) else 2 * lanes
    if dims.nonnegative(chunk - row):
        for prefix in kernel.parallel(outer, work * row // lanes):
            for column in kernel.vectors(row, lanes):
                yield space.indices((*prefix, column))
        return
    for *start, part in kernel.parallel([*outer, dims.ceildiv(row, chunk)], work * chunk // lanes):
        for column in kernel.vectors(kernel.piece(row, chunk, part, lanes), lanes):
            yield space.indices((*start, part * chunk + column))


def lanes_along(kernel: KernelBuilder, sample: Expr, axis: Symbol | None) -> int:
    """The lanes to compute an element in. In C, Helium pays only for narrow integers that are neighbours in memory."""
    if "mve" not in kernel.target.features or axis is None:
        return kernel.target.lanes(sample.dtype)
    is_plain = all(dims.coefficient(position, axis) in (0, 1) for position in _positions(sample))
    return dsp.LANES if is_plain and all(node.dtype in dsp.IN_LANES for node in walk(sample)) else 1


def _map(kernel: KernelBuilder, tensor: Tensor, sink: Sink) -> None:
    axes, indices = _probes(tensor.shape)
    sample = kernel.inline(tensor[indices], {})
    work = 2 + sum(isinstance(node, loops.Apply | loops.Load) for node in walk(sample))
    space = _Space(axes, _positions(sample))
    lanes = lanes_along(kernel, sample, space.last)
    if (across := _transposed_axis(kernel, tensor, space, lanes)) is not None:
        _map_squares(kernel, tensor, sink, space, across, lanes, work)
        return
    for point in _points(kernel, space, lanes, work):
        sink(point, tensor[point])


def _transposed_axis(kernel: KernelBuilder, tensor: Tensor, space: _Space, lanes: int) -> int | None:
    """The axis of `space` along which all that `tensor` reads is contiguous, if that is not so along the last."""
    if lanes == 1 or len(space.shape) == 1 or dims.nonnegative(_FEWEST_TRANSPOSED - dims.product(space.shape)):
        return None
    axes, point = _probes(space.shape)
    positions = _positions(kernel.inline(tensor[space.indices(point)], {}))
    is_plain = [all(dims.coefficient(position, axis) in (-1, 0, 1) for position in positions) for axis in axes]
    is_long = [not dims.nonnegative(lanes - 1 - size) for size in space.shape]
    if is_plain[-1] or not is_long[-1]:
        return None
    return next((axis for axis in reversed(range(len(axes))) if is_plain[axis] and is_long[axis]), None)


def _map_squares(
    kernel: KernelBuilder, tensor: Tensor, sink: Sink, space: _Space, across: int, lanes: int, work: int
) -> None:
    """A transposition reads and writes whole vectors, and turns each square of them in registers."""
    counts = [
        dims.ceildiv(size, lanes) if axis in (across, len(space.shape) - 1) else size
        for axis, size in enumerate(space.shape)
    ]
    for corner in kernel.parallel(counts, work * lanes * lanes // 4):

        def point(row: Size, column: Size, corner: Shape = corner) -> Shape:
            before, between = corner[:across], corner[across + 1 : -1]
            return space.indices((*before, corner[across] * lanes + row, *between, corner[-1] * lanes + column))

        height, width = (kernel.piece(space.shape[axis], lanes, corner[axis]) for axis in (across, -1))
        turn_square(
            kernel,
            tensor.dtype,
            height,
            width,
            lambda i, j: tensor[point(i, j)],
            lambda i, x: sink(point(i[0], i[1]), x),
        )


def turn_square(
    kernel: KernelBuilder, dtype: str, height: Size, width: Size, element: Callable[[Size, Size], Expr], sink: Sink
) -> None:
    """Reads `element(row, column)` in vectors down the columns, and hands it to `sink` in vectors along the rows."""
    lanes = kernel.target.lanes(dtype)
    square = kernel.scratch([lanes, lanes], dtype, stack=True)
    for column in kernel.loop(width):
        for row in kernel.vectors(height, lanes):
            square[column, row] = element(row, column)
    columns = [kernel.variable(square[column, row]) for column in range(lanes) for row in kernel.vector(lanes)]
    for row, turned in enumerate(transposed(kernel, columns)):
        for column in kernel.vector(lanes):
            square[row, column] = turned
    for row in kernel.loop(height):
        for column in kernel.vectors(width, lanes):
            sink((row, column), square[row, column])


def _blocks(kernel: KernelBuilder, shape: Shape, lanes: int) -> Iterator[tuple[Shape, Shape]]:
    """The corner and the shape of each block of `shape`, for a last axis that is read `lanes` at a time."""
    room, axis = _BLOCK_TERMS * lanes, len(shape) - 1
    while axis and isinstance(size := shape[axis], int) and size <= room:
        room, axis = room // max(size, 1), axis - 1
    inner, unit = shape[axis + 1 :], lanes if axis == len(shape) - 1 else 1
    for *outer, part in kernel.grid([*shape[:axis], dims.ceildiv(shape[axis], room)]):
        length = kernel.piece(shape[axis], room, part, unit)
        yield (*outer, part * room, *[0] * len(inner)), (*[1] * axis, length, *inner)


def _is_float_sum(reduction: Reduce) -> bool:
    identity = reduction.identities[0]
    return identity.dtype in dtypes.FLOATS and isinstance(identity, loops.Const) and identity.value == 0


def _reduce(kernel: KernelBuilder, tensor: Tensor, sink: Sink) -> None:
    reduction = tensor.body
    assert isinstance(reduction, Reduce)
    axes, indices = _probes(tensor.shape)
    at_probe = dict(zip(tensor.axes, indices, strict=True))
    samples = [kernel.inline(source, at_probe) for source in reduction.sources]
    positions, offsets = _positions(*samples), [n.offset for n in walk(*samples) if isinstance(n, loops.Load)]
    outputs, terms = _Space(axes, positions), _Space(reduction.axes, positions)
    lanes, work = kernel.target.lanes(tensor.dtype), dims.maximum(2 * dims.product(terms.shape), 1)

    def contiguous_along(axis: Symbol | None) -> bool:
        return axis is not None and any(dims.coefficient(offset, axis) == 1 for offset in offsets)

    def accumulate(totals: list[loops.Var], point: Shape, term: Sequence[Size]) -> None:
        values = dict(zip((*tensor.axes, *reduction.axes), (*point, *terms.indices(term)), strict=True))
        combine(totals, [kernel.variable(kernel.inline(source, values)) for source in reduction.sources])

    def combine(totals: list[loops.Var], values: Sequence[Expr]) -> None:
        for total, value in zip(totals, [kernel.variable(v) for v in reduction.combine(totals, values)], strict=True):
            kernel.assign(total, value)

    def add_up(totals: list[loops.Var], point: Shape, corner: Shape, shape: Shape, step: int) -> None:
        def shifted(*term: Size) -> Shape:
            return tuple(start + i for start, i in zip(corner, term, strict=True))

        if step == 1:
            for term in kernel.grid(shape, _UNROLLED_TERMS):
                accumulate(totals, point, shifted(*term))
            return
        for outer in kernel.grid(shape[:-1]):
            for inner in kernel.vectors(shape[-1], step):
                accumulate(totals, point, shifted(*outer, inner))

    def totals_at(point: Shape, width: int, step: int) -> list[loops.Var]:
        """Totals of `width` lanes, which take the terms `step` at a time."""
        totals = [kernel.variable(identity, width) for identity in reduction.identities]
        if not _is_float_sum(reduction) or dims.nonnegative(_BLOCK_TERMS * step - dims.product(terms.shape)):
            add_up(totals, point, (0,) * len(terms.shape), terms.shape, step)
            return totals
        for corner, shape in _blocks(kernel, terms.shape, step):
            subtotals = [kernel.variable(identity, width) for identity in reduction.identities]
            add_up(subtotals, point, corner, shape, step)
            combine(totals, subtotals)
        return totals

    long_enough = not dims.nonnegative(lanes - 1 - terms.shape[-1])
    if contiguous_along(terms.last) and long_enough and not contiguous_along(outputs.last):
        for point in _points(kernel, outputs, 1, work):
            partial = totals_at(point, lanes, lanes)
            spilled = [kernel.scratch([lanes], total.dtype, stack=True) for total in partial]
            for lane in kernel.vector(lanes):
                for memory, total in zip(spilled, partial, strict=True):
                    kernel.write(memory, [lane], total)
            totals = [kernel.variable(identity) for identity in reduction.identities]
            for lane in kernel.loop(lanes):
                combine(totals, [kernel.variable(memory[lane]) for memory in spilled])
            sink(point, totals[reduction.result])
        return
    width = 1 if outputs.shape[-1] == 1 else lanes
    for point in _points(kernel, outputs, width, work):
        sink(point, totals_at(point, width, 1)[reduction.result])
