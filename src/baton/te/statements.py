"""A schedule once it is lowered: loops over buffers that still have their axes, scopes and pragmas.

It is what `te.lower` shows, what `te.extern` and intrinsics are written in, and what an accelerator is built from.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any

from baton.base.dims import Condition, Size, Symbol
from baton.base.errors import ArgumentError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te.rewriting import post_order
from baton.ir.te.tensor import Tensor
from baton.ir.te.variables import IterVar
from baton.te.buffers import Buffer


class ForKind(IntEnum):
    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


@dataclass(frozen=True, eq=False, repr=False)
class Stmt:
    @property
    def children(self) -> tuple[Stmt, ...]:
        return tuple(value for field in fields(self) if isinstance(value := getattr(self, field.name), Stmt))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return tuple(value for field in fields(self) if isinstance(value := getattr(self, field.name), Expr))

    def __repr__(self) -> str:
        from baton.te.printer import statement_text

        return statement_text(self)


@dataclass(frozen=True, eq=False, repr=False)
class SeqStmt(Stmt):
    seq: tuple[Stmt, ...]

    @property
    def children(self) -> tuple[Stmt, ...]:
        return self.seq

    def __getitem__(self, index: int) -> Stmt:
        return self.seq[index]

    def __len__(self) -> int:
        return len(self.seq)


@dataclass(frozen=True, eq=False, repr=False)
class For(Stmt):
    """`loop_var` runs from 0 to `extent - 1`."""

    loop_var: Symbol
    extent: Size
    body: Stmt
    kind: ForKind = ForKind.SERIAL
    thread_binding: IterVar | None = None

    min = 0


@dataclass(frozen=True, eq=False, repr=False)
class While(Stmt):
    condition: Expr
    body: Stmt


@dataclass(frozen=True, eq=False, repr=False)
class IfThenElse(Stmt):
    condition: Expr
    then_case: Stmt
    else_case: Stmt | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Allocate(Stmt):
    """Uninitialized memory for `body`. It holds a part of the tensor `producer`, if a stage fills it."""

    buffer: Buffer
    body: Stmt
    producer: Tensor | None = None


@dataclass(frozen=True, eq=False, repr=False)
class AttrStmt(Stmt):
    """A note on `body`. That of `Stage.pragma(axis, "name", value)` has the key "pragma_name"."""

    attr_key: str
    value: Any
    body: Stmt


@dataclass(frozen=True, eq=False, repr=False)
class LetStmt(Stmt):
    """In `body`, `var` is what `value` was at the start. It is a symbol if the value serves as an extent."""

    var: loops.Var | Symbol
    value: Expr
    body: Stmt


@dataclass(frozen=True, eq=False, repr=False)
class BufferStore(Stmt):
    buffer: Buffer
    value: Expr
    indices: tuple[Size | Expr, ...]

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.value, self.buffer(*self.indices)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluate(Stmt):
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Builtin(Stmt):
    """The loops of one of Baton's own operators, such as a sort. They fill `buffer` with `tensor`."""

    tensor: Tensor
    buffer: Buffer
    inputs: tuple[tuple[Tensor, Buffer], ...]


@dataclass(frozen=True, eq=False, repr=False)
class PrimFunc:
    """`params` are the arguments, `outputs` those that it writes, and `conditions` what it needs of its sizes."""

    name: str
    params: tuple[Buffer | Symbol, ...]
    outputs: tuple[Buffer, ...]
    body: Stmt
    conditions: tuple[Condition, ...] = ()

    def script(self) -> str:
        from baton.te.printer import function_text

        return function_text(self)

    __repr__ = script


def sequence(statements: Sequence[Stmt]) -> Stmt:
    flat = [each for part in statements for each in (part.seq if isinstance(part, SeqStmt) else [part])]
    return flat[0] if len(flat) == 1 else SeqStmt(tuple(flat))


def as_statement(value: Any) -> Stmt:
    if isinstance(value, Expr):
        return Evaluate(value)
    if not isinstance(value, Stmt):
        raise ArgumentError(f"expected a statement or a call, such as ir_builder's get() gives, not {value!r}")
    return value


def descend(root: Stmt) -> Iterator[Stmt]:
    """Every statement, in the order of the text."""
    stack = [root]
    while stack:
        yield (statement := stack.pop())
        stack += statement.children[::-1]


def post_order_visit(stmt: Stmt | Expr, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` on every statement and expression, each after its parts."""
    stack: list[tuple[Stmt | Expr, bool]] = [(stmt, False)]
    while stack:
        node, is_ready = stack.pop()
        if isinstance(node, Stmt) and not is_ready:
            parts: list[Stmt | Expr] = [*node.expressions, *node.children]
            stack += [(node, True), *((part, False) for part in parts[::-1])]
            continue
        for each in post_order(node) if isinstance(node, Expr) else [node]:
            fvisit(each)
