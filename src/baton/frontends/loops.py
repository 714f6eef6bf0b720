"""A `while` loop as Relay has it: a local function that calls itself in tail position."""

from collections.abc import Iterable, Sequence

from baton import ir
from baton.ir import Expr


def while_loop(state: Sequence[Expr], goes_on: Expr, following: Iterable[Expr], start: Iterable[Expr]) -> ir.Let:
    """The last values of the variables `state`, which go from `start` to `following` while `goes_on` holds."""
    result = ir.TupleType(variable.checked_type for variable in state)
    loop = ir.Var("loop", ir.FuncType(result.fields, result))
    again, first = loop(*following), loop(*start)
    again.remember_type(result)  # A call cannot tell it where `Any` meets a size.
    first.remember_type(result)
    params = [variable for variable in state if isinstance(variable, ir.Var)]
    return ir.Let(loop, ir.Function(params, ir.If(goes_on, again, ir.Tuple(state)), result), first)


def hoisting(loop: ir.Let, invariants: Iterable[Expr]) -> Expr:
    """A shared node is computed where it is used, which for these would be in every iteration."""
    hoisted = {x: ir.Var("outer", x.checked_type) for x in invariants if not isinstance(x, ir.Var | ir.Constant)}
    whole = loop.with_children([loop.var, ir.substitute(loop.value, hoisted), loop.body])
    for value, variable in hoisted.items():
        whole = ir.Let(variable, value, whole)
    return whole
