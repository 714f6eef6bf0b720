"""Operators that pick elements out of tensors, at indices that other tensors hold."""

from collections.abc import Sequence

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, broadcast_shapes
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, TupleType, const, loops, operator, te
from baton.ops.base import (
    Gradients,
    Movement,
    Operator,
    axis_of,
    build,
    common_dtype,
    fields_of,
    read_broadcast,
    replaced,
    require_rank,
    require_shape,
    type_of,
)
from baton.ops.bounds import checked_position, checked_positions
from baton.ops.creation import Iota, Zeros, size_value
from baton.ops.shape import BroadcastTo, reshape, transpose


def read_padded(x: te.Tensor, indices: Sequence[Size], fill: loops.Value) -> loops.Expr:
    """The element of `x` at `indices`, or `fill` if they lie outside it."""
    inside = loops.const(0 not in x.shape, "bool")
    for index, size in zip(indices, x.shape, strict=True):
        inside &= loops.within(index, size)
    return te.if_then_else(inside, x[indices], fill)


def added_up(shape: Shape, coordinates: Sequence[Expr], slices: Expr) -> Expr:
    """Zeros of `shape`, with each of `slices` added at its leading `coordinates`, which broadcast."""
    places = slices.tensor_type.shape[: slices.tensor_type.rank - len(shape) + len(coordinates)]
    indices = build("stack", [BroadcastTo(places)(each.astype("int64")) for each in coordinates], 0)
    return build("scatter_nd", Zeros(shape, slices.tensor_type.dtype)(), indices, slices, "add")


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
        return shape, axis_of(self.axis or 0, len(shape)), self.batch_dims + (rank if self.batch_dims < 0 else 0)

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        common_dtype(indices, accepted=dtypes.INTEGERS)
        shape, axis, batch = self._layout(data.shape, indices.rank)
        if self.mode not in ("clip", "wrap", "fast"):
            raise OpError(f"unknown mode {self.mode!r}", fix="pass clip, wrap or fast")
        if not 0 <= batch <= min(axis, indices.rank):
            raise OpError(f"batch_dims is {self.batch_dims}, and must not exceed the axis or the rank of indices")
        require_shape("indices", indices, (*shape[:batch], *indices.shape[batch:]))
        if self.mode != "fast" and not dims.at_least(shape[axis], dims.minimum(indices.size, 1)):
            raise OpError("there is nothing to take from an empty axis")
        return TensorType((*shape[:axis], *indices.shape[batch:], *shape[axis + 1 :]), data.dtype)

    def compute(self, x: te.Tensor, indices: te.Tensor) -> te.Tensor:
        shape, axis, batch = self._layout(x.shape, indices.ndim)
        source = te.compute(shape, lambda i: x[dims.unflatten(i, x.shape)]) if self.axis is None else x
        stop = axis + indices.ndim - batch

        def element(*i: Size) -> loops.Expr:
            return source[
                (*i[:axis], checked_position(indices[i[:batch] + i[axis:stop]], shape[axis], self.mode), *i[stop:])
            ]

        return te.compute(self.infer(type_of(x), type_of(indices)).shape, element)

    def reference(self, x: Array, indices: Array) -> Array:
        _, axis, batch = self._layout(x.shape, indices.ndim)
        if batch:
            inner = self.replace(axis=axis - 1, batch_dims=batch - 1)
            parts = [inner.reference(*pair) for pair in zip(x, indices, strict=True)]
            return np.array(parts).reshape(self.infer(type_of(x), type_of(indices)).concrete_shape)
        x, indices = x.ravel() if self.axis is None else x, np.asarray(indices, np.int64)
        if self.mode == "fast":
            indices = checked_positions(indices, x.shape[axis])
        positions = indices.clip(0, x.shape[axis] - 1) if self.mode == "clip" else indices % max(x.shape[axis], 1)
        return np.asarray(x.take(positions, axis), x.dtype)

    def on_sizes(self, *args: Array) -> Array | None:
        return None if any(isinstance(index, dims.Dim) for index in args[1].flat) else self.reference(*args)

    def gradient(self, x: Expr, indices: Expr, *, out: Expr, grad: Expr) -> Gradients:
        shape, axis, batch = self._layout(x.tensor_type.shape, indices.tensor_type.rank)
        samples, outer, inner = map(dims.product, (shape[:batch], shape[batch:axis], shape[axis + 1 :]))
        count, size = dims.product(indices.tensor_type.shape[batch:]), shape[axis]
        places = reshape(indices.astype("int64"), (samples, count))
        if self.mode == "clip":
            places = build("minimum", build("maximum", places, const(0, "int64")), size_value(size - 1))
        elif self.mode == "wrap":
            places = build("floor_mod", places, size_value(dims.maximum(size, 1)))
        slices = transpose(reshape(grad, (samples, outer, count, inner)), (0, 2, 1, 3))
        totals = added_up((samples, size, outer, inner), [reshape(Iota(samples)(), (samples, 1)), places], slices)
        return reshape(transpose(totals, (0, 2, 1, 3)), x.tensor_type.shape), None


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
        return te.compute(indices.shape, lambda *i: x[replaced(i, axis, checked_position(indices[i], x.shape[axis]))])

    def reference(self, x: Array, indices: Array) -> Array:
        axis = axis_of(self.axis, x.ndim)
        indices = checked_positions(indices, x.shape[axis])
        return np.asarray(x[replaced(np.indices(indices.shape, sparse=True), axis, indices)])

    def gradient(self, x: Expr, indices: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return build("scatter_elements", build("zeros_like", x), indices, grad, self.axis, "add"), None


def coordinate_count(indices: TensorType, most: int, stated: int | None) -> int:
    """How many coordinates the first axis of `indices` holds. `stated` settles it where its size is not known."""
    count = indices.shape[0] if isinstance(indices.shape[0], int) else stated
    if count is None:
        raise OpError("the first axis of indices must have a known size", fix="pass it as index_rank")
    if not 0 <= count <= most or not dims.same(indices.shape[0], count):
        raise OpError(f"indices holds {count} coordinates along its first axis, and data has {most} axes to index")
    return count


@operator("gather_nd", Fusion.INJECTIVE)
class GatherND(Operator):
    """The slices of `data` whose leading coordinates lie along the first axis of `indices`.

    The first `batch_dims` axes of `data` are not indexed, and match the next axes of `indices`.
    """

    batch_dims: int = 0
    index_rank: int | None = None

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        common_dtype(indices, accepted=dtypes.INTEGERS)
        require_rank("indices", indices, 1)
        if not 0 <= (batch := self.batch_dims) <= min(data.rank, indices.rank - 1):
            raise OpError(f"batch_dims is {batch}, and data and indices do not have that many axes in common")
        count = coordinate_count(indices, data.rank - batch, self.index_rank)
        require_shape("indices", indices, (count, *data.shape[:batch], *indices.shape[batch + 1 :]))
        return TensorType((*indices.shape[1:], *data.shape[batch + count :]), data.dtype)

    def compute(self, x: te.Tensor, indices: te.Tensor) -> te.Tensor:
        shape, batch, split = self.infer(type_of(x), type_of(indices)).shape, self.batch_dims, indices.ndim - 1
        indexed = x.shape[batch : x.ndim - len(shape) + split]

        def element(*i: Size) -> loops.Expr:
            lead = [checked_position(indices[(n, *i[:split])], size) for n, size in enumerate(indexed)]
            return x[(*i[:batch], *lead, *i[split:])]

        return te.compute(shape, element)

    def reference(self, x: Array, indices: Array) -> Array:
        batch = np.indices(indices.shape[1:], sparse=True)[: self.batch_dims]
        picked = x[(*batch, *map(checked_positions, indices, x.shape[self.batch_dims :]))]
        return np.broadcast_to(picked, self.infer(type_of(x), type_of(indices)).concrete_shape)

    def gradient(self, x: Expr, indices: Expr, *, out: Expr, grad: Expr) -> Gradients:
        count = coordinate_count(indices.tensor_type, x.tensor_type.rank, self.index_rank)
        coordinates = [Take(0)(indices, const(number)) for number in range(count)]
        places = indices.tensor_type.shape[1:]
        samples = [
            reshape(Iota(size)(), replaced([1] * len(places), axis, size))
            for axis, size in enumerate(places[: self.batch_dims])
        ]
        return added_up(x.tensor_type.shape, samples + coordinates, grad) if samples or count else grad, None


@operator("adv_index", Fusion.INJECTIVE)
class AdvIndex(Operator):
    """NumPy's `data[i, j, ...]`, given the tuple `(data, i, j, ...)`. The indices broadcast against one another."""

    def infer(self, inputs: TupleType) -> TensorType:
        tensors = [field for field in inputs.fields if isinstance(field, TensorType)]
        if len(tensors) < 2 or len(tensors) != len(inputs.fields):
            raise OpError("inputs must be a tuple of the data and one or more tensors of indices")
        data, *indices = tensors
        require_rank("data", data, len(indices))
        for index in indices:
            common_dtype(index, accepted=dtypes.INTEGERS)
        return TensorType(
            (*broadcast_shapes(*(index.shape for index in indices)), *data.shape[len(indices) :]), data.dtype
        )

    def compute(self, inputs: Sequence[te.Tensor]) -> te.Tensor:
        x, *indices = inputs
        common = broadcast_shapes(*(index.shape for index in indices))

        def element(*i: Size) -> loops.Expr:
            lead = (read_broadcast(index, common, i[: len(common)]) for index in indices)
            return x[(*map(checked_position, lead, x.shape), *i[len(common) :])]

        return te.compute((*common, *x.shape[len(indices) :]), element)

    def reference(self, inputs: Sequence[Array]) -> Array:
        x, *indices = inputs
        return np.asarray(x[tuple(map(checked_positions, np.broadcast_arrays(*indices), x.shape))])

    def gradient(self, inputs: Expr, *, out: Expr, grad: Expr) -> Gradients:
        x, *indices = fields_of(inputs)
        return [[added_up(x.tensor_type.shape, indices, grad), *[None] * len(indices)]]
