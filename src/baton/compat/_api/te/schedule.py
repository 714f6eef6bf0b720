"""`tvm.te.schedule`."""

from typing import Any

from baton.ir.te.formulas import PlaceholderOp
from baton.ir.te.variables import IterVar, Range
from baton.te.buffers import Buffer, allocation
from baton.te.lowering import Lowering
from baton.te.stage import Fuse, Singleton, Split
from baton.te.statements import Stmt


def _lowering(sch: Any) -> Lowering:
    inputs = [stage.op.output(0) for stage in sch.stages if isinstance(stage.op, PlaceholderOp)]
    return Lowering(sch, {tensor: allocation(tensor.shape, tensor.dtype, tensor.name) for tensor in inputs})


def InferBound(sch: Any) -> dict[IterVar, Range]:
    """The range of every axis and loop."""
    return {axis: each for nest in _lowering(sch).nests.values() for axis, each in nest.ranges().items()}


def ScheduleOps(sch: Any, bounds: object = None) -> Stmt:
    """The statement of a schedule, in which every result is allocated."""
    return _lowering(sch).statement()
