"""Computing equal values once."""

from collections.abc import Hashable

from baton.ir import Call, Constant, Expr, Op, Tuple, TupleGetItem, post_order

_SMALL_BYTES = 1 << 12  # Larger constants are weights, which are not worth comparing.


def eliminate_common_subexpressions(body: Expr) -> Expr:
    first: dict[Hashable, Expr] = {}
    done: dict[Expr, Expr] = {}
    for node in post_order(body):
        new = node.with_children([done[child] for child in node.children])
        done[node] = first.setdefault(_identity(new), new)
    return done[body]


def _identity(node: Expr) -> Hashable:
    match node:
        case Constant() if node.value.nbytes <= _SMALL_BYTES:
            return node.checked_type, node.value.tobytes()
        case Call(op=Op()):
            return node.attrs, node.args
        case Tuple():
            return node.fields
        case TupleGetItem():
            return node.index, node.tuple_value
    return node
