"""Expanding the qnn operators, and leaving all others as they are written."""

from typing import Any

from baton.compiler.options import current_scope
from baton.compiler.passes.requantization import resolve_requantization
from baton.ir import Call, Expr, Rules, rewrite, rule
from baton.ops.base import Operator


@rule(Operator)
def expand_quantized(call: Call) -> Expr | None:
    """qnn.op(x) -> the plain operators that define it"""
    expansion: Expr | None = call.attrs.expand(*call.args) if call.attrs.op.name.startswith("qnn.") else None
    return expansion


def as_configured(body: Expr) -> Any:
    """With the rounding of the `requantize_config` that is in force."""
    return resolve_requantization(body, current_scope().requantization)


def lower_qnn(body: Expr) -> Expr:
    return rewrite(as_configured(body), Rules(expand_quantized))
