"""Operators that pick elements out of tensors, or put tensors together."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.dtypes import Array
from baton.errors import InputError, OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, operator
from baton.ops.base import (
    Movement,
    Operator,
    axes_of,
    axis_of,
    common_dtype,
    inverse,
    replaced,
    require_rank,
    require_shape,
    type_of,
)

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


@operator("nn.pad", Fusion.INJECTIVE)
class Pad(Movement):
    """Add `pad_width[axis] == (before, after)` elements to each axis. A negative width removes elements."""

    pad_width: tuple[tuple[Size, Size], ...]
    pad_mode: str = "constant"

    def infer(self, data: TensorType, pad_value: TensorType) -> TensorType:
        if len(self.pad_width) != data.rank or any(len(pair) != 2 for pair in self.pad_width):
            raise OpError(f"pad_width needs a (before, after) pair for each of the {data.rank} axes")
        if self.pad_mode not in ("constant", "edge", "reflect", "wrap"):
            raise OpError(f"unknown pad_mode {self.pad_mode!r}", fix="pass constant, edge, reflect or wrap")
        require_shape("pad_value", pad_value, ())
        shape = [before + size + after for size, (before, after) in zip(data.shape, self.pad_width, strict=True)]
        for old, new in zip(data.shape, shape, strict=True):
            if not dims.at_least(new, 0):
                raise OpError(f"pad_width removes more than the {old} elements of an axis")
            if self.pad_mode != "constant" and old != new and not dims.at_least(old, 1):
                raise OpError(f"an empty axis has nothing for {self.pad_mode} padding to repeat")
        return TensorType(shape, data.dtype)

    def _source(self, index: Size, size: Size) -> Size:
        if dims.nonnegative(index) and dims.nonnegative(size - 1 - index):
            return index
        if self.pad_mode == "reflect":
            phase = index % dims.maximum(2 * size - 2, 1)
            return dims.minimum(phase, 2 * size - 2 - phase)
        return index % size if self.pad_mode == "wrap" else dims.minimum(dims.maximum(index, 0), size - 1)

    def compute(self, x: te.Tensor, fill: te.Tensor) -> te.Tensor:
        def element(*i: Size) -> loops.Expr:
            shifted = [index - before for index, (before, _) in zip(i, self.pad_width, strict=True)]
            if self.pad_mode != "constant":
                return x[list(map(self._source, shifted, x.shape))]
            return read_padded(x, shifted, fill[()].astype(x.dtype))

        return te.compute(self.infer(type_of(x), type_of(fill)).shape, element)

    def reference(self, x: Array, fill: Array) -> Array:
        widths = np.array(self.pad_width, np.int64).reshape(-1, 2)
        options: Any = {"constant_values": fill.astype(x.dtype)} if self.pad_mode == "constant" else {}
        mode: Any = self.pad_mode
        padded = np.pad(x, widths.clip(0), mode, **options) if x.ndim else x
        cuts = (-widths).clip(0)
        return np.asarray(padded[tuple(slice(a, size - b) for (a, b), size in zip(cuts, padded.shape, strict=True))])

    def permuted(self, axes: tuple[int, ...]) -> Self:
        return self.replace(pad_width=[self.pad_width[axis] for axis in inverse(axes)])


def read_padded(x: te.Tensor, indices: Sequence[Size], fill: loops.Value) -> loops.Expr:
    """The element of `x` at `indices`, or `fill` if they lie outside it."""
    inside = loops.const(0 not in x.shape, "bool")
    for index, size in zip(indices, x.shape, strict=True):
        inside &= loops.within(index, size)
    return te.if_then_else(inside, x[indices], fill)


def _position(index: loops.Expr, size: Size, mode: str) -> loops.Expr:
    index, extent = index.astype("int64"), loops.index(size)
    if mode == "clip":
        return loops.minimum(loops.maximum(index, 0), extent - 1)
    if mode == "wrap":
        index = loops.apply("rem", index, loops.maximum(extent, 1))
    else:
        index = loops.checked(index, (index >= -extent) & (index < extent), _out_of_range("{}", size))
    return loops.select(index < 0, index + extent, index)


def _out_of_range(index: object, size: Size) -> str:
    return f"index {index} is out of range" + (f" for an axis of size {size}" if isinstance(size, int) else "")


def _check_indices(indices: Array, size: int) -> None:
    if (bad := indices[(indices < -size) | (indices >= size)]).size:
        raise InputError(_out_of_range(bad[0], size))


@operator("take", Fusion.INJECTIVE)
class Take(Movement):
    """The slices of `data` along `axis` at `indices`; without `axis`, its elements in row-major order.

    An index out of range is moved to the nearest end (`mode="clip"`), or wraps around ("wrap"). With "fast", a negative
    index counts from the end and any other that is out of range is an error.
    """

    axis: int | None = None
    batch_dims: int = 0
    mode: str = "clip"

    def _layout(self, data: Shape, rank: int) -> tuple[Shape, int, int]:
        """The shape that is indexed, the axis, and the number of batch axes."""
        shape = (dims.product(data),) if self.axis is None else data
        return shape, axis_of(self.axis or 0, len(shape)), self.batch_dims + rank * (self.batch_dims < 0)

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        common_dtype(indices, accepted=dtypes.INTEGERS)
        shape, axis, batch = self._layout(data.shape, indices.rank)
        if self.mode not in ("clip", "wrap", "fast"):
            raise OpError(f"unknown mode {self.mode!r}", fix="pass clip, wrap or fast")
        if not 0 <= batch <= min(axis, indices.rank):
            raise OpError(f"batch_dims is {self.batch_dims}, and must not exceed the axis or the rank of indices")
        require_shape("indices", indices, (*shape[:batch], *indices.shape[batch:]))
        if self.mode != "fast" and indices.size != 0 and not dims.at_least(shape[axis], 1):
            raise OpError("there is nothing to take from an empty axis")
        return TensorType((*shape[:axis], *indices.shape[batch:], *shape[axis + 1 :]), data.dtype)

    def compute(self, x: te.Tensor, indices: te.Tensor) -> te.Tensor:
        shape, axis, batch = self._layout(x.shape, indices.ndim)
        source = te.compute(shape, lambda i: x[dims.unflatten(i, x.shape)]) if self.axis is None else x
        stop = axis + indices.ndim - batch

        def element(*i: Size) -> loops.Expr:
            return source[(*i[:axis], _position(indices[i[:batch] + i[axis:stop]], shape[axis], self.mode), *i[stop:])]

        return te.compute(self.infer(type_of(x), type_of(indices)).shape, element)

    def reference(self, x: Array, indices: Array) -> Array:
        _, axis, batch = self._layout(x.shape, indices.ndim)
        if batch:
            inner = self.replace(axis=axis - 1, batch_dims=batch - 1)
            parts = [inner.reference(*pair) for pair in zip(x, indices, strict=True)]
            return np.array(parts).reshape(self.infer(type_of(x), type_of(indices)).concrete_shape)
        x, indices = x.ravel() if self.axis is None else x, np.asarray(indices, np.int64)
        if self.mode == "fast":
            _check_indices(indices, x.shape[axis])
        positions = indices.clip(0, x.shape[axis] - 1) if self.mode == "clip" else indices % max(x.shape[axis], 1)
        return np.asarray(x.take(positions, axis), x.dtype)

    def on_sizes(self, *args: Array) -> Array | None:
        return None if any(isinstance(index, dims.Dim) for index in args[1].flat) else self.reference(*args)


@operator("gather", Fusion.INJECTIVE, order="data axis indices")
class Gather(Operator):
    """For each position of `indices`, the element of `data` at that position but with the index on `axis`."""

    axis: int

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        common_dtype(indices, accepted=dtypes.INTEGERS)
        require_rank("indices", indices, data.rank, exactly=True)
        axis = axis_of(self.axis, data.rank)
        if not all(map(dims.at_least, replaced(data.shape, axis, 0), replaced(indices.shape, axis, 0))):
            raise OpError(f"indices is larger than data on an axis other than {axis}")
        return TensorType(indices.shape, data.dtype)

    def compute(self, x: te.Tensor, indices: te.Tensor) -> te.Tensor:
        axis = axis_of(self.axis, x.ndim)
        return te.compute(indices.shape, lambda *i: x[replaced(i, axis, _position(indices[i], x.shape[axis], "fast"))])

    def reference(self, x: Array, indices: Array) -> Array:
        axis = axis_of(self.axis, x.ndim)
        _check_indices(indices := indices.astype(np.int64), x.shape[axis])
        return np.asarray(x[replaced(np.indices(indices.shape, sparse=True), axis, indices)])
