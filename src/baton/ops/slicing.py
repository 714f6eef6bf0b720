"""Operators that cut a tensor into parts, or put tensors together."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from baton.base import dims, limits
from baton.base.dims import ANY, Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, const, loops, operator, te
from baton.ops.base import (
    Gradients,
    Movement,
    Operator,
    as_tuple,
    axes_of,
    axis_of,
    common_dtype,
    fields_of,
    replaced,
    require_choice,
    require_shape,
    tensor_types,
    type_of,
)
from baton.ops.creation import Iota, size_value
from baton.ops.indexing import Take
from baton.ops.padding import Dilate, Pad
from baton.ops.relayout import Relayout
from baton.ops.shape import ExpandDims, transpose

ENDLESS = 2**31 - 1


class _Range(NamedTuple):
    start: Size
    step: int
    length: Size


def is_endless(index: int) -> bool:
    """Exporters write "to the end" as the limit of 32 bits, or as more than any axis can have."""
    return abs(index) in (ENDLESS, ENDLESS + 1) or abs(index) >= 2**48


def from_start(index: Size, size: Size) -> Size:
    """A position that counts from the end if it is negative, which a symbolic one may be at some sizes only."""
    if isinstance(size, dims.Symbol) and dims.nonnegative(dims.substitute(index, {size: size + 1})):
        return index  # It is negative only if `size` is 0.
    return index + size * dims.is_negative(index)


def position(index: Size, size: Size, step: int) -> Size:
    """Where a slice begins or ends, by Python's rules."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    if isinstance(index, int) and is_endless(index) and not isinstance(size, int):
        return high if index > 0 else low
    if index == size or dims.nonnegative(index):
        return dims.minimum(index, high)
    if dims.nonnegative(-index - 1):
        return dims.maximum(index + size, low)
    return dims.minimum(dims.maximum(from_start(index, size), low), high)


def _slice(begin: Size, end: Size, step: int, size: Size) -> _Range:
    start, stop = position(begin, size, step), position(end, size, step)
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

    def normalize(self) -> dict[str, Any]:
        return {name: as_tuple(self[name]) for name in ("begin", "end", "strides", "axes")}

    def ranges(self, shape: Shape) -> list[_Range]:
        require_choice("slice_mode", self.slice_mode, ("end", "size"))
        count = max(len(self.begin), len(self.end), 0 if self.strides == (1,) else len(self.strides or ()))
        if count > (len(shape) if self.axes is None else len(self.axes)) or 0 in (self.strides or ()):
            raise OpError("a slice needs one begin, one end and one non-zero stride for each of its axes")
        ranges = [_Range(0, 1, size) for size in shape]
        for i, axis in enumerate(range(count) if self.axes is None else axes_of(self.axes, len(shape))):
            step = self.strides[i] if i < len(self.strides or ()) and self.strides and self.slice_mode == "end" else 1
            first, last = (0, 2**63) if step > 0 else (-1, -(2**63))
            begin, end = self.begin[i] if i < len(self.begin) else first, self.end[i] if i < len(self.end) else last
            if self.slice_mode == "size":
                begin = _slice(begin, last, 1, shape[axis]).start
                rest = dims.is_negative(end)
                end = last if rest == 1 or end is ANY else begin + dims.maximum(end, 0) + rest * shape[axis]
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

    def with_layout(self, move: Relayout) -> Self | None:
        if self.axes is not None and move.is_permutation:
            return self.replace(axes=[move.axis(axis) for axis in self.axes])
        cuts: dict[int, tuple[Size, Size, int]] = {}
        if self.axes is None:  # Every axis is listed, and the blocks are taken whole.
            cuts = {i: (0, axis.block, 1) for i, axis in enumerate(move.new.axes)}
        ranges = self.ranges(move.shape)
        for i, axis in enumerate(range(len(ranges)) if self.axes is None else self.axes):
            start, step, length = ranges[axis]
            size = move.shape[axis]
            first, last = (0, size if isinstance(size, int) else ENDLESS) if step > 0 else (-1, -ENDLESS)
            begin, end = self.begin[i] if i < len(self.begin) else first, self.end[i] if i < len(self.end) else last
            if move.is_regrouped(axis):
                if step != 1:
                    return None
                begin, count = move.in_blocks(axis, start), move.in_blocks(axis, length)
                end = count if self.slice_mode == "size" else begin + count
            cuts[move.outer(axis)] = begin, end, step
        begins, ends, steps = ([cut[part] for cut in cuts.values()] for part in range(3))
        return self.replace(begin=begins, end=ends, strides=steps, axes=None if self.axes is None else list(cuts))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        shape, ranges, widths = x.tensor_type.shape, self.ranges(x.tensor_type.shape), []
        if out.tensor_type.size == 0:
            return [None]
        for axis, (start, step, length) in enumerate(ranges):
            grad = Reverse(axis)(grad) if step < 0 else grad
            first = start + min(step, 0) * (length - 1)
            widths.append((first, shape[axis] - first - (length - 1) * abs(step) - 1))
        if any(abs(r.step) > 1 for r in ranges):
            grad = Dilate(tuple(abs(r.step) for r in ranges))(grad)
        return [Pad(tuple(widths))(grad, const(0, grad.tensor_type.dtype))]


