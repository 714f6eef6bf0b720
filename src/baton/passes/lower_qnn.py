"""Spelling out the qnn operators, and leaving all others as they are written."""

from baton.ir import Call, Expr, Rules, rewrite, rule
from baton.ops.base import Operator


@rule(Operator)
def expand_quantized(call: Call) -> Expr | None:
    expansion: Expr | None = call.attrs.expand(*call.args) if call.attrs.op.name.startswith("qnn.") else None
    return expansion


def lower_qnn(body: Expr) -> Expr:
    return rewrite(body, Rules(expand_quantized))
