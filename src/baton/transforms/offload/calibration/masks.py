"""Telling a mask from an overflow. Both are -inf, but a mask is on its way to an operator that ignores it."""

from collections import defaultdict
from collections.abc import Sequence

from baton import ir
from baton.compiler.passes.bindings import let_values
from baton.ir import Call, Expr, Function, Fusion, IRModule, is_operator_call

_IGNORING = ("nn.softmax", "nn.fast_softmax", "nn.log_softmax", "logsumexp", "max", "argmax", "topk", "nn.max_pool")


def maskable(module: IRModule) -> set[Expr]:
    """The nodes whose elements reach a softmax or a maximum without being summed on the way."""
    nodes = ir.post_order(ir.Tuple(module.functions.values()))
    values = let_values(nodes) | dict(module.functions.items())
    bound: defaultdict[Expr, list[Expr]] = defaultdict(list, {name: [value] for name, value in values.items()})
    waiting: list[Expr] = []
    for call in (node for node in nodes if isinstance(node, Call)):
        if isinstance(callee := values.get(call.op, call.op), Function):
            for param, arg in zip(callee.params, call.args, strict=True):
                bound[param].append(arg)
        elif _ignores_masks(call):
            waiting += [call.args[0], call] if _name(call) == "nn.log_softmax" else [call.args[0]]
    found: set[Expr] = set()
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += bound.get(node) or _sources(node)
    return found


def _name(node: Expr) -> str:
    return node.attrs.op.name if is_operator_call(node) else ""


def _ignores_masks(call: Call) -> bool:
    if _name(call) == "exp":  # A softmax that is written out.
        return _name(call.args[0]) == "subtract"
    return _name(call).rstrip("123d") in _IGNORING


def _sources(node: Expr) -> Sequence[Expr]:
    match node:
        case Call(op=ir.Op(fusion=Fusion.COMM_REDUCE | Fusion.OUT_ELEMWISE_FUSABLE)):
            return ()
        case Call(op=Function() | ir.GlobalVar()):
            return [node.op]
        case Function() | ir.Let():
            return [node.body]
    return node.children
