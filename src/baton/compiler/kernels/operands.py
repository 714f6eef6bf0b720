"""Whether a template computes an operand where it reads it, or first writes it to memory."""

from baton.base import dims
from baton.base.dims import Symbol
from baton.compiler.kernels.work import Range
from baton.ir import loops, te
from baton.ir.te.autoschedule import materialize
from baton.ir.te.kernel import KernelBuilder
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
