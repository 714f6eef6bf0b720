"""Statements and functions of the loop language."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from baton.base.dims import Size, Symbol
from baton.ir.loops.expr import Buffer, Expr, Var

Block: TypeAlias = "list[Stmt]"


class Stmt:
    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Store(Stmt):
    buffer: Buffer
    offset: Size
    value: Expr
    lanes: int = 1
    mask: Expr | None = None


@dataclass(frozen=True, eq=False)
class Scatter(Stmt):
    buffer: Buffer
    offsets: Expr
    value: Expr
    mask: Expr | None = None


@dataclass(frozen=True, eq=False)
class Assign(Stmt):
    variable: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class Let(Stmt):
    """For the rest of the block, `symbol` stands for the int64 `value`, which must not be negative."""

    symbol: Symbol
    value: Expr


@dataclass(frozen=True, eq=False)
class Prefetch(Stmt):
    """A hint to bring a line into the outer caches, or if `near` the innermost. It may lie outside the buffer."""

    buffer: Buffer
    offset: Size
    near: bool = False


@dataclass(frozen=True, eq=False)
class Allocate(Stmt):
    """Memory for the rest of the block: on the stack, or at `offset` in the memory of the thread that runs it."""

    buffer: Buffer
    scope: Literal["stack", "thread"]
    offset: Size = 0


@dataclass(frozen=True, eq=False)
class For(Stmt):
    """Run `body` with `counter` from 0 to `extent - 1`. A parallel body sees no variable of the outer blocks."""

    counter: Symbol
    extent: Size
    body: Block
    parallel: bool = False


@dataclass(frozen=True, eq=False)
class While(Stmt):
    condition: Expr
    body: Block


@dataclass(frozen=True, eq=False)
class If(Stmt):
    condition: Expr
    then: Block
    otherwise: Block


@dataclass(frozen=True, eq=False)
class Interleaved(Stmt):
    """Blocks none of which reads what another writes. Their instructions may take turns. Only for LLVM's back end."""

    blocks: list[Block]


@dataclass(frozen=True, eq=False)
class Invoke(Stmt):
    """Call a kernel, each of whose buffers is a byte offset into one of the caller's. A fault in it names `step`."""

    kernel: str
    buffers: tuple[tuple[Buffer, Size], ...]
    sizes: tuple[Size, ...]
    step: int


@dataclass(frozen=True, eq=False)
class Function:
    """A kernel, or the program that calls the kernels. The caller supplies `buffers` and then `scratch`."""

    buffers: tuple[Buffer, ...]
    sizes: tuple[Symbol, ...]
    body: Block
    scratch: tuple[Buffer, ...] = ()
    thread_bytes: Size = 0
