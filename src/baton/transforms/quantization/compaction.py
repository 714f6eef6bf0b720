"""Undoing what folding does to a fill, such as a recurrent layer's first state, which would outweigh a small model."""

import numpy as np

from baton import ir
from baton.ir import Call, Constant, Expr, IRModule, is_operator_call
from baton.ops.convolution import BiasAdd
from baton.ops.indexing import Take
from baton.ops.qnn.conversion import Conversion
from baton.ops.recurrence import Recurrence
from baton.ops.shape import BroadcastTo
from baton.transforms.offload.partitioning.dataflow import host_functions
from baton.transforms.quantization.layers import is_heavy

_SMALLEST = 16  # Elements.


def compacted(module: IRModule) -> IRModule:
    """A constant that repeats along some axes becomes a broadcast, unless it is a weight, a bias or a scale."""
    result = module.clone()
    for name, function in host_functions(module):
        nodes = ir.post_order(function.body, enter_functions=False)
        calls = (node for node in nodes if is_operator_call(node))
        fixed = {arg for call in calls if _needs_constants(call) for arg in call.args}
        smaller = {x: new for x in nodes if isinstance(x, Constant) and x not in fixed and (new := _broadcast(x))}
        result[name] = function.with_body(ir.substitute(function.body, smaller))
    return ir.infer_types(result)


def _needs_constants(call: Call) -> bool:
    return isinstance(call.attrs, Conversion | BiasAdd | Take) or (
        is_heavy(call) and type(call.attrs) is not Recurrence
    )


def _broadcast(constant: Constant) -> Expr | None:
    core = value = constant.value
    for axis in range(value.ndim) if value.size >= _SMALLEST else ():
        first = core.take([0], axis)
        if np.broadcast_to(first, core.shape).tobytes() == core.tobytes():
            core = first
    with ir.located(constant.span):
        return BroadcastTo(value.shape)(Constant(core)) if core.size < value.size else None
