"""Taking the tape out of a gradient again, where the program's control flow is known before it runs."""

from baton import ir
from baton.base import dims
from baton.compiler.passes.bindings import evaluation_order, let_values, map_own_functions
from baton.compiler.passes.call_graph import remove_unused_functions
from baton.compiler.passes.dead_code import eliminate_dead_code
from baton.compiler.passes.effects import Effects
from baton.compiler.passes.partial_evaluation import partially_evaluate
from baton.ir import Call, Expr, IRModule, rebuilt
from baton.ops.binary import Add, Multiply
from baton.ops.creation import Filled
from baton.ops.like import FilledLike


def without_references(module: IRModule) -> IRModule:
    """The typed `module`, with what references of `main` can be followed ahead of time replaced by their contents."""
    if not any(isinstance(node, ir.RefCreate) for node in ir.post_order(module["main"])):
        return module
    return ir.infer_types(without_fills(ir.infer_types(partially_evaluate(remove_unused_functions(module)))))


def without_fills(module: IRModule) -> IRModule:
    """Without the sums with tensors of zeros, and the products with zeros or ones, that gradients start from."""
    effects = Effects(module)
    simpler = map_own_functions(module, lambda function: _without_fills(function, effects))
    effects = Effects(simpler)
    return map_own_functions(simpler, lambda function: eliminate_dead_code(function, effects))


def _without_fills(root: Expr, effects: Effects) -> Expr:
    nodes = evaluation_order(root)
    values = let_values(nodes)
    fills: dict[Expr, int] = {}
    done: dict[Expr, Expr] = {}
    for node in nodes:
        done[node] = rebuilt(node, done)
        if values.get(node) in fills:
            fills[node] = fills[values[node]]
        elif isinstance(node, Call) and isinstance(node.attrs, Filled | FilledLike):
            fills[node] = node.attrs.value
        elif isinstance(node, Call) and not effects[node] and (same := _equal_operand(node, fills)) is not None:
            done[node] = done[same]
            fills.update({node: fills[same]} if same in fills else {})
    return done[root]


def _equal_operand(call: Call, fills: dict[Expr, int]) -> Expr | None:
    if not isinstance(call.attrs, Add | Multiply) or dims.ANY in call.tensor_type.shape:
        return None
    for fill, other in call.args, call.args[::-1]:
        is_product = isinstance(call.attrs, Multiply)
        same = other if fills.get(fill) == int(is_product) else fill if is_product and fills.get(fill) == 0 else None
        if same is not None and same.checked_type == call.checked_type:
            return same
    return None
