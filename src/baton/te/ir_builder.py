"""Writing the statements of an extern or an intrinsic as Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from baton.base import dims, dtypes
from baton.base.dims import Size, Symbol
from baton.base.errors import ArgumentError, ScheduleError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te.formulas import checked_shape
from baton.ir.te.variables import IterVar, as_index, as_value
from baton.te import statements
from baton.te.buffers import Buffer, allocation
from baton.te.statements import ForKind, Stmt, as_statement, sequence

_KINDS = {"serial": ForKind.SERIAL, "parallel": ForKind.PARALLEL, "vectorize": ForKind.VECTORIZED}
_KINDS |= {"unroll": ForKind.UNROLLED}

Opening = Callable[[Stmt], Stmt]  # Takes the rest of its block.


class BufferVar:
    """Assigning to an element emits a store. One index counts through all the axes."""

    def __init__(self, builder: IRBuilder, buffer: Buffer) -> None:
        self._builder, self._buffer, self.dtype = builder, buffer, buffer.dtype

    def asobject(self) -> Buffer:
        return self._buffer

    def _indices(self, index: Any) -> Sequence[Size | Expr]:
        if isinstance(index, tuple | list):
            return index
        flat: Any = as_index(index)
        shape = self._buffer.shape
        if not isinstance(flat, Expr):
            return dims.unflatten(flat, shape)
        rows = [
            flat // dims.product(shape[axis + 1 :]) if axis + 1 < len(shape) else flat for axis in range(len(shape))
        ]
        return [row % size if axis else row for axis, (row, size) in enumerate(zip(rows, shape, strict=True))]

    def __getitem__(self, index: Any) -> Expr:
        return self._buffer(*self._indices(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._builder.emit(self._buffer.vstore(self._indices(index), value))


class IRBuilder:
    def __init__(self) -> None:
        self._blocks: list[list[Stmt | Opening]] = [[]]

    def emit(self, stmt: Stmt | Expr) -> None:
        self._blocks[-1].append(as_statement(stmt))

    def _close(self) -> Stmt:
        rest: list[Stmt] = []
        for each in reversed(self._blocks.pop()):
            rest = [each, *rest] if isinstance(each, Stmt) else [each(sequence(rest))]
        return sequence(rest)

    @contextmanager
    def _scope(self, wrap: Opening, value: Any = None) -> Iterator[Any]:
        self._blocks.append([])
        yield value
        self.emit(wrap(self._close()))

    def new_scope(self) -> Any:
        """What is allocated inside lasts only to its end."""
        return self._scope(lambda body: body)

    def for_range(self, begin: Any, end: Any, name: str = "i", dtype: str = "int32", kind: str = "serial") -> Any:
        """`with ib.for_range(0, n) as i:`. The bounds may be data. `kind`: "parallel", "vectorize" or "unroll"."""
        if kind not in _KINDS:
            raise ArgumentError(f"a loop is one of {', '.join(_KINDS)}, not {kind!r}")
        start: Any = as_index(begin)
        start = self.let(name, start) if isinstance(start, Expr) else start
        count = as_index(end - start)
        extent = Symbol.fresh(f"{name}_count", dims.ANY) if isinstance(count, Expr) else count
        counter = IterVar(name, extent)

        def wrap(body: Stmt) -> Stmt:
            loop = statements.For(counter, extent, body, _KINDS[kind])
            return statements.LetStmt(extent, loops.maximum(count, 0), loop) if isinstance(count, Expr) else loop  # type: ignore[arg-type]

        return self._scope(wrap, start + counter)

    def while_loop(self, condition: Any) -> Any:
        return self._scope(lambda body: statements.While(as_value(condition).astype("bool"), body))

    def if_scope(self, cond: Any) -> Any:
        return self._scope(lambda body: statements.IfThenElse(as_value(cond).astype("bool"), body))

    def else_scope(self) -> Any:
        choice = self._blocks[-1].pop() if self._blocks[-1] else None
        if not isinstance(choice, statements.IfThenElse) or choice.else_case is not None:
            raise ScheduleError("else_scope must come right after an if_scope")
        return self._scope(lambda body: replace(choice, else_case=body))

    def scope_attr(self, node: object, attr_key: str, value: Any) -> None:
        """A note on the rest of the block."""
        if attr_key == "thread_extent":
            raise ScheduleError("a builder cannot launch threads; use for_range with kind='parallel'")
        self._blocks[-1].append(lambda body: statements.AttrStmt(attr_key, value, body))

    def allocate(
        self, dtype: str, shape: Any, name: str = "buf", axis_separators: None = None, scope: str = ""
    ) -> BufferVar:
        """Uninitialized memory for the rest of the block."""
        buffer = allocation(checked_shape(shape, name), dtypes.name_of(dtype), name, scope)
        self._blocks[-1].append(lambda body: statements.Allocate(buffer, body))
        return BufferVar(self, buffer)

    def let(self, var_name: str, value: Any) -> Any:
        """`value` as it is now, whatever is stored later."""
        if isinstance(value, int | dims.Dim):
            return value
        cell = self.allocate(as_value(value).dtype, (), var_name, scope="local")
        cell[()] = value
        return cell[()]

    def buffer_ptr(self, buf: Buffer) -> BufferVar:
        return BufferVar(self, buf)

    def likely(self, expr: Any) -> Any:
        return expr

    def get(self) -> Stmt:
        if len(self._blocks) != 1:
            raise ScheduleError("get() is called inside a scope that is still open")
        statement = self._close()
        self._blocks.append([])
        return statement


def create() -> IRBuilder:
    return IRBuilder()
