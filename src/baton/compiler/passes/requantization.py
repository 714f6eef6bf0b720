"""Giving the requantizations of a graph the rounding that they leave open."""

from baton.compiler.passes.expand import take_field
from baton.ir import Call, Expr, Rules, rewrite, rule
from baton.ops.base import Operator
from baton.ops.qnn.conversion import Conversion, Requantization, Requantize


def resolve_requantization(body: Expr, defaults: Requantization) -> Expr:
    """Other QNN operators are expanded, since requantizations are among their parts."""

    @rule(Requantize)
    def resolve(call: Call) -> Expr | None:
        """requantize(x) -> requantize(x, rounding=, compute_dtype=)"""
        resolved: Requantize = call.attrs.resolved(defaults)
        return None if resolved == call.attrs else resolved(*call.args)

    @rule(Operator)
    def expand_qnn(call: Call) -> Expr | None:
        """qnn.add(x, y) -> requantize(x) + requantize(y), and the like"""
        is_compound = call.attrs.op.name.startswith("qnn.") and not isinstance(call.attrs, Conversion)
        return call.attrs.expand(*call.args) if is_compound and call.known_type else None

    return body if defaults == Requantization() else rewrite(body, Rules(resolve, expand_qnn, take_field))
