"""Operators that cut a tensor into parts, or put tensors together."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from baton import dims, loops, te
from baton.dims import Shape, Size
from baton.dtypes import Array
from baton.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, operator
from baton.ops.base import Movement, Operator, axes_of, axis_of, common_dtype, replaced, require_shape, type_of

ENDLESS = 2**31 - 1  # Exporters write "to the end" as this or more.


class _Range(NamedTuple):
    start: Size
    step: int
    length: Size


def _slice(begin: Size, end: Size, step: int, size: Size) -> _Range:
    """Python's rules for a slice."""
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def position(index: Size) -> Size:
        if isinstance(index, int) and abs(index) >= ENDLESS and not isinstance(size, int):
            return high if index > 0 else low
        if not dims.nonnegative(index) and dims.nonnegative(-index) and dims.at_least(-index, 1):
            return dims.maximum(index + size, low)
        dims.at_least(index, 0)
        return dims.minimum(index, high)

    start, stop = position(begin), position(end)
    return _Range(start, step, dims.maximum(dims.ceildiv(stop - start if step > 0 else start - stop, abs(step)), 0))


@operator("strided_slice", Fusion.INJECTIVE)
class StridedSlice(Movement):
    """`data[begin:end:stride]` on each of `axes`, by default the leading ones.

    With `slice_mode="size"`, `end` holds lengths, -1 means all that is left, and `strides` is ignored.
    """

    begin: Shape
    end: Shape
    strides: tuple[int, ...] | None = None
    axes: tuple[int, ...] | None = None
    slice_mode: str = "end"

    def ranges(self, shape: Shape) -> list[_Range]:
        count = max(len(self.begin), len(self.end), len(self.strides or ()))
        if count > (len(shape) if self.axes is None else len(self.axes)) or 0 in (self.strides or ()):
            raise OpError("a slice needs one begin, one end and one non-zero stride for each of its axes")
        ranges = [_Range(0, 1, size) for size in shape]
        for i, axis in enumerate(range(count) if self.axes is None else axes_of(self.axes, len(shape))):
            step = self.strides[i] if i < len(self.strides or ()) and self.strides and self.slice_mode == "end" else 1
            first, last = (0, 2**63) if step > 0 else (-1, -(2**63))
            begin, end = self.begin[i] if i < len(self.begin) else first, self.end[i] if i < len(self.end) else last
            if self.slice_mode == "size":
                begin = _slice(begin, last, 1, shape[axis]).start
                end = begin + end if dims.nonnegative(end) else last
            ranges[axis] = _slice(begin, end, step, shape[axis])
        return ranges

    def infer(self, data: TensorType) -> TensorType:
        return TensorType([r.length for r in self.ranges(data.shape)], data.dtype)

    def compute(self, x: te.Tensor) -> te.Tensor:
        ranges = self.ranges(x.shape)
        shape = [r.length for r in ranges]
        return te.compute(shape, lambda *i: x[[r.start + j * r.step for r, j in zip(ranges, i, strict=True)]])

    def reference(self, x: Array) -> Array:
        for axis, (start, step, length) in enumerate(self.ranges(x.shape)):
            if (start, step, length) != (0, 1, x.shape[axis]):
                x = x.take(dims.evaluate(start, {}) + step * np.arange(dims.evaluate(length, {})), axis)
        return x

    def permuted(self, axes: tuple[int, ...]) -> Self | None:
        return self.replace(axes=[axes[axis] for axis in self.axes]) if self.axes else None


def slice_axis(data: Expr, axis: int, begin: Size, end: Size) -> Expr:
    return StridedSlice((begin,), (end,), axes=(axis,))(data)


@operator("split", Fusion.INJECTIVE)
class Split(Operator):
    """Cut `axis` into so many equal parts, or at the given positions."""

    indices_or_sections: int | Shape
    axis: int = 0

    def _parts(self, data: TensorType) -> list[StridedSlice]:
        size, cuts = data.shape[axis_of(self.axis, data.rank)], self.indices_or_sections
        if isinstance(cuts, int):
            if cuts < 1 or not dims.same(size % cuts, 0):
                raise OpError(f"axis {self.axis} has size {size}, which does not divide into {cuts} equal parts")
            cuts = tuple(size // cuts * i for i in range(1, cuts))
        return [StridedSlice((a,), (b,), axes=(self.axis,)) for a, b in pairwise((0, *cuts, 2**63 - 1))]

    def infer(self, data: TensorType) -> TupleType:
        return TupleType(part.infer(data) for part in self._parts(data))

    def expand(self, data: Expr) -> Expr:
        return Tuple(part(data) for part in self._parts(data.tensor_type))


@operator("concatenate", Fusion.INJECTIVE)
class Concatenate(Movement):
    axis: int = 0

    def infer(self, data: TupleType) -> TensorType:
        parts = [part for part in data.fields if isinstance(part, TensorType)]
        if not parts or len(parts) != len(data.fields):
            raise OpError("data must be a tuple of one or more tensors")
        axis = axis_of(self.axis, parts[0].rank)
        for number, part in enumerate(parts):
            size = part.shape[axis] if part.rank > axis else 0
            require_shape(f"tensor {number}", part, replaced(parts[0].shape, axis, size))
        columns = zip(*(part.shape for part in parts), strict=True)
        shape = [next((size for size in sizes if isinstance(size, int)), sizes[0]) for sizes in columns]
        return TensorType(replaced(shape, axis, sum(part.shape[axis] for part in parts)), common_dtype(*parts))

    def compute(self, tensors: Sequence[te.Tensor]) -> te.Tensor:
        shape = self.infer(TupleType(map(type_of, tensors))).shape
        axis = axis_of(self.axis, len(shape))
        parts = [tensor for tensor in tensors if tensor.shape[axis] != 0] or tensors
        starts = [0, *accumulate(part.shape[axis] for part in parts)]

        def search(i: Shape, low: int, high: int) -> loops.Expr:
            if high - low == 1:
                return parts[low][replaced(i, axis, i[axis] - starts[low])]
            middle = (low + high) // 2
            return te.if_then_else(loops.less(i[axis], starts[middle]), search(i, low, middle), search(i, middle, high))

        return te.compute(shape, lambda *i: search(i, 0, len(parts)))

    def reference(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays, self.axis)

    def permuted(self, axes: tuple[int, ...]) -> Self:
        return self.replace(axis=axes[self.axis])


def concatenate(parts: Sequence[Expr], axis: int) -> Expr:
    return Concatenate(axis)(Tuple(parts))
