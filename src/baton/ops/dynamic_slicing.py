"""Slices whose bounds are tensors."""

from typing import Any, NamedTuple

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import ANY
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops.base import Operator, as_tuple, axes_of, common_dtype, require_rank
from baton.ops.binary import Equal, FloorDivide, LogicalAnd, Maximum, Minimum, NotEqual, Where
from baton.ops.creation import size_value
from baton.ops.dynamic import Dynamic, entry, known, length_of, positions, required, shaped, size_of
from baton.ops.indexing import Take
from baton.ops.shape import Reshape, reshape
from baton.ops.slicing import StridedSlice, concatenate


class _Range(NamedTuple):
    start: Expr
    step: Expr
    length: Expr


def _axis_count(rank: int, *bounds: TensorType) -> int:
    """How many axes `begin`, `end` and `strides` describe."""
    for bound in bounds:
        common_dtype(bound, accepted=dtypes.INTEGERS)
    if (count := max(map(length_of, ("begin", "end", "strides"), bounds))) > rank:
        raise OpError(f"the slice has bounds for {count} axes, and there are only {rank}")
    return count


def _range(size: Expr, number: int, bounds: tuple[Expr, ...], slice_mode: str = "end") -> _Range:
    """Python's rules for a slice, given entry `number` of each of `bounds`, or its default if there is none."""
    zero, one = const(0, "int64"), const(1, "int64")
    begin, end, step = (
        entry(bound, number).astype("int64") if number < bound.tensor_type.concrete_shape[0] else None
        for bound in bounds
    )
    if step is None or slice_mode == "size":
        step = one
    else:
        step = required(step, NotEqual()(step, zero), "a slice has a stride of zero")
    low, high = Where()(step > 0, zero, -one), Where()(step > 0, size, size - 1)

    def position(index: Expr | None, forwards: Expr, backwards: Expr) -> Expr:
        if index is None:
            return Where()(step > 0, forwards, backwards)
        return Where()(index < 0, Maximum()(index + size, low), Minimum()(index, high))

    start = position(begin, low, high)
    if slice_mode == "size" and end is not None:
        return _Range(start, step, Where()(end < 0, size - start, Minimum()(end, size - start)))
    return _Range(start, step, Maximum()(-FloorDivide()(start - position(end, high, low), step), zero))


@operator("dyn.strided_slice", Fusion.INJECTIVE)
class DynStridedSlice(Dynamic):
    slice_mode: str = "end"
    axes: tuple[int, ...] | None = None

    def normalize(self) -> dict[str, Any]:
        return {"axes": as_tuple(self.axes)}

    def _axes(self, rank: int, *bounds: TensorType) -> tuple[int, ...]:
        axes = tuple(range(rank)) if self.axes is None else axes_of(self.axes, rank)
        return axes[: _axis_count(len(axes), *bounds)]

    def infer(self, data: TensorType, begin: TensorType, end: TensorType, strides: TensorType) -> TensorType:
        StridedSlice((), (), slice_mode=self.slice_mode).infer(data)
        axes = self._axes(data.rank, begin, end, strides)
        return TensorType([ANY if axis in axes else size for axis, size in enumerate(data.shape)], data.dtype)

    def expand(self, data: Expr, *bounds: Expr) -> Expr:
        axes = self._axes(data.tensor_type.rank, *(bound.tensor_type for bound in bounds))
        ranges = [_range(size_of(data, axis), i, bounds, self.slice_mode) for i, axis in enumerate(axes)]
        grid = shaped([length for _, _, length in ranges])
        for i, (axis, (start, step, _)) in enumerate(zip(axes, ranges, strict=True)):
            data = Take(axis, mode="fast")(data, start + Reshape((-1,))(positions(grid, i)) * step)
        return data

    def fixed(self, data: Expr, *bounds: Expr) -> Expr | None:
        begin, end, strides = values = list(map(known, bounds))
        return None if None in values else StridedSlice(begin, end, strides, self.axes, self.slice_mode)(data)


@operator("strided_set", Fusion.INJECTIVE)
class StridedSet(Operator):
    """`data`, with the slice `begin:end:strides` replaced by `v`. What `v` is too small to cover stays as it was."""

    def infer(
        self, data: TensorType, v: TensorType, begin: TensorType, end: TensorType, strides: TensorType
    ) -> TensorType:
        require_rank("v", v, data.rank, exactly=True)
        _axis_count(data.rank, begin, end, strides)
        return TensorType(data.shape, common_dtype(data, v))

    def expand(self, data: Expr, v: Expr, *bounds: Expr) -> Expr:
        shape, size = v.tensor_type.shape, v.tensor_type.size
        inside: Expr = const(True)
        offset: Expr = const(0, "int64")
        for axis, extent in enumerate(shape):
            start, step, length = _range(size_of(data, axis), axis, bounds)
            distance = positions(data, axis) - start
            index = distance / step
            in_range = LogicalAnd()(index >= 0, index < Minimum()(length, size_value(extent)))
            inside = LogicalAnd()(inside, LogicalAnd()(in_range, Equal()(index * step, distance)))
            offset = offset + index * size_value(dims.product(shape[axis + 1 :]))
        values = reshape(v, [size])
        if not dims.nonnegative(size - 1):  # Both sides of the choice are read, so there must be something to read.
            values = concatenate([values, const(np.zeros(1), v.tensor_type.dtype)], 0)
        return Where()(inside, Take(0)(values, offset), data)
