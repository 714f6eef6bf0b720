"""Operators that give the same elements another shape or order."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from baton.base import dims, limits
from baton.base.dims import ANY, Shape, Size, Symbol, stretches
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, operator, te
from baton.ops.base import (
    Gradients,
    Movement,
    Operator,
    as_tuple,
    axes_of,
    axis_of,
    inverse,
    read_broadcast,
    replaced,
    require_rank,
    type_of,
)

if TYPE_CHECKING:
    from baton.ops.relayout import Relayout


class Rearrangement(Movement):
    """Each element of the input appears in the result exactly once."""

    fusion = Fusion.INJECTIVE

    def destination(self, data: TensorType, indices: Shape) -> Shape:
        """Where the element at `indices` goes."""
        raise NotImplementedError


@operator("reshape")
class Reshape(Rearrangement):
    """The same elements in the same order, in another shape.

    In `newshape`, 0 copies a size (unless `allowzero`), -1 stands for whatever is left, -2 copies all remaining sizes,
    -3 joins two sizes, and -4 splits one into the next two entries.
    """

    newshape: Shape
    allowzero: bool = False

    def normalize(self) -> dict[str, Any]:
        return {"newshape": as_tuple(self.newshape)}

    def infer(self, data: TensorType) -> TensorType:
        if ANY in data.shape:  # Named for the while, so that a size cancels only against itself.
            named = [dims.Symbol.fresh("?") if size is ANY else size for size in data.shape]
            unnamed = {size: ANY for size in named if isinstance(size, dims.Symbol) and size not in data.shape}
            with dims.recording():
                sizes = self.infer(TensorType(named, data.dtype)).shape
            return TensorType([dims.substitute(size, unnamed) for size in sizes], data.dtype)
        shape = self._decode(data.shape)
        known = dims.product(size for size in shape if size != -1)
        if shape.count(-1) > 1 or (-1 in shape and known == 0):
            raise OpError(f"the size that -1 stands for in {dims.format_shape(self.newshape)} is ambiguous")
        if -1 in shape:
            shape[shape.index(-1)] = _quotient(data.shape, [size for size in shape if size != -1])
        if not dims.same(dims.product(shape), data.size):
            raise OpError(
                f"cannot give the {data.size} elements of shape {dims.format_shape(data.shape)} "
                f"the shape {dims.format_shape(self.newshape)}"
            )
        return TensorType(shape, data.dtype)

    def substitute(self, values: Mapping[Symbol, Size]) -> Self:
        """A size that turns out to be 0 is not the code 0."""
        new = super().substitute(values)
        return new.replace(allowzero=True) if 0 in new.newshape and 0 not in self.newshape else new

    def _decode(self, old: Shape) -> list[Size]:
        codes, sizes = iter(self.newshape), iter(old)
        shape: list[Size] = []
        try:
            for code in codes:
                if code == -2:
                    shape += sizes
                elif code == -3:
                    shape.append(next(sizes) * next(sizes))
                elif code == -4:
                    whole, a, b = next(sizes), next(codes), next(codes)
                    shape += [whole // b if a == -1 else a, whole // a if b == -1 else b]
                elif code == 0 and not self.allowzero:
                    shape.append(next(sizes))
                elif code == -1 or dims.at_least(code, 0):
                    shape.append(code)
                    next(sizes, None)
                else:
                    raise OpError(f"{code} is not a size")
        except StopIteration:
            raise OpError(f"the shape {dims.format_shape(self.newshape)} refers to more axes than data has") from None
        return shape

    def destination(self, data: TensorType, indices: Shape) -> Shape:
        return dims.reshaped(indices, data.shape, self.infer(data).shape)

    def compute(self, x: te.Tensor) -> te.Tensor:
        shape = self.infer(type_of(x)).shape
        return te.compute(shape, lambda *i: x[dims.reshaped(i, shape, x.shape)])

    def reference(self, x: Array) -> Array:
        return x.reshape(self.infer(type_of(x)).concrete_shape)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [reshape(grad, x.tensor_type.shape)]


def _quotient(whole: Sequence[Size], parts: Sequence[Size]) -> Size:
    """Sizes that both sides have cancel first, which works even if they are complicated."""
    rest, divisors = list(whole), []
    for part in parts:
        rest.remove(part) if part in rest else divisors.append(part)
    return dims.product(rest) // dims.product(divisors)


def reshape(data: Expr, shape: Sequence[Size]) -> Expr:
    """`data` in exactly `shape`; `data` itself if it has that shape."""
    if tuple(shape) == data.tensor_type.shape:
        return data
    return Reshape(tuple(-1 if size is ANY else size for size in shape), allowzero=0 in shape)(data)


def with_rank(data: Expr, rank: int) -> Expr:
    """`data` behind axes of size 1, as broadcasting reads it."""
    return reshape(data, (1,) * (rank - data.tensor_type.rank) + data.tensor_type.shape)


def along(vector: Expr, axis: int, like: Expr) -> Expr:
    """`vector`, shaped to broadcast along `axis` of `like`."""
    rank = like.tensor_type.rank
    return reshape(vector, [vector.tensor_type.shape[0], *[1] * (rank - 1 - axis % rank)])


class Reshaping(Operator):
    """Another way to spell a reshape."""

    fusion = Fusion.INJECTIVE

    def expand(self, data: Expr) -> Expr:
        return reshape(data, self.infer(data.tensor_type).shape)


@operator("contrib_reverse_reshape")
class ReverseReshape(Reshaping):
    """`reshape`, with the special entries of `newshape` matched to the axes from right to left."""

    newshape: Shape

    def normalize(self) -> dict[str, Any]:
        return {"newshape": as_tuple(self.newshape)}

    def infer(self, data: TensorType) -> TensorType:
        mirrored = Reshape(self.newshape[::-1]).infer(TensorType(data.shape[::-1], data.dtype))
        return TensorType(mirrored.shape[::-1], data.dtype)


@operator("expand_dims")
class ExpandDims(Reshaping):
    axis: int
    num_newaxis: int = 1

    def infer(self, data: TensorType) -> TensorType:
        axis = axis_of(self.axis, data.rank + 1)
        if self.num_newaxis < 0:
            raise OpError(f"num_newaxis is {self.num_newaxis}, and cannot be negative")
        limits.check_rank(data.rank + self.num_newaxis)
        return TensorType((*data.shape[:axis], *[1] * self.num_newaxis, *data.shape[axis:]), data.dtype)


@operator("squeeze")
class Squeeze(Reshaping):
    """Drop the given axes of size 1, or all of them."""

    axis: tuple[int, ...] | None = None

    def normalize(self) -> dict[str, Any]:
        return {"axis": as_tuple(self.axis)}

    def infer(self, data: TensorType) -> TensorType:
        if self.axis is None:
            kept = [size for size in data.shape if size != 1]
            for size in kept:
                dims.at_least(size * (size - 2), 0)  # The rank would be another if a symbolic size were 1.
            return TensorType(kept, data.dtype)
        axes = axes_of(self.axis, data.rank)
        for axis in axes:
            if not dims.same(data.shape[axis], 1):
                raise OpError(f"axis {axis} has size {data.shape[axis]}, and only size 1 can be squeezed")
        return TensorType([size for axis, size in enumerate(data.shape) if axis not in axes], data.dtype)

    def _dropped(self, shape: Shape) -> Sequence[int]:
        return [axis for axis, size in enumerate(shape) if size == 1] if self.axis is None else self.axis

    def with_layout(self, move: "Relayout") -> Self:
        return self.replace(axis=move.axes(self._dropped(move.shape)))

    def result_relayout(self, move: "Relayout") -> "Relayout":
        return move.without(self._dropped(move.shape))


@operator("nn.batch_flatten")
class BatchFlatten(Reshaping):
    def infer(self, data: TensorType) -> TensorType:
        require_rank("data", data, 1)
        return TensorType((data.shape[0], dims.product(data.shape[1:])), data.dtype)


@operator("transpose")
class Transpose(Rearrangement):
    """Axis `i` of the result is axis `axes[i]` of `data`. Without `axes`, they are reversed."""

    axes: tuple[int, ...] | None = None

    def permutation(self, rank: int) -> tuple[int, ...]:
        if self.axes and len(self.axes) != rank:
            raise OpError(f"axes has {len(self.axes)} entries, and data has rank {rank}")
        return axes_of(self.axes, rank) if self.axes else tuple(reversed(range(rank)))

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(self.destination(data, data.shape), data.dtype)

    def destination(self, data: TensorType, indices: Shape) -> Shape:
        return tuple(indices[axis] for axis in self.permutation(data.rank))

    def compute(self, x: te.Tensor) -> te.Tensor:
        back = inverse(self.permutation(x.ndim))
        return te.compute(self.infer(type_of(x)).shape, lambda *i: x[[i[axis] for axis in back]])

    def reference(self, x: Array) -> Array:
        return x.transpose(self.permutation(x.ndim))

    def with_layout(self, move: "Relayout") -> Self:
        return self.replace(axes=[move.axis(axis) for axis in self.permutation(len(move.old))])

    def result_relayout(self, move: "Relayout") -> "Relayout":
        """The transpose takes in the change, and none is left."""
        return move.undoing(range(len(move.old)), move.shape)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [transpose(grad, inverse(self.permutation(x.tensor_type.rank)))]


def transpose(data: Expr, axes: Sequence[int]) -> Expr:
    return data if list(axes) == sorted(axes) else Transpose(tuple(axes))(data)


def swap_last_axes(data: Expr) -> Expr:
    rank = data.tensor_type.rank
    return transpose(data, (*range(rank - 2), rank - 1, rank - 2))


@operator("broadcast_to", Fusion.BROADCAST)
class BroadcastTo(Movement):
    shape: Shape

    def normalize(self) -> dict[str, Any]:
        return {"shape": as_tuple(self.shape)}

    def infer(self, data: TensorType) -> TensorType:
        if data.rank > len(self.shape) or not all(map(stretches, data.shape[::-1], self.shape[::-1])):
            raise OpError(
                f"shape {dims.format_shape(data.shape)} does not broadcast to {dims.format_shape(self.shape)}"
            )
        return TensorType(self.shape, data.dtype)

    def compute(self, x: te.Tensor) -> te.Tensor:
        return te.compute(self.shape, lambda *i: read_broadcast(x, self.shape, i))

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.infer(type_of(x)).concrete_shape)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad]


@operator("tile", Fusion.INJECTIVE)
class Tile(Operator):
    reps: Shape

    def normalize(self) -> dict[str, Any]:
        return {"reps": as_tuple(self.reps)}

    def _pairs(self, data: TensorType) -> list[tuple[Size, Size]]:
        rank = max(data.rank, len(self.reps))
        return list(
            zip((1,) * (rank - len(self.reps)) + self.reps, (1,) * (rank - data.rank) + data.shape, strict=True)
        )

    def infer(self, data: TensorType) -> TensorType:
        if not all(dims.at_least(count, 0) for count in self.reps):
            raise OpError(f"reps is {dims.format_shape(self.reps)}, and a count cannot be negative")
        return TensorType([count * size for count, size in self._pairs(data)], data.dtype)

    def expand(self, data: Expr) -> Expr:
        pairs = self._pairs(data.tensor_type)
        spaced = reshape(data, [x for _, size in pairs for x in (1, size)])
        return reshape(
            BroadcastTo(tuple(x for pair in pairs for x in pair))(spaced), self.infer(data.tensor_type).shape
        )


@operator("repeat", Fusion.INJECTIVE)
class Repeat(Operator):
    """Each element `repeats` times in a row, along `axis`."""

    repeats: int
    axis: int

    def infer(self, data: TensorType) -> TensorType:
        axis = axis_of(self.axis, data.rank)
        if self.repeats < 0:
            raise OpError(f"repeats is {self.repeats}, and cannot be negative")
        return TensorType(replaced(data.shape, axis, data.shape[axis] * self.repeats), data.dtype)

    def expand(self, data: Expr) -> Expr:
        axis = axis_of(self.axis, data.tensor_type.rank) + 1
        spaced = ExpandDims(axis)(data)
        copies = BroadcastTo(replaced(spaced.tensor_type.shape, axis, self.repeats))(spaced)
        return reshape(copies, self.infer(data.tensor_type).shape)

    def with_layout(self, move: "Relayout") -> Self:
        return self.replace(axis=move.axis(self.axis))
