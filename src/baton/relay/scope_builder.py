"""Writing lets and ifs as statements."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from baton.base.errors import BatonError
from baton.ir import Expr, If, Let, Type, Var

__all__ = ["ScopeBuilder"]


@dataclass
class _Block:
    bindings: list[tuple[Var, Expr]] = field(default_factory=list)
    result: Expr | None = None
    open_if: tuple[Expr, Expr] | None = None  # The condition and first branch of an if that awaits its else.

    def finish(self) -> Expr:
        if self.result is None:
            raise BatonError("an if_scope has no else_scope" if self.open_if else "a scope has no result; call ret")
        body = self.result
        for variable, value in reversed(self.bindings):
            body = Let(variable, value, body)
        return body


class ScopeBuilder:
    """Each scope is some calls of `let`, and then either `ret` or an `if_scope` with its `else_scope`."""

    def __init__(self) -> None:
        self._blocks = [_Block()]

    def let(self, var: str | Var | tuple[str, Type], value: Expr) -> Var:
        """Bind a variable, which may be given as a name or as a name and a type."""
        variable = var if isinstance(var, Var) else Var(var) if isinstance(var, str) else Var(*var)
        self._blocks[-1].bindings.append((variable, value))
        return variable

    def ret(self, value: Expr) -> None:
        if self._blocks[-1].result is not None or self._blocks[-1].open_if:
            raise BatonError("this scope already has its result")
        self._blocks[-1].result = value

    @contextmanager
    def if_scope(self, cond: Expr) -> Iterator[None]:
        if self._blocks[-1].result is not None or self._blocks[-1].open_if:
            raise BatonError("this scope already has its result")
        self._blocks.append(_Block())
        yield
        branch = self._blocks.pop().finish()
        self._blocks[-1].open_if = cond, branch

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        outer = self._blocks[-1]
        if not outer.open_if:
            raise BatonError("an else_scope must follow an if_scope")
        self._blocks.append(_Block())
        yield
        outer.result, outer.open_if = If(*outer.open_if, self._blocks.pop().finish()), None

    def type_of(self, expr: Expr) -> Type:
        return expr.checked_type

    def get(self) -> Expr:
        if len(self._blocks) > 1:
            raise BatonError("get is called inside a scope that is still open")
        return self._blocks[0].finish()
