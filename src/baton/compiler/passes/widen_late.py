"""Giving each user of a widened tensor a copy of the widening, which fuses into it. Only the bytes are then stored."""

from collections import Counter

from baton import ir
from baton.base import dtypes
from baton.compiler.passes.matching import scalar
from baton.ir import Call, Expr
from baton.ops.binary import Add, Multiply, Subtract
from baton.ops.unary import Cast

_LONGEST = 3  # A cast, a zero point and a factor.


def widen_late(body: Expr) -> Expr:
    nodes = ir.post_order(body, enter_functions=False)
    uses = Counter(child for node in nodes for child in set(node.children))
    chains: dict[Expr, list[Call]] = {}  # From the cast to the node.
    for call in (node for node in nodes if isinstance(node, Call)):
        match call:
            case Call(Cast("int32"), [data]) if data.tensor_type.dtype in dtypes.BYTES:
                chains[call] = [call]
            case Call(Add() | Subtract() | Multiply(), [x, y]) if x in chains and scalar(y) is not None:
                if len(chains[x]) < _LONGEST:
                    chains[call] = [*chains[x], call]
    shared = {node for node, chain in chains.items() if any(uses[call] > 1 for call in chain)}
    done: dict[Expr, Expr] = {}

    def copy(node: Expr) -> Expr:
        value = done[chains[node][0].args[0]]
        for call in chains[node]:
            value = Call(call.op, [value, *call.args[1:]], call.attrs, span=call.span)
        return value

    for node in nodes if shared else ():
        own = {child: copy(child) for child in set(node.children) & shared}
        done[node] = node.with_children([own.get(child) or done.get(child, child) for child in node.children])
    return done.get(body, body)
