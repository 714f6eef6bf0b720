"""Whether a program is in basic block normal form."""

from baton import ir
from baton.base.errors import BatonError
from baton.ir.scopes import Scopes
from baton.relay.passes.basic_blocks import shared_between_blocks

__all__ = ["check_basic_block_normal_form"]


def check_basic_block_normal_form(expr: ir.Expr) -> bool:
    """True, or as in Relay an error, if several branches or functions share a computation that no let binds."""
    shared = shared_between_blocks(Scopes(expr))
    for node in ir.post_order(expr):
        if node in shared:
            what = node.op.name if isinstance(node, ir.Call) and isinstance(node.op, ir.Op) else type(node).__name__
            place = f" at {node.span}" if node.span else ""
            raise BatonError(
                f"the program is not in basic block normal form: several blocks use the same {what}{place}; "
                "ToBasicBlockNormalForm binds it by a let"
            )
    return True
