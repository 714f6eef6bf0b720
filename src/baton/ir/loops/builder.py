"""Writing loop code as Python: `for i in b.loop(n): ...` emits a loop around whatever its body emits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from baton.base import dims
from baton.base.dims import Shape, Size, Symbol
from baton.ir.loops.expr import Buffer, Const, Expr, FirstLanes, Load, Value, Var, checked, const, less, maximum, select
from baton.ir.loops.stmt import (
    Allocate,
    Assign,
    Block,
    For,
    Function,
    If,
    Interleaved,
    Let,
    Prefetch,
    Stmt,
    Store,
    While,
)
from baton.ir.loops.vectorize import Lanes, Vectorizer

_TASK_WORK = 16_384  # Element operations that outweigh the cost of handing a task to another thread.
_ALIGNMENT = 64


class Builder:
    """Collects the statements of one function.

    Inside `vectors`, the body is written for one element and runs for a vector of them.
    """

    def __init__(self) -> None:
        self._blocks: list[Block] = [[]]
        self._lanes: Lanes | None = None
        self._scratch: list[Buffer] = []
        self._thread_bytes: Size = 0
        self._in_parallel = False

    def finish(self, buffers: Sequence[Buffer], sizes: Sequence[Symbol]) -> Function:
        [body] = self._blocks
        return Function(tuple(buffers), tuple(sizes), body, tuple(self._scratch), self._thread_bytes)

    def emit(self, statement: Stmt) -> None:
        self._blocks[-1].append(statement)

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        self._blocks.append(block)
        yield
        self._blocks.pop()

    @contextmanager
    def trial(self) -> Iterator[Block]:
        """What is emitted inside goes to a block that is no part of the function."""
        block: Block = []
        with self._inside(block):
            yield block

    # Control flow.

    def loop(self, extent: Size) -> Iterator[Size]:
        if isinstance(extent, int) and extent <= 1:
            yield from range(extent)
            return
        loop = For(Symbol.fresh("i", extent), extent, [])
        self.emit(loop)
        with self._inside(loop.body):
            yield loop.counter

    def between(self, start: Size | Expr, stop: Size | Expr) -> Iterator[Size]:
        """`range(start, stop)`, where either may be data. `start` must not be negative."""
        first = self.position(start)
        count = self.position(maximum(stop.astype("int64") - first, 0)) if isinstance(stop, Expr) else stop - first
        for i in self.loop(count):
            yield first + i

    def grid(self, shape: Sequence[Size], unroll: int = 0) -> Iterator[Shape]:
        """Nested loops. The innermost are written out, as far as that makes at most `unroll` copies of the body."""
        if not shape:
            yield ()
            return
        first, copies = shape[0], dims.product(shape)
        written_out = isinstance(copies, int) and copies <= unroll
        for i in range(first) if written_out and isinstance(first, int) else self.loop(first):
            for rest in self.grid(shape[1:], unroll):
                yield (i, *rest)

    def interleaved(self, count: int) -> Iterator[int]:
        """Copies of a body that do not depend on each other. A long chain of operations alone leaves the ports idle."""
        statement = Interleaved([[] for _ in range(count)])
        self.emit(statement)
        for number, block in enumerate(statement.blocks):
            with self._inside(block):
                yield number

    def tasks(self, shape: Sequence[Size]) -> Iterator[Shape]:
        """One task for each point of `shape`, shared out among the threads."""
        assert not self._in_parallel, "parallel loops do not nest"
        count = dims.product(shape)
        if count == 0:
            return
        loop = For(Symbol.fresh("task", count), count, [], parallel=True)
        self.emit(loop)
        self._in_parallel = True
        with self._inside(loop.body):
            yield dims.unflatten(loop.counter if count != 1 else 0, shape)
        self._in_parallel = False

    def parallel(self, shape: Sequence[Size], work: Size) -> Iterator[Shape]:
        """Every point of `shape`, each costing about `work` operations, in tasks that are worth a thread's while."""
        count, grain = dims.product(shape), dims.maximum(_TASK_WORK // dims.maximum(work, 1), 1)
        if self._in_parallel or dims.nonnegative(grain - count):
            yield from self.grid(shape)
        elif grain == 1:
            yield from self.tasks(shape)
        elif isinstance(shape[-1], int) and isinstance(grain, int) and shape[-1] <= grain:
            for outer in self.parallel(shape[:-1], work * shape[-1]):
                for last in self.loop(shape[-1]):
                    yield (*outer, last)
        elif len(shape) > 1 and shape[-2] != 1 and not isinstance(shape[-1], int):
            *leading, rows, row = shape  # A row may turn out short, and a task then takes several.
            height = dims.maximum(grain // dims.maximum(row, 1), 1)
            for *prefix, band, chunk in self.tasks([*leading, dims.ceildiv(rows, height), dims.ceildiv(row, grain)]):
                for j in self.loop(dims.minimum(height, rows - band * height)):
                    for i in self.loop(dims.minimum(grain, row - chunk * grain)):
                        yield (*prefix, band * height + j, chunk * grain + i)
        else:
            for *prefix, chunk in self.tasks([*shape[:-1], dims.ceildiv(shape[-1], grain)]):
                for i in self.loop(dims.minimum(grain, shape[-1] - chunk * grain)):
                    yield (*prefix, chunk * grain + i)

    def vectors(self, extent: Size, lanes: int, unroll: int = 0) -> Iterator[Size]:
        """Every position below `extent`, `lanes` at a time. The last, partial vector gets a masked copy of the body."""
        whole, rest = extent // lanes, extent % lanes
        for (i,) in self.grid([whole], unroll):
            for lane in self.vector(lanes):
                yield i * lanes + lane
        for _ in self.when(less(0, rest)):
            for lane in self.vector(lanes, rest):
                yield whole * lanes + lane

    @staticmethod
    def piece(total: Size, size: Size, number: Size, lanes: int = 1) -> Size:
        """The length of piece `number`, when `total` is cut into pieces of `size`, a multiple of `lanes`.

        It is written as a multiple of `lanes` where it is one, so that `vectors` emits no tail for it.
        """
        if total % size == 0:
            return size
        unit = lanes if total % lanes == 0 else 1
        return unit * dims.minimum(size // unit, total // unit - number * (size // unit))

    def vector(self, lanes: int, active: Size | None = None) -> Iterator[Size]:
        """One vector, of which the first `active` lanes (at least one) take part. Yields the lane number."""
        assert self._lanes is None, "vector loops do not nest"
        if lanes == 1:
            yield 0
            return
        mask = None if active is None or active == lanes else FirstLanes("bool", lanes, active)
        self._lanes = Lanes(Symbol.fresh("lane", active if isinstance(active, int) else lanes), lanes, mask)
        yield self._lanes.symbol
        self._lanes = None

    def when(self, condition: Expr) -> Iterator[None]:
        """`for _ in b.when(c):` is an `if`, whose body is not even built when `c` is known to be false."""
        condition = self._prepare(condition)
        if isinstance(condition, Const):
            if condition.value:
                yield None
            return
        assert condition.lanes == 1
        statement = If(condition, [], [])
        self.emit(statement)
        with self._inside(statement.then):
            yield

    def either(self, condition: Expr) -> Iterator[bool]:
        """An `if` with an `else`: the body is built once with True and once with False."""
        condition = self._prepare(condition)
        if isinstance(condition, Const):
            yield bool(condition.value)
            return
        assert condition.lanes == 1
        statement = If(condition, [], [])
        self.emit(statement)
        for holds, block in ((True, statement.then), (False, statement.otherwise)):
            with self._inside(block):
                yield holds

    def check(self, value: Expr, ok: Expr, fault: str) -> Var:
        """`value`. Unless `ok` holds, the function stops here and reports `fault`, with `value` for `{}`."""
        return self.variable(checked(value, ok, fault))

    @contextmanager
    def while_(self, condition: Expr) -> Iterator[None]:
        statement = While(self._prepare(condition), [])
        self.emit(statement)
        with self._inside(statement.body):
            yield

    # Memory.

    def allocate(self, dtype: str, size: Size, *, stack: bool = False) -> Buffer:
        return self.provide(Buffer("scratch", dtype, size), stack=stack)

    def provide(self, buffer: Buffer, *, stack: bool = False) -> Buffer:
        """Uninitialized memory: private to the thread inside a parallel loop, shared by all outside one."""
        if stack:
            self.emit(Allocate(buffer, "stack"))
        elif self._in_parallel:
            self.emit(Allocate(buffer, "thread", self._thread_bytes))
            self._thread_bytes += dims.ceildiv(buffer.bytes, _ALIGNMENT) * _ALIGNMENT
        else:
            self._scratch.append(buffer)
        return buffer

    def load(self, buffer: Buffer, offset: Size) -> Expr:
        return Load(buffer.dtype, 1, buffer, offset)

    def store(self, buffer: Buffer, offset: Size, value: Expr) -> None:
        value = self._resolve(value.astype(buffer.dtype))
        self.emit(Vectorizer(self._lanes).store(buffer, offset, value) if self._lanes else Store(buffer, offset, value))

    def prefetch(self, buffer: Buffer, offset: Size, *, near: bool = False) -> None:
        self.emit(Prefetch(buffer, offset, near))

    # Variables.

    def variable(self, value: Expr, lanes: int = 1) -> Var:
        """Evaluate `value` here and now, into a variable of at least `lanes` lanes."""
        value = self._prepare(value)
        variable = Var(value.dtype, max(lanes, value.lanes))
        self.emit(Assign(variable, value))
        return variable

    def counter(self, start: Size | Expr = 0) -> Var:
        """A variable that can hold any size."""
        return self.variable(const(start, "int64").astype("int64"))

    def position(self, value: Size | Expr) -> Size:
        """Evaluate an integer that is not negative, here and now, for use as an index or an extent."""
        if not isinstance(value, Expr):
            return value
        statement = Let(Symbol.fresh("position"), self._prepare(value.astype("int64")))
        assert statement.value.lanes == 1
        self.emit(statement)
        return statement.symbol

    def assign(self, variable: Var, value: Value) -> None:
        """Change a variable. Lanes that are masked off keep their values."""
        value = self._prepare(const(value, variable.dtype))
        if self._lanes and self._lanes.mask and variable.lanes > 1:
            value = select(self._lanes.mask, value, variable)
        assert value.dtype == variable.dtype and value.lanes in (1, variable.lanes)
        self.emit(Assign(variable, value))

    def _prepare(self, expr: Expr) -> Expr:
        expr = self._resolve(expr)
        return Vectorizer(self._lanes).value(expr) if self._lanes else expr

    def _resolve(self, expr: Expr) -> Expr:
        """Lets a subclass accept expressions of its own, by reducing them to the loop language."""
        return expr