def slice_axis(data: Expr, axis: int, begin: Size, end: Size) -> Expr:
    return StridedSlice((begin,), (end,), axes=(axis,))(data)


@operator("baton.crop", Fusion.INJECTIVE)
class Crop(StridedSlice):
    """A slice that must lie within `data`, so that its size is `end - begin` even where that of `data` is symbolic."""

    def ranges(self, shape: Shape) -> list[_Range]:
        ranges = [_Range(0, 1, size) for size in shape]
        for axis, begin, end in zip(axes_of(self.axes or (), len(shape)), self.begin, self.end, strict=True):
            if not all(map(dims.at_least, (shape[axis], end, begin), (end, begin, 0))):
                raise OpError(f"axis {axis} has size {shape[axis]}, and the part from {begin} to {end} is not in it")
            ranges[axis] = _Range(begin, 1, end - begin)
        return ranges


def crop(data: Expr, axis: int, begin: Size, end: Size) -> Expr:
    whole = (begin, end) == (0, data.tensor_type.shape[axis])
    return data if whole else Crop((begin,), (end,), axes=(axis,))(data)


@operator("reverse", Fusion.INJECTIVE)
class Reverse(Operator):
    axis: int

    def infer(self, data: TensorType) -> TensorType:
        axis_of(self.axis, data.rank)
        return data

    def compute(self, x: te.Tensor) -> te.Tensor:
        axis = axis_of(self.axis, x.ndim)
        return te.compute(x.shape, lambda *i: x[replaced(i, axis, x.shape[axis] - 1 - i[axis])])

    def reference(self, x: Array) -> Array:
        return np.flip(x, self.axis)

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.axis(self.axis))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [self(grad)]


