"""Counting the arithmetic of a schedule."""

from typing import Any

from baton.autotvm.task.registry import upstream
from baton.base import dims
from baton.base.errors import BatonError
from baton.ir import loops
from baton.ir.te.rewriting import operands
from baton.ir.te.tensor import Extern, Read, Reduce

_ARITHMETIC = {"add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "not", "eq", "ne", "lt", "le"}
_ADVICE = "state them with cfg.add_flop"


class FlopCalculationError(BatonError):
    pass


def compute_flop(sch: Any) -> int:
    """The operations on data that the schedule's outputs need. Indices, casts and functions count for nothing."""
    tensors = upstream(op.output(0) for op in sch.outputs)
    total: dims.Size = 0
    for op, tensor in {tensor.op: tensor for tensor in tensors if tensor.body is not None}.items():
        # The results of one reduction share its work.
        roots = (
            [tensor.body]
            if isinstance(tensor.body, Reduce | Extern)
            else [each.body for each in op.outputs if each.body is not None]
        )
        total += dims.product(tensor.shape) * sum(map(_operations, roots))
    if not isinstance(total, int):
        raise FlopCalculationError(f"the operations depend on sizes that are not known; {_ADVICE}")
    if not total:
        raise FlopCalculationError(f"the schedule has no arithmetic to count; {_ADVICE}")
    return total


def _operations(expr: loops.Expr) -> dims.Size:
    match expr:
        case Extern():
            raise FlopCalculationError(f"the operations of an extern cannot be counted; {_ADVICE}")
        case Read():
            return 0
        case Reduce():
            accumulators = [loops.Var(source.dtype, 1) for source in expr.sources]
            iteration = sum(map(_operations, [*expr.sources, *expr.combine(accumulators, accumulators)]))
            return iteration * dims.product(axis.extent or 0 for axis in expr.axes)
        case loops.Branch() | loops.Apply(operation="select"):
            condition, then, otherwise = map(_operations, operands(expr))
            return condition + dims.maximum(then, otherwise)
        case loops.Apply(operation="fma"):
            return 2 + sum(map(_operations, expr.args))
    return sum(map(_operations, operands(expr))) + (isinstance(expr, loops.Apply) and expr.operation in _ARITHMETIC)
