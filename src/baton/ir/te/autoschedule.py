"""Loops for any tensor expression, parallel and vectorized, with no schedule from the operator's author."""

from collections.abc import Sequence

from baton.base import dims
from baton.base.dims import Shape, Size, Symbol
from baton.ir import loops
from baton.ir.loops import Expr, dsp
from baton.ir.loops.expr import COMPARISONS
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ir.te.lines import turn_square
from baton.ir.te.reducing import emit_reduction
from baton.ir.te.rewriting import walk
from baton.ir.te.spaces import Space, positions_in, probes
from baton.ir.te.tensor import Extern, Read, Reduce, Tensor

_FEWEST_TRANSPOSED = 8192  # A smaller tensor stays in the L1 cache in any order.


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
    axes, indices = probes(tensor.shape)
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
        emit_reduction(kernel, direct, lambda indices, total: _finish(kernel, tensor, direct, sink, indices, total))
    elif isinstance(tensor.body, Reduce) and not kernel.is_stored(tensor):
        emit_reduction(kernel, tensor, sink)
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


def lanes_along(kernel: KernelBuilder, sample: Expr, axis: Symbol | None) -> int:
    """The lanes to compute an element in. In C, Helium pays only for narrow integers that are neighbours in memory."""
    if "mve" not in kernel.target.features or axis is None:
        return kernel.target.lanes(sample.dtype)
    is_plain = all(dims.coefficient(position, axis) in (0, 1) for position in positions_in(sample))
    types = {node.dtype for node in walk(sample) if getattr(node, "operation", None) not in COMPARISONS}
    return dsp.LANES if is_plain and types <= {*dsp.IN_LANES} else 1


def _map(kernel: KernelBuilder, tensor: Tensor, sink: Sink) -> None:
    axes, indices = probes(tensor.shape)
    sample = kernel.inline(tensor[indices], {})
    work = 2 + sum(isinstance(node, loops.Apply | loops.Load) for node in walk(sample))
    space = Space(axes, positions_in(sample), kernel.target.lanes(tensor.dtype))
    lanes = lanes_along(kernel, sample, space.last)
    if (across := _transposed_axis(kernel, tensor, space, lanes)) is not None:
        _map_squares(kernel, tensor, sink, space, across, lanes, work)
        return
    for point in space.points(kernel, lanes, work):
        sink(point, tensor[point])


def _transposed_axis(kernel: KernelBuilder, tensor: Tensor, space: Space, lanes: int) -> int | None:
    """The axis of `space` along which all that `tensor` reads is contiguous, if that is not so along the last."""
    if lanes == 1 or len(space.shape) == 1 or dims.nonnegative(_FEWEST_TRANSPOSED - dims.product(space.shape)):
        return None
    axes, point = probes(space.shape)
    positions = positions_in(kernel.inline(tensor[space.indices(point)], {}))
    is_plain = [all(dims.coefficient(position, axis) in (-1, 0, 1) for position in positions) for axis in axes]
    is_long = [not dims.nonnegative(lanes - 1 - size) for size in space.shape]
    if is_plain[-1] or not is_long[-1]:
        return None
    return next((axis for axis in reversed(range(len(axes))) if is_plain[axis] and is_long[axis]), None)


def _map_squares(
    kernel: KernelBuilder, tensor: Tensor, sink: Sink, space: Space, across: int, lanes: int, work: int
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
