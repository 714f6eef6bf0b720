"""Giving known shapes to operators whose shapes depend on data, where the data is known before the program runs.

This is the compiler's pass: it takes a plain graph, keeps symbolic sizes, and expands what it cannot resolve.
"""

from baton import ir
from baton.base import dims
from baton.ir import Call, Constant, Expr, Rule, Rules, Tuple, rewrite
from baton.ops.assumption import keep_conditions
from baton.ops.dynamic import Dynamic, Measure
from baton.ops.interpreter import StaticValues, known_value
from baton.ops.shape import BroadcastTo


def depends_on_data(node: Expr) -> bool:
    return isinstance(node, Call) and isinstance(node.attrs, Dynamic | Measure)


def resolve(call: Call, static: StaticValues) -> Expr | None:
    """A `Dynamic` operator in terms of others, or a `Measure` of known sizes as an ordinary tensor."""
    if isinstance(call.attrs, Dynamic):
        fixed = call.attrs.fixed(*(_folded(arg, static) for arg in call.args))
        return call.attrs.expand(*call.args) if fixed is None else fixed
    if (known := known_value(call.args[0], static)) is None:
        return None
    sizes = [size if isinstance(size, dims.Dim) else int(size) for size in known]
    return BroadcastTo((0, *sizes))(ir.const(False)) if all(map(dims.nonnegative, sizes)) else None


def _folded(expr: Expr, static: StaticValues) -> Expr:
    if isinstance(expr, Tuple):
        return expr.with_children([_folded(field, static) for field in expr.fields])
    value = None if isinstance(expr, Constant) else known_value(expr, static)
    return expr if value is None or isinstance(value, tuple) or value.dtype == object else Constant(value)


def resolve_dynamic() -> Rule:
    static = StaticValues()

    def resolve_call(call: Call) -> Expr | None:
        return resolve(call, static)

    return Rule((Dynamic, Measure), resolve_call)


def resolve_shapes(body: Expr) -> Expr:
    if not any(map(depends_on_data, ir.post_order(body))):
        return body
    static, operands = StaticValues(), list[Expr]()

    def resolve_call(call: Call) -> Expr | None:
        operands.extend(call.args)  # Once their values are known, nothing may be left that reads them.
        return resolve(call, static)

    return keep_conditions(rewrite(body, Rules(Rule((Dynamic, Measure), resolve_call))), operands)
