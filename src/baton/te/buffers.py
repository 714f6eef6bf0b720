"""Tensors in memory, and calls that hand them to other functions."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from baton.base import dims, dtypes
from baton.base.dims import Dim, Shape, Size, Symbol
from baton.base.errors import ArgumentError
from baton.ir import loops
from baton.ir.loops import Expr
from baton.ir.te.formulas import checked_shape
from baton.ir.te.tensor import Call, Tensor
from baton.ir.te.variables import as_index, as_shape, as_size, as_value

_ACCESS = {"r": 1, "w": 2}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Buffer(Tensor):
    """Memory of its own, which is row-major; or a region of `base`, from the indices `origin` on.

    `strides` and `elem_offset` count elements. A declared buffer has no strides unless it is given some.
    """

    storage_scope: str = "global"
    strides: Shape = ()
    elem_offset: Size = 0
    offset_factor: int = 0
    base: Buffer | None = None
    origin: Shape = ()

    READ = 1
    WRITE = 2

    def scope(self) -> str:
        return self.storage_scope

    @property
    def data(self) -> Pointer:
        """The address from which `elem_offset` counts."""
        return Pointer("handle", 1, self, -self.elem_offset)

    def access_ptr(
        self, access_mask: int | str, ptr_type: str = "handle", content_lanes: int = 1, offset: Size = 0
    ) -> Pointer:
        """The address of the element `offset` places after the first. `access_mask` is "r", "w" or "rw"."""
        if isinstance(access_mask, str) and not set(access_mask) <= _ACCESS.keys():
            raise ArgumentError(f'an access is "r", "w" or "rw", not {access_mask!r}')
        mask = sum(_ACCESS[letter] for letter in set(access_mask)) if isinstance(access_mask, str) else access_mask
        return Pointer("handle", 1, self, as_size(offset), mask)

    def vload(self, begin: Any, dtype: str | None = None) -> Expr:
        if dtype not in (None, self.dtype):
            raise ArgumentError(f"{self.name} holds {self.dtype}, not {dtype}; vectors come from vectorized loops")
        return self[begin]

    def vstore(self, begin: Any, value: Any) -> Any:
        from baton.te.statements import BufferStore

        stored = loops.const(value, self.dtype) if isinstance(value, int | float) else as_value(value)
        indices = tuple(map(as_index, begin if isinstance(begin, tuple | list) else [begin]))
        if len(indices) != self.ndim:
            raise ArgumentError(f"{self.name} has {self.ndim} axes, and is given {len(indices)} indices")
        return BufferStore(self, stored.astype(self.dtype), indices)

    def region(self, origin: Sequence[Size], shape: Sequence[Size]) -> Buffer:
        """The part from `origin` on. `shape` is that of its last axes; any before them have one element."""
        return Buffer(
            as_shape(shape),
            self.dtype,
            self.name,
            storage_scope=self.storage_scope,
            strides=self.strides[self.ndim - len(shape) :],
            elem_offset=dims.flatten(origin, self.shape),
            base=self,
            origin=tuple(origin),
        )

    def format_with(self, to_text: Callable[[Any], str]) -> str:
        if self.base is None:
            return self.name
        extents = (1,) * (len(self.origin) - self.ndim) + self.shape
        ranges = (
            f"{to_text(i)}:{to_text(i + n)}" if n != 1 else to_text(i)
            for i, n in zip(self.origin, extents, strict=True)
        )
        return f"{self.name}[{', '.join(ranges)}]"


@dataclass(frozen=True, eq=False, repr=False)
class Pointer(Expr):
    """The address of the element `offset` places after the first of `buffer`. `access` is READ, WRITE or both."""

    buffer: Buffer
    offset: Size
    access: int = Buffer.READ | Buffer.WRITE

    def format_with(self, to_text: Callable[[Any], str]) -> str:
        return self.buffer.name if self.offset == 0 else f"{self.buffer.name} + {to_text(self.offset)}"


@dataclass(frozen=True)
class Text:
    """A string among the arguments of a call."""

    value: str

    def __repr__(self) -> str:
        return json.dumps(self.value)


def row_major(shape: Sequence[Size]) -> Shape:
    return tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape)))


def allocation(shape: Sequence[Size], dtype: str, name: str, scope: str = "") -> Buffer:
    return Buffer(as_shape(shape), dtype, name, storage_scope=scope or "global", strides=row_major(shape))


def decl_buffer(
    shape: Any,
    dtype: str | None = None,
    name: str = "buffer",
    data: None = None,
    strides: Sequence[Size] | None = None,
    elem_offset: Size | None = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
) -> Buffer:
    """What an extern or an intrinsic expects of an operand. The variables in it take the values of the real one."""
    if data is not None:
        raise ArgumentError("a declared buffer gets its memory from the tensor that it is bound to, not from `data`")
    sizes = checked_shape(shape, name)
    if strides and len(strides) != len(sizes):
        raise ArgumentError(f"{name} has {len(sizes)} axes and {len(strides)} strides")
    if elem_offset is None:
        elem_offset = Symbol.fresh(f"{name}_elem_offset") if offset_factor else 0
    return Buffer(
        sizes,
        dtypes.name_of(dtype or "float32"),
        name,
        storage_scope=scope or "global",
        strides=as_shape(strides or ()),
        elem_offset=elem_offset,
        offset_factor=offset_factor if isinstance(offset_factor, int) else 1,
    )


def _argument(value: Any) -> Any:
    if isinstance(value, str):
        return Text(value)
    if isinstance(value, Buffer):
        return value
    if isinstance(value, Tensor):
        raise ArgumentError(f"a call takes a buffer, not the tensor {value.name}; te.extern gives its function those")
    return as_value(value) if not isinstance(value, Dim) else loops.const(value, "int32")


def call_packed(*args: Any, span: object = None) -> Call:
    """Call the Python function that is registered under the name `args[0]`. It gets an NDArray for a buffer."""
    if not args or not isinstance(args[0], str):
        raise ArgumentError("the first argument of a call is the name of the function")
    return Call("int32", 1, "call_packed", tuple(map(_argument, args)))


def call_extern(dtype: str, func_name: str, *args: Any, span: object = None) -> Call:
    """Call a C function. A number is passed in its element type, which for a size is int32."""
    return Call(dtype, 1, "call_extern", call_packed(func_name, *args).args)