@operator("sliding_window", Fusion.INJECTIVE)
class SlidingWindow(Operator):
    """Every window over the axes from `axis` on. The result has the leading axes, the windows' places, and a window."""

    axis: int
    window_shape: tuple[int, ...]
    strides: tuple[int, ...]

    def infer(self, data: TensorType) -> TensorType:
        axis = axis_of(self.axis, data.rank)
        if not len(self.window_shape) == len(self.strides) == data.rank - axis:
            raise OpError(f"window_shape and strides need an entry for each of the last {data.rank - axis} axes")
        if min(*self.window_shape, *self.strides) < 1:
            raise OpError("the sizes and the strides of a window must be positive")
        if not all(map(dims.at_least, data.shape[axis:], self.window_shape)):
            raise OpError(f"a window of shape {dims.format_shape(self.window_shape)} does not fit into data")
        sizes = zip(data.shape[axis:], self.window_shape, self.strides, strict=True)
        counts = [(size - window) // stride + 1 for size, window, stride in sizes]
        return TensorType((*data.shape[:axis], *counts, *self.window_shape), data.dtype)

    def compute(self, x: te.Tensor) -> te.Tensor:
        axis = axis_of(self.axis, x.ndim)

        def element(*i: Size) -> loops.Expr:
            places = zip(i[axis : x.ndim], self.strides, i[x.ndim :], strict=True)
            return x[(*i[:axis], *(place * stride + offset for place, stride, offset in places))]

        return te.compute(self.infer(type_of(x)).shape, element)

    def reference(self, x: Array) -> Array:
        axis = axis_of(self.axis, x.ndim)
        view: Any = np.lib.stride_tricks.sliding_window_view
        windows: Array = view(x, self.window_shape, tuple(range(axis, x.ndim)))
        return windows[tuple(slice(None, None, stride) for stride in (*[1] * axis, *self.strides))]

    def decompose(self, data: Expr) -> Expr:
        rank, shape = data.tensor_type.rank, self.infer(data.tensor_type).shape
        first = axis_of(self.axis, rank)
        for axis in reversed(range(first, rank)):
            data = windows(data, axis, shape[axis], self.window_shape[axis - first], self.strides[axis - first])
        return transpose(data, (*range(first), *range(first, len(shape), 2), *range(first + 1, len(shape), 2)))


def windows(data: Expr, axis: int, count: Size, size: Size, stride: int, dilation: int = 1, start: Size = 0) -> Expr:
    """`data` with two axes in place of `axis`: `count` windows, and the `size` elements of each."""
    return Take(axis)(data, ExpandDims(1)(Iota(count)() * stride) + Iota(size)() * dilation + size_value(start))


@operator("split", Fusion.INJECTIVE)
class Split(Operator):
    """Cut `axis` into so many equal parts, or at the given positions."""

    indices_or_sections: int | Shape
    axis: int = 0

    def _parts(self, data: TensorType) -> list[StridedSlice]:
        size, cuts = data.shape[axis_of(self.axis, data.rank)], self.indices_or_sections
        end = size
        if isinstance(cuts, int):
            if cuts < 1 or not dims.same(size % cuts, 0):
                raise OpError(f"axis {self.axis} has size {size}, which does not divide into {cuts} equal parts")
            limits.check_parts(cuts)
            length = size // cuts
            end, cuts = length * cuts, tuple(length * i for i in range(1, cuts))
        if not isinstance(size, int) and all(cut is ANY or dims.nonnegative(cut) for cut in cuts):
            return [Crop((a,), (b,), axes=(self.axis,)) for a, b in pairwise((0, *cuts, end))]
        return [StridedSlice((a,), (b,), axes=(self.axis,)) for a, b in pairwise((0, *cuts, 2**63 - 1))]

    def infer(self, data: TensorType) -> TupleType:
        return TupleType(part.infer(data) for part in self._parts(data))

    def expand(self, data: Expr) -> Expr:
        return Tuple(part(data) for part in self._parts(data.tensor_type))

    def with_layout(self, move: Relayout) -> Self:
        cuts = self.indices_or_sections
        cuts = cuts if isinstance(cuts, int) else tuple(move.in_blocks(self.axis, cut) for cut in cuts)
        return self.replace(indices_or_sections=cuts, axis=move.outer(self.axis))


def _shared_shape(parts: Sequence[TensorType]) -> list[Size]:
    """On each axis, the most that any of `parts` tells of its size."""
    columns = zip(*(part.shape for part in parts if part.rank == parts[0].rank), strict=True)
    return [next((size for size in sizes if isinstance(size, int)), sizes[0]) for sizes in columns]


@operator("concatenate", Fusion.INJECTIVE)
class Concatenate(Movement):
    axis: int = 0

    def infer(self, data: TupleType) -> TensorType:
        parts = tensor_types(data)
        axis = axis_of(self.axis, parts[0].rank)
        shape = _shared_shape(parts)
        for number, part in enumerate(parts):
            require_shape(f"tensor {number}", part, replaced(shape, axis, part.shape[axis] if part.rank > axis else 0))
        if (
            length := dims.total(part.shape[axis] for part in parts)
        ) is not ANY:  # As in Relay, some `Any` always remains.
            shape = [ANY if any(part.shape[i] is ANY for part in parts) else size for i, size in enumerate(shape)]
        return TensorType(replaced(shape, axis, length), common_dtype(*parts))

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

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.outer(self.axis))

    def gradient(self, data: Expr, *, out: Expr, grad: Expr) -> Gradients:
        ends = accumulate(part.tensor_type.shape[self.axis] for part in fields_of(data))
        return [[crop(grad, self.axis, begin, end) for begin, end in pairwise([0, *ends])]]


def concatenate(parts: Sequence[Expr], axis: int) -> Expr:
    return Concatenate(axis)(Tuple(parts))


@operator("stack", Fusion.INJECTIVE)
class Stack(Operator):
    """Tensors of one shape, joined along a new axis."""

    axis: int = 0

    def infer(self, data: TupleType) -> TensorType:
        parts = tensor_types(data)
        axis, shape = axis_of(self.axis, parts[0].rank + 1), _shared_shape(parts)
        for number, part in enumerate(parts):
            require_shape(f"tensor {number}", part, shape)
        return TensorType((*shape[:axis], len(parts), *shape[axis:]), common_dtype(*parts))

    def expand(self, data: Expr) -> Expr:
        return concatenate([ExpandDims(self.axis)(part) for part in fields_of(data)], self.axis)


def stack(parts: Sequence[Expr], axis: int = 0) -> Expr:
    return Stack(axis)(Tuple(parts))
