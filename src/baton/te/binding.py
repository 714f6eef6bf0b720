"""Putting real buffers in the place of those that an extern or an intrinsic declared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from baton.base import dims
from baton.base.dims import Dim, Size, Symbol
from baton.base.errors import ScheduleError
from baton.ir.loops import Expr
from baton.ir.te import rewriting
from baton.ir.te.tensor import Call, Tensor
from baton.te.buffers import Buffer, Pointer, row_major
from baton.te.statements import Allocate, BufferStore, For, Stmt


class Binding:
    """`owner` names the extern or the intrinsic in errors. `values` has what its variables turned out to be."""

    def __init__(self, owner: str, values: Mapping[Symbol, Size] | None = None, free: bool = True) -> None:
        self.owner, self.values, self._free = owner, dict(values or {}), free
        self._regions: dict[Tensor, Buffer] = {}

    def match(self, declared: Size, actual: Size, what: str, free: bool = True) -> None:
        if free and isinstance(declared, Symbol) and declared != actual:
            self.values.setdefault(declared, actual)
        if (expected := dims.substitute(declared, self.values)) != actual:
            raise ScheduleError(f"{self.owner} expects {what} to be {expected}, and it is {actual}")

    def bind(self, declared: Buffer, memory: Buffer, origin: Sequence[Size], shape: Sequence[Size]) -> Buffer:
        """Let `declared` stand for the part of `memory` of this `shape`. Leading axes of one element may be lacking."""
        spare, name = len(shape) - declared.ndim, memory.name
        if spare < 0 or any(size != 1 for size in shape[:spare]) or declared.dtype != memory.dtype:
            raise ScheduleError(
                f"{self.owner} expects {declared.dtype}{dims.format_shape(declared.shape)}, "
                f"and is given {memory.dtype}{dims.format_shape(shape)} of {name}"
            )
        if declared.scope() not in ("global", memory.scope()):
            raise ScheduleError(f"{self.owner} expects {name} in the scope {declared.scope()}, not {memory.scope()}")
        part = memory.region(origin, shape[spare:])
        for axis, (size, actual) in enumerate(zip(declared.shape, part.shape, strict=True)):
            self.match(size, actual, f"the extent of axis {axis + spare} of {name}", self._free)
        for axis, (stride, actual) in enumerate(zip(declared.strides, part.strides, strict=False)):
            if part.shape[axis] != 1 or isinstance(stride, Symbol):
                self.match(stride, actual, f"the stride of axis {axis + spare} of {name}")
        if declared.offset_factor and part.elem_offset % declared.offset_factor != 0:
            raise ScheduleError(
                f"{self.owner} expects the offset in {name} to be a multiple of {declared.offset_factor}, "
                f"and it is {part.elem_offset}"
            )
        if isinstance(declared.elem_offset, Symbol):
            self.match(declared.elem_offset, part.elem_offset, f"the offset in {name}")
        self._regions[declared] = part
        return part

    def statement(self, statement: Stmt) -> Stmt:
        """A copy of `statement` that works on the real buffers."""
        changes: dict[str, Any] = {}
        if isinstance(statement, For):  # What is known of a counter must follow its extent.
            changes["extent"] = extent = dims.substitute(statement.extent, self.values)
            changes["loop_var"] = self.values[statement.loop_var] = Symbol.fresh(statement.loop_var.name, extent)
        elif isinstance(statement, Allocate):
            shape = tuple(dims.substitute(size, self.values) for size in statement.buffer.shape)
            changes["buffer"] = memory = replace(statement.buffer, shape=shape, strides=row_major(shape))
            self._regions[statement.buffer] = memory.region((0,) * len(shape), shape)
        elif isinstance(statement, BufferStore):
            place: Any = self._expr(statement.buffer(*statement.indices))
            changes |= {"buffer": place.tensor, "indices": place.indices}
        rest = (field.name for field in fields(statement) if field.name not in changes)
        return replace(statement, **changes, **{name: self._any(getattr(statement, name)) for name in rest})

    def _any(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._any, value))
        if isinstance(value, Dim):
            return dims.substitute(value, self.values)
        return (
            self.statement(value)
            if isinstance(value, Stmt)
            else self._expr(value)
            if isinstance(value, Expr)
            else value
        )

    def _expr(self, expr: Expr) -> Expr:
        return rewriting.substitute(expr, self.values, self.read, self._address)

    def _region(self, declared: Tensor) -> Buffer:
        if declared not in self._regions:
            raise ScheduleError(f"{self.owner} uses {declared.name}, which is not one of the buffers that it is given")
        return self._regions[declared]

    def read(self, declared: Tensor, indices: Sequence[Any]) -> Expr:
        part = self._region(declared)
        assert part.base is not None
        steps = [*[0] * (len(part.origin) - len(indices)), *indices]
        return part.base(
            *(step if start == 0 else start + step for start, step in zip(part.origin, steps, strict=True))
        )

    def _address(self, node: Expr) -> Expr:
        if isinstance(node, Call):
            return replace(node, args=tuple(self._region(a) if isinstance(a, Buffer) else a for a in node.args))
        if not isinstance(node, Pointer):
            return node
        part = self._region(node.buffer)
        gaps = (
            size != 1 and a != b for size, a, b in zip(part.shape, part.strides, row_major(part.shape), strict=True)
        )
        if not node.buffer.strides and any(gaps):
            raise ScheduleError(
                f"{self.owner} takes {part.name} to be contiguous, "
                f"and its strides are {dims.format_shape(part.strides)}; declare its buffer with strides"
            )
        return replace(node, buffer=part.base, offset=part.elem_offset + dims.substitute(node.offset, self.values))  # type: ignore[arg-type]
