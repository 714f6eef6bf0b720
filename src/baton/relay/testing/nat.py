"""The natural numbers of `nat.rly`, to and from Python's."""

from typing import Any

from baton.ir import Expr
from baton.relay.prelude import Prelude
from baton.runtime.values import ConstructorValue

__all__ = ["count", "make_nat_expr", "make_nat_value"]


def count(prelude: Prelude, n: Any) -> int:
    total = 0
    while n.fields:
        total, n = total + 1, n.fields[0]
    return total


def make_nat_value(prelude: Prelude, n: int) -> ConstructorValue:
    _, zero, successor = prelude.mod.get_type("nat")
    value = ConstructorValue(zero.tag, [], zero)
    for _ in range(n):
        value = ConstructorValue(successor.tag, [value], successor)
    return value


def make_nat_expr(prelude: Prelude, n: int) -> Expr:
    _, zero, successor = prelude.mod.get_type("nat")
    expr: Expr = zero()
    for _ in range(n):
        expr = successor(expr)
    return expr
