"""Letting attention work out a large mask as it goes, from the vectors that it is made of.

A causal mask takes memory by the square of the length, and every head of every layer would fetch it from there.
"""

from baton import ir
from baton.base import dims
from baton.ir import Call, Expr
from baton.ops import binary
from baton.ops.attention import Attention
from baton.ops.shape import BroadcastTo, Reshape
from baton.ops.unary import Cast

_CHEAP = (binary.Add, binary.Subtract, binary.Comparison, binary.LogicalAnd, binary.LogicalOr, binary.Where, Cast)
_MOST_OPERATORS = 12
_MOST_CACHED = 1 << 17  # Elements of a mask that stays in the L2 cache.


def _is_matrix(node: Expr) -> bool:
    return node.tensor_type.rank > 1 and 1 not in node.tensor_type.shape[-2:]


def mask_formula(bias: Expr) -> list[Call]:
    """The operators that make `bias` of rows and columns, in order; none if it is small, or is made of more."""
    shape = bias.tensor_type.shape[-2:]
    if not _is_matrix(bias) or dims.nonnegative(_MOST_CACHED - dims.product(shape)):
        return []
    found, waiting = dict[Expr, None](), [bias]
    while waiting:
        node = waiting.pop()
        if not isinstance(node, Call) or not isinstance(node.attrs, (*_CHEAP, BroadcastTo, Reshape)):
            return []
        sizes = (pair for x in node.args for pair in zip(x.tensor_type.shape[::-1], shape[::-1], strict=False))
        if len(found) == _MOST_OPERATORS or any(size not in (1, full) for size, full in sizes):
            return []
        found[node] = None
        waiting += filter(_is_matrix, node.args)
    vectors = {x for node in found for x in node.children if x not in found}
    return [node for node in ir.post_order(bias, vectors) if isinstance(node, Call) and node in found]


def inline_masks(body: Expr) -> Expr:
    """Gives each attention a copy of the formula of its own, which then fuses with it."""
    done: dict[Expr, Expr] = {}
    for node in ir.post_order(body, enter_functions=False):
        done[node] = new = ir.rebuilt(node, done)
        if isinstance(new, Call) and isinstance(new.attrs, Attention) and (formula := mask_formula(new.args[3])):
            own: dict[Expr, Expr] = {}
            for call in formula:
                own[call] = Call(call.op, [own.get(x, x) for x in call.args], call.attrs, span=call.span)
            done[node] = new.with_children([*new.args[:3], own[new.args[3]]])
    return done[body]
