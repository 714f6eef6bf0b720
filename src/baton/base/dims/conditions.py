"""Facts about symbolic sizes that cannot be settled until the model is given its inputs.

Type rules ask `same` and `at_least`. What may be true passes, and the compiler records it to check at run time.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from baton.base.dims.polynomials import ANY, Size, Symbol, evaluate
from baton.base.dims.proving import nonnegative


@dataclass(frozen=True)
class Condition:
    left: Size
    relation: str  # "==" or ">=".
    right: Size

    def holds(self, values: Mapping[Symbol, int]) -> bool:
        difference = evaluate(self.left, values) - evaluate(self.right, values)
        return difference == 0 if self.relation == "==" else difference >= 0

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


_assumed: ContextVar[list[Condition] | None] = ContextVar("assumed", default=None)


@contextmanager
def recording() -> Iterator[list[Condition]]:
    conditions: list[Condition] = []
    token = _assumed.set(conditions)
    try:
        yield conditions
    finally:
        _assumed.reset(token)


def _assume(condition: Condition) -> bool:
    if (conditions := _assumed.get()) is not None:
        conditions.append(condition)
    return True


def same(a: Size, b: Size) -> bool:
    """Whether `a == b` may hold."""
    if a == b or a is ANY or b is ANY:
        return True
    return not nonnegative(a - b - 1) and not nonnegative(b - a - 1) and _assume(Condition(a, "==", b))


def at_least(a: Size, b: Size) -> bool:
    """Whether `a >= b` may hold."""
    if a is ANY or b is ANY or nonnegative(a - b):
        return True
    return not nonnegative(b - a - 1) and _assume(Condition(a, ">=", b))
