"""Whether a template computes an operand where it reads it, or first writes it to memory."""

from functools import reduce
from operator import and_

from baton.base import dims
from baton.base.dims import Shape, Size, Symbol
from baton.compiler.kernels.work import Range, named
from baton.ir import loops, te
from baton.ir.te.autoschedule import materialize
from baton.ir.te.kernel import KernelBuilder, Memory
from baton.ir.te.rewriting import walk

_COPY_OPERATIONS = 6  # That take as long as writing a vector beyond the L2 cache, and reading it back.


def operations(k: KernelBuilder, tensor: te.Tensor) -> int | None:
    """For a vector along the last axis: none if it is only loaded. None if that would take a gather."""
    axes = [Symbol.fresh("probe", size) for size in tensor.shape]
    nodes = list(walk(k.inline(tensor[[0 if axis.extent == 1 else axis for axis in axes]], {})))
    slopes = {dims.coefficient(node.offset, axes[-1]) for node in nodes if isinstance(node, loops.Load)}
    if not slopes <= {0, 1} or any(isinstance(node, loops.Bind) for node in nodes):
        return None
    return sum(isinstance(node, loops.Apply | loops.Branch) for node in nodes)


def readable(k: KernelBuilder, tensor: te.Tensor, reads: float = 1) -> te.Tensor:
    """For a template that reads each element so many times, in vectors along the last axis."""
    count = operations(k, tensor)
    return tensor if count is not None and count * (reads - 1) <= _COPY_OPERATIONS else materialize(k, tensor)


def rows_in_memory(k: KernelBuilder, tensor: te.Tensor, rows: Range) -> te.Tensor:
    """`tensor`, of which just these rows along the last axis are computed, into memory of the task's own."""
    *outer, length = tensor.shape
    copy = k.view(k.allocate(tensor.dtype, rows.most * length), tensor.shape, origin=-rows.first * length)
    for row in rows.each(k):
        for column in k.vectors(length, k.target.lanes(tensor.dtype)):
            copy[*dims.unflatten(row, outer), column] = tensor[*dims.unflatten(row, outer), column]
    return copy


def copy_line(
    k: KernelBuilder, into: Memory, place: Shape, source: te.Tensor, line: Shape, first: Size, fill: loops.Expr
) -> None:
    """`into[*place, x] = source[*line, first + x]`, or `fill` where that lies outside. No element is tested."""
    lanes, begin = k.target.lanes(into.dtype), named(k, dims.maximum(-first, 0))
    for x in k.vectors(into.shape[-1], lanes):
        into[*place, x] = fill
    for _ in k.when(reduce(and_, map(loops.within, line, source.shape))):
        count = dims.maximum(dims.minimum(into.shape[-1], source.shape[-1] - first) - begin, 0)
        for x in k.vectors(named(k, count), lanes):
            into[*place, begin + x] = source[*line, first + begin + x]
