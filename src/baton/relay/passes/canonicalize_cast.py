"""Giving each elementwise user of a widening cast its own copy, so that the narrow tensor is the one in memory."""

from baton.base import dtypes
from baton.ir import Call, Expr, Fusion, Op, post_order
from baton.ops.unary import Cast


def _widens(cast: Call) -> bool:
    return dtypes.itemsize(cast.tensor_type.dtype) > dtypes.itemsize(cast.args[0].tensor_type.dtype)


def canonicalize_casts(body: Expr) -> Expr:
    done: dict[Expr, Expr] = {}
    used: set[Expr] = set()

    def own_copy(operand: Expr) -> Expr:
        if not (isinstance(operand, Call) and isinstance(operand.attrs, Cast) and _widens(operand)):
            return operand
        if operand in used:
            return Call(operand.op, operand.args, operand.attrs, span=operand.span)
        used.add(operand)
        return operand

    for node in post_order(body):
        children = [done[child] for child in node.children]
        if isinstance(node, Call) and isinstance(node.op, Op) and node.op.fusion <= Fusion.BROADCAST:
            children = list(map(own_copy, children))
        done[node] = node.with_children(children)
    return done[body]
