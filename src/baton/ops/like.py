"""Operators that take their shape or element type from an input whose values they never read."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from baton.base import dims
from baton.base.dims import Shape, Size, stretches
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops.base import Alignment, Operator, as_tuple, axes_of, axis_of, common_dtype, replaced
from baton.ops.creation import Full, Iota
from baton.ops.reduction import Sum
from baton.ops.relayout import Relayout
from baton.ops.shape import BroadcastTo, reshape
from baton.ops.slicing import Crop


class FilledLike(Operator):
    fusion = Fusion.ELEMWISE
    value: ClassVar[int]

    def infer(self, data: TensorType) -> TensorType:
        return data

    def expand(self, data: Expr) -> Expr:
        return BroadcastTo(data.tensor_type.shape)(const(self.value, data.tensor_type.dtype))

    def with_layout(self, move: Relayout) -> Self:
        return self


@operator("zeros_like")
class ZerosLike(FilledLike):
    value = 0


@operator("ones_like")
class OnesLike(FilledLike):
    value = 1


@operator("full_like", Fusion.ELEMWISE)
class FullLike(Operator):
    def infer(self, data: TensorType, fill_value: TensorType) -> TensorType:
        return Full(data.shape, data.dtype).infer(fill_value)

    def expand(self, data: Expr, fill_value: Expr) -> Expr:
        return Full(data.tensor_type.shape, data.tensor_type.dtype)(fill_value)

    def with_layout(self, move: Relayout) -> Self:
        return self


@operator("cast_like", Fusion.ELEMWISE)
class CastLike(Operator):
    def infer(self, data: TensorType, dtype_like: TensorType) -> TensorType:
        return TensorType(data.shape, dtype_like.dtype)

    def expand(self, data: Expr, dtype_like: Expr) -> Expr:
        return data.astype(dtype_like.tensor_type.dtype)

    def with_layout(self, move: Relayout) -> Self:
        return self


@operator("reshape_like", Fusion.INJECTIVE)
class ReshapeLike(Operator):
    """`data` with its axes `lhs_begin:lhs_end` replaced by the axes `rhs_begin:rhs_end` of `shape_like`."""

    lhs_begin: int = 0
    lhs_end: int | None = None
    rhs_begin: int = 0
    rhs_end: int | None = None

    def infer(self, data: TensorType, shape_like: TensorType) -> TensorType:
        shape = list(data.shape)
        new = shape_like.shape[_axis_range(self.rhs_begin, self.rhs_end, shape_like.rank)]
        shape[_axis_range(self.lhs_begin, self.lhs_end, data.rank)] = new
        if not dims.same(dims.product(shape), data.size):
            raise OpError(
                f"cannot give the {data.size} elements of shape {dims.format_shape(data.shape)} "
                f"the shape {dims.format_shape(shape)}"
            )
        return TensorType(shape, data.dtype)

    def expand(self, data: Expr, shape_like: Expr) -> Expr:
        return reshape(data, self.infer(data.tensor_type, shape_like.tensor_type).shape)


def _axis_range(begin: int, end: int | None, rank: int) -> slice:
    start, stop = (bound + rank if bound < 0 else bound for bound in (begin, rank if end is None else end))
    if not 0 <= start <= stop <= rank:
        raise OpError(f"the axes from {begin} to {end} are not a range within rank {rank}")
    return slice(start, stop)


@operator("broadcast_to_like", Fusion.BROADCAST)
class BroadcastToLike(Operator):
    def infer(self, data: TensorType, broadcast_type: TensorType) -> TensorType:
        return BroadcastTo(broadcast_type.shape).infer(data)

    def expand(self, data: Expr, broadcast_type: Expr) -> Expr:
        return BroadcastTo(broadcast_type.tensor_type.shape)(data)


@operator("slice_like", Fusion.INJECTIVE)
class SliceLike(Operator):
    """The start of `data`, as large as `shape_like` on each of `axes`; without them, on the axes that both have."""

    alignment = Alignment.ALIKE
    axes: tuple[int, ...] | None = None

    def normalize(self) -> dict[str, Any]:
        return {"axes": as_tuple(self.axes)}

    def _crop(self, data: TensorType, like: TensorType) -> Crop:
        axes = axes_of(self.axes, data.rank) if self.axes else tuple(range(min(data.rank, like.rank)))
        return Crop((0,) * len(axes), tuple(like.shape[axis_of(axis, like.rank)] for axis in axes), axes=axes)

    def infer(self, data: TensorType, shape_like: TensorType) -> TensorType:
        return self._crop(data, shape_like).infer(data)

    def expand(self, data: Expr, shape_like: Expr) -> Expr:
        return self._crop(data.tensor_type, shape_like.tensor_type)(data)

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axes=[move.outer(axis) for axis in self.axes]) if self.axes else self


@operator("baton.positions", Fusion.INJECTIVE)
class Positions(Operator):
    """0, 1, 2, ... as int64 along `axis` of `like`. The other axes have size 1, so that it broadcasts."""

    axis: int

    def infer(self, like: TensorType) -> TensorType:
        axis = axis_of(self.axis, like.rank)
        return TensorType(replaced([1] * like.rank, axis, like.shape[axis]), "int64")

    def expand(self, like: Expr) -> Expr:
        return reshape(Iota(like.tensor_type.shape[self.axis])(), self.infer(like.tensor_type).shape)


def positions(like: Expr, axis: int) -> Expr:
    return Positions(axis)(like)


def _collapsed_type(data: TensorType, shape: Sequence[Size]) -> TensorType:
    if len(shape) > data.rank or not all(map(stretches, shape[::-1], data.shape[::-1])):
        raise OpError(f"shape {dims.format_shape(data.shape)} is not a broadcast of {dims.format_shape(shape)}")
    return TensorType(shape, common_dtype(data))


def _collapse(data: Expr, shape: Shape) -> Expr:
    """Sums over the axes that a broadcast from `shape` would have added or stretched."""
    old = data.tensor_type.shape
    padded = (1,) * (len(old) - len(shape)) + shape
    if axes := tuple(axis for axis, size in enumerate(padded) if size == 1 != old[axis]):
        data = Sum(axes, keepdims=True)(data)
    for axis, size in enumerate(padded):
        if size not in (1, old[axis]):  # It may yet turn out to be 1. As rows of `size`, both cases are one sum.
            sizes = data.tensor_type.shape
            rows = dims.maximum(old[axis] // dims.maximum(size, 1), 0)
            data = Sum((axis,))(reshape(data, (*sizes[:axis], rows, size, *sizes[axis + 1 :])))
    return reshape(data, shape)


@operator("collapse_sum_like", Fusion.COMM_REDUCE)
class CollapseSumLike(Operator):
    """Undoes a broadcast from the shape of `collapse_type`, by adding up the copies."""

    def infer(self, data: TensorType, collapse_type: TensorType) -> TensorType:
        return _collapsed_type(data, collapse_type.shape)

    def expand(self, data: Expr, collapse_type: Expr) -> Expr:
        return _collapse(data, collapse_type.tensor_type.shape)


@operator("collapse_sum_to", Fusion.COMM_REDUCE)
class CollapseSumTo(Operator):
    """Undoes a broadcast from `shape`. Relay passes the shape a second time, as the constant `sizes`."""

    shape: Shape

    def infer(self, data: TensorType, sizes: TensorType) -> TensorType:
        return _collapsed_type(data, self.shape)

    def expand(self, data: Expr, sizes: Expr) -> Expr:
        return _collapse(data, self.shape)
