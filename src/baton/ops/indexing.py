"""Operators that pick elements out of tensors, or put tensors together."""

from collections.abc import Sequence

import numpy as np

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.dtypes import Array
from baton.errors import InputError, OpError
from baton.ir import Fusion, TensorType, operator
from baton.ops.base import (
    Movement,
    Operator,
    axis_of,
    common_dtype,
    replaced,
    require_rank,
    require_shape,
    type_of,
)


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
