"""A loop builder that understands tensors: reading one loads it if it is in memory, and otherwise computes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from baton.base import dims
from baton.base.dims import Shape, Size, Symbol
from baton.base.target import Target
from baton.ir import loops
from baton.ir.loops import Buffer, Builder, Expr
from baton.ir.te.rewriting import rebuilt
from baton.ir.te.tensor import Extern, Read, Reduce, Tensor

# Receives each element of a result: its indices and its value. A fused epilogue goes here.
Sink = Callable[[Shape, Expr], None]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Memory(Tensor):
    """A tensor in memory. Assigning to an element emits a store, which converts the value to its element type."""

    kernel: KernelBuilder

    def __setitem__(self, indices: Size | Expr | Sequence[Size | Expr], value: loops.Value) -> None:
        positions = indices if isinstance(indices, Sequence) else (indices,)
        self.kernel.write(self, list(map(self.kernel.position, positions)), loops.const(value, self.dtype))


class KernelBuilder(Builder):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self._memory: dict[Tensor, tuple[Buffer, Shape, Size]] = {}
        self._pinned: dict[Tensor, Expr] = {}

    def parallel(self, shape: Sequence[Size], work: Size) -> Iterator[Shape]:
        return self.grid(shape) if self.target.scalar else super().parallel(shape, work)

    def interleaved(self, count: int) -> Iterator[int]:
        return iter(range(count)) if self.target.scalar else super().interleaved(count)

    def view(
        self, buffer: Buffer, shape: Sequence[Size], strides: Sequence[Size] | None = None, origin: Size = 0
    ) -> Memory:
        """`buffer` as a tensor: row-major, unless `strides` say otherwise. Its first element would be at `origin`."""
        tensor = Memory(tuple(shape), buffer.dtype, buffer.name, kernel=self)
        strides = strides or [dims.product(shape[i + 1 :]) for i in range(len(shape))]
        self._memory[tensor] = buffer, tuple(strides), origin
        return tensor

    def scratch(self, shape: Sequence[Size], dtype: str, *, stack: bool = False) -> Memory:
        return self.view(self.allocate(dtype, dims.product(shape), stack=stack), shape)

    def stored_as(self, tensor: Tensor, copy: Tensor) -> None:
        """From now on, read `tensor` from the memory of `copy`."""
        self._memory[tensor] = self._memory[copy]

    def is_stored(self, tensor: Tensor) -> bool:
        return tensor in self._memory or tensor in self._pinned

    def write(self, tensor: Tensor, indices: Sequence[Size], value: Expr) -> None:
        self.store(*self.address(tensor, indices), value)

    def assign_element(self, element: Expr, value: Expr) -> None:
        """`element` reads a tensor in memory; write `value` there."""
        assert isinstance(element, Read)
        self.write(element.tensor, list(map(self.position, element.indices)), value)

    def sink(self, tensor: Tensor) -> Sink:
        return lambda indices, value: self.write(tensor, indices, value)

    def address(self, tensor: Tensor, indices: Sequence[Size]) -> tuple[Buffer, Size]:
        buffer, strides, origin = self._memory[tensor]
        return buffer, dims.dot((origin, *indices), (1, *strides))

    @contextmanager
    def pinned(self, tensor: Tensor, value: Expr) -> Iterator[None]:
        """Inside, the one element of `tensor` that is read is `value`."""
        self._pinned[tensor] = value
        yield
        del self._pinned[tensor]

    def inline(self, expr: Expr, values: Mapping[Symbol, Size]) -> Expr:
        """`expr` in the loop language, with `values` for its symbols."""
        return _Inliner(self, {}).expr(expr, values, {})

    def _resolve(self, expr: Expr) -> Expr:
        return self.inline(expr, {})


class _Inliner:
    def __init__(self, kernel: KernelBuilder, elements: dict[tuple[Tensor, Shape], Expr]) -> None:
        self._kernel, self._elements = kernel, elements

    def expr(self, expr: Expr, values: Mapping[Symbol, Size], done: dict[Expr, Expr]) -> Expr:
        if isinstance(expr, Reduce | Extern):
            raise AssertionError("a reduction or an extern must be stored before it is read")
        if expr not in done:
            done[expr] = rebuilt(expr, lambda operand: self.expr(operand, values, done), values, self._read)
        return done[expr]

    def _read(self, tensor: Tensor, indices: Sequence[Size | Expr]) -> Expr:
        if tensor in self._kernel._pinned:
            return self._kernel._pinned[tensor]
        bound: list[tuple[Symbol, Expr]] = []
        positions: list[Size] = []
        for index, extent in zip(indices, tensor.shape, strict=True):
            if isinstance(index, Expr):
                bound.append((Symbol.fresh("position", extent), index.astype("int64")))
            positions.append(bound[-1][0] if isinstance(index, Expr) else index)
        key = tensor, tuple(positions)
        if key not in self._elements:
            if tensor.body is None or tensor in self._kernel._memory:
                self._elements[key] = self._kernel.load(*self._kernel.address(tensor, positions))
            else:
                self._elements[key] = self.expr(tensor.body, dict(zip(tensor.axes, positions, strict=True)), {})
        result = self._elements[key]
        for symbol, position in bound:
            result = loops.Bind(result.dtype, result.lanes, symbol, position, result)
        return result
