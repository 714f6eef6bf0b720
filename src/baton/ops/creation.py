"""Operators that make a tensor from a description of it."""

from typing import Any, ClassVar

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Constant, Expr, Fusion, TensorType, Tuple, TupleType, const, loops, operator, te
from baton.ops.base import (
    Operator,
    as_tuple,
    as_type,
    common_dtype,
    fields_of,
    replaced,
    require_choice,
    require_shape,
    tensor_types,
)
from baton.ops.shape import BroadcastTo, reshape


@operator("full", Fusion.ELEMWISE)
class Full(Operator):
    shape: Shape = ()
    dtype: str = ""

    def normalize(self) -> dict[str, Any]:
        return {"shape": as_tuple(self.shape), "dtype": dtypes.name_of(self.dtype) if self.dtype else ""}

    def infer(self, fill_value: TensorType) -> TensorType:
        require_shape("fill_value", fill_value, ())
        return TensorType(self.shape, self.dtype or fill_value.dtype)

    def expand(self, fill_value: Expr) -> Expr:
        return BroadcastTo(self.shape)(fill_value.astype(self.infer(fill_value.tensor_type).dtype))


class Filled(Operator):
    fusion = Fusion.ELEMWISE
    value: ClassVar[int]
    shape: Shape
    dtype: str

    def normalize(self) -> dict[str, Any]:
        return {"shape": as_tuple(self.shape), "dtype": dtypes.name_of(self.dtype)}

    def infer(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def expand(self) -> Expr:
        return BroadcastTo(self.shape)(const(self.value, self.dtype))


@operator("zeros")
class Zeros(Filled):
    value = 0


@operator("ones")
class Ones(Filled):
    value = 1


@operator("baton.iota", Fusion.INJECTIVE)
class Iota(Operator):
    """0, 1, 2, ... up to `length`, as int64."""

    length: Size

    def infer(self) -> TensorType:
        return TensorType([self.length], "int64")

    def compute(self) -> te.Tensor:
        return te.compute([self.length], loops.index)

    def reference(self) -> Array:
        return np.arange(dims.evaluate(self.length, {}))


@operator("baton.sizes", Fusion.INJECTIVE)
class Sizes(Operator):
    """A constant but for the symbols in it: `values` in row-major order."""

    values: Shape
    shape: tuple[int, ...]
    dtype: str = "int64"

    def infer(self) -> TensorType:
        if len(self.values) != dims.product(self.shape):
            raise OpError(f"{len(self.values)} values do not fill the shape {dims.format_shape(self.shape)}")
        return TensorType(self.shape, self.dtype)

    def compute(self) -> te.Tensor:
        def element(*indices: Size) -> loops.Expr:
            position, value = dims.flatten(indices, self.shape), loops.index(0)
            for i, size in enumerate(self.values):
                value = loops.select(loops.less(position, i), value, loops.index(size))
            return value.astype(self.dtype)

        return te.compute(self.shape, element)

    def reference(self) -> Array:
        return self.on_sizes().astype(np.int64)

    def on_sizes(self) -> Array:
        return np.fromiter(self.values, object, len(self.values)).reshape(self.shape)


def from_sizes(values: Array, dtype: str) -> Expr:
    """An expression for an array of `dims.Size`."""
    if any(isinstance(value, dims.Dim) for value in values.flat):
        return Sizes(tuple(values.flat), values.shape, dtype)()
    return Constant(values.astype(dtypes.to_numpy(dtype)))


def size_value(size: Size, dtype: str = "int64") -> Expr:
    """A size, which may be symbolic, as a scalar."""
    value = from_sizes(np.array(size, object), "int64")
    return as_type(value, dtype)


@operator("shape_of", Fusion.OPAQUE)
class ShapeOf(Operator):
    dtype: str = "int32"

    def infer(self, data: TensorType) -> TensorType:
        return TensorType([data.rank], self.dtype)

    def expand(self, data: Expr) -> Expr:
        shape = data.tensor_type.shape
        return from_sizes(np.fromiter(shape, object, len(shape)), self.dtype)


@operator("ndarray_size", Fusion.INJECTIVE)
class NdarraySize(Operator):
    """The number of elements."""

    dtype: str = "int32"

    def infer(self, data: TensorType) -> TensorType:
        return TensorType((), self.dtype)

    def expand(self, data: Expr) -> Expr:
        return size_value(data.tensor_type.size, self.dtype)


@operator("meshgrid", Fusion.INJECTIVE)
class Meshgrid(Operator):
    """Each vector, spread over a grid that has an axis for each. With `indexing="xy"`, the first two axes swap."""

    indexing: str = "ij"

    def _axes(self, count: int) -> list[int]:
        require_choice("indexing", self.indexing, ("ij", "xy"))
        return [1, 0, *range(2, count)] if self.indexing == "xy" and count > 1 else list(range(count))

    def _shape(self, parts: list[TensorType]) -> Shape:
        if any(part.rank > 1 for part in parts):
            raise OpError("data must hold only vectors and scalars")
        return tuple(parts[axis].size for axis in self._axes(len(parts)))

    def infer(self, data: TupleType) -> TupleType:
        parts = tensor_types(data)
        return TupleType([TensorType(self._shape(parts), common_dtype(*parts))] * len(parts))

    def expand(self, data: Expr) -> Expr:
        parts = fields_of(data)
        shape = self._shape([part.tensor_type for part in parts])
        return Tuple(
            BroadcastTo(shape)(reshape(part, replaced([1] * len(shape), axis, shape[axis])))
            for part, axis in zip(parts, self._axes(len(parts)), strict=True)
        )
