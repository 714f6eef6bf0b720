"""Schedules that suit any computation reasonably well. Each takes the output tensors."""

from collections import Counter
from collections.abc import Sequence

from baton.base import dims
from baton.ir.te import rewriting
from baton.ir.te.formulas import ComputeOp
from baton.ir.te.tensor import Operation, Reduce, Tensor
from baton.ir.te.variables import IterVar
from baton.te.schedule import Schedule
from baton.te.stage import Stage

_MOST_INLINED = 16  # Stages in a row.
_ROW = 64  # Elements of the last axis that one iteration of the outer loops takes, in vectors.


def default_schedule(outs: Tensor | Sequence[Tensor], auto_inline: bool = True) -> Schedule:
    """Outer loops run in parallel, and the last axis in vectors. `auto_inline` inlines what has no reduction."""
    schedule = Schedule(outs)
    in_memory = _worth_storing(schedule)
    depths: dict[Operation, int] = {}
    for stage in schedule.stages:
        if type(op := stage.op) is not ComputeOp:
            continue
        depth = 1 + max((depths.get(tensor.op, 0) for tensor in op.input_tensors), default=0)
        if auto_inline and op not in in_memory and not isinstance(op.body[0], Reduce) and depth <= _MOST_INLINED:
            stage.compute_inline()
            depths[op] = depth
        elif op.axis:
            _spread(stage, op)
    return schedule


def _worth_storing(schedule: Schedule) -> set[Operation]:
    """What has to be in memory, and what would be worked out several times if it were not."""
    stored, readings = set(schedule.outputs), Counter[Operation]()
    for op in (stage.op for stage in schedule.stages):
        if type(op) is not ComputeOp:
            stored.update(tensor.op for tensor in op.input_tensors)
            continue
        readings.update(tensor.op for tensor, _ in {(read.tensor, read.indices) for read in rewriting.reads(*op.body)})
        if op.reduce_axis:
            stored.update(tensor.op for tensor in op.input_tensors if tensor.ndim < len(op.axis + op.reduce_axis))
    return stored | {op for op, count in readings.items() if count > 1}


def _spread(stage: Stage, op: ComputeOp) -> None:
    *outer, last = op.axis
    if not op.reduce_axis or _runs_along(op, last):
        pieces, inner = stage.split(last, min(last.extent, _ROW) or 1 if isinstance(last.extent, int) else _ROW)
        stage.reorder(*op.reduce_axis, inner)
        stage.vectorize(inner)
        last = pieces
    if len(outer) > 1:
        stage.parallel(stage.fuse(*outer))
    else:
        stage.parallel(outer[0] if outer and outer[0].extent != 1 else last)


def _runs_along(op: ComputeOp, axis: IterVar) -> bool:
    """Whether a step along `axis` moves no read of `op` but along its last axis."""
    indices = [index for read in rewriting.reads(*op.body) for index in read.indices[:-1]]
    return all(isinstance(index, dims.Size) and axis not in dims.symbols(index) for index in indices)


def _named(outs: Tensor | Sequence[Tensor], *layout: str) -> Schedule:
    return default_schedule(outs)


schedule_injective = schedule_elemwise = schedule_broadcast = schedule_reduce = schedule_extern = _named
schedule_dense = schedule_matmul = schedule_batch_matmul = schedule_softmax = schedule_pool = _named
schedule_adaptive_pool = schedule_conv2d_nchw = schedule_conv2d_nhwc = schedule_group_conv2d_nchw = _named
schedule_depthwise_conv2d_nchw = schedule_depthwise_conv2d_nhwc = _named
schedule_conv1d_ncw = schedule_conv1d_nwc = schedule_conv3d_ncdhw = schedule_conv3d_ndhwc = _named
schedule_conv1d_transpose_ncw = schedule_conv2d_transpose_nchw = schedule_conv3d_transpose_ncdhw = _named
schedule_conv2d_hwcn = schedule_group_conv2d_nhwc = schedule_group_conv2d_transpose_nchw = _named
schedule_batch_norm = schedule_lrn = schedule_sort = schedule_argsort = schedule_topk = _named
