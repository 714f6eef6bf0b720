"""Shapes that depend on data. One operator, `baton.measure`, turns values into sizes; all the others build on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base import dtypes
from baton.base.dims import ANY, Shape, Size, broadcast_shapes
from baton.base.dtypes import Array
from baton.base.errors import InputError, OpError
from baton.ir import Constant, Expr, Fusion, TensorType, loops, operator
from baton.ops.base import Operator, as_type, common_dtype, require_rank
from baton.ops.creation import ShapeOf, Zeros, size_value
from baton.ops.elementwise import Elementwise
from baton.ops.like import BroadcastToLike, ReshapeLike, SliceLike, positions
from baton.ops.shape import Reshape
from baton.ops.slicing import slice_axis, stack

__all__ = [
    "Dynamic",
    "Measure",
    "broadcast_like",
    "crop_like",
    "entry",
    "known",
    "length_of",
    "positions",
    "required",
    "reshape_like",
    "shaped",
    "size_of",
    "sizes_of",
]


class Dynamic(Operator):
    """An operator whose result's shape depends on the values of its inputs.

    Its `expand` computes the sizes, has `shaped` make a tensor of that shape, and hands that to operators which take
    their shape from an input: `positions`, `broadcast_like`, `reshape_like` and `crop_like`. It is called while sizes
    may still be `Any`, so it reads them with `size_of` and `sizes_of`.
    """

    def fixed(self, *args: Any, **kwargs: Any) -> Expr | None:
        """The same computation with a known shape, if the inputs that decide it are constants."""
        return None


@operator("baton.measure", Fusion.OPAQUE)
class Measure(Operator):
    """A tensor of shape `[0, *sizes]`. It has no elements, and carries the sizes to the operators that follow."""

    def infer(self, sizes: TensorType) -> TensorType:
        require_rank("sizes", sizes, 1, exactly=True)
        common_dtype(sizes, accepted=dtypes.INTEGERS)
        return TensorType((0, *[ANY] * sizes.concrete_shape[0]), "bool")

    def reference(self, sizes: Array) -> Array:
        if (sizes < 0).any():
            raise InputError(f"a shape is computed as {sizes.tolist()}, and sizes cannot be negative")
        return np.empty((0, *sizes.tolist()), bool)


@operator("baton.blank", Fusion.INJECTIVE)
class Blank(Operator):
    """A tensor that is there for its shape: `shape`, with the sizes that `measured` carries in place of each None."""

    shape: tuple[Size | None, ...]

    def infer(self, measured: TensorType) -> TensorType:
        require_rank("measured", measured, 1 + self.shape.count(None), exactly=True)
        sizes = iter(measured.shape[1:])
        return TensorType([next(sizes) if size is None else size for size in self.shape], "bool")

    def expand(self, measured: Expr) -> Expr:
        return Zeros(self.infer(measured.tensor_type).shape, "bool")()


@operator("baton.require", Fusion.BROADCAST)
class Require(Elementwise):
    """The integers `value`, provided that `ok` holds. If not, the program reports `fault`, with the value for `{}`."""

    fault: str

    def infer(self, value: TensorType, ok: TensorType) -> TensorType:
        common_dtype(ok, accepted=("bool",))
        return TensorType(broadcast_shapes(value.shape, ok.shape), common_dtype(value, accepted=("int64",)))

    def scalar(self, value: loops.Expr, ok: loops.Expr) -> loops.Expr:
        return loops.checked(value, ok, self.fault)

    def array(self, value: Array, ok: Array) -> Array:
        value, ok = np.broadcast_arrays(value, ok)
        if not ok.all():
            raise InputError(self.fault.replace("{}", str(value[~ok][0])))
        return value


def required(value: Expr, ok: Expr, fault: str) -> Expr:
    """For what a type rule would check if it knew the values."""
    return Require(fault)(value, ok)


def shaped(sizes: Expr | Sequence[Size | Expr]) -> Expr:
    """A tensor whose shape is `sizes`: a vector, or for each axis a known size or a tensor of one element."""
    if isinstance(sizes, Expr):
        return Blank((None,) * length_of("a shape", sizes.tensor_type))(Measure()(as_type(sizes, "int64")))
    template = tuple(None if isinstance(size, Expr) else size for size in sizes)
    if measured := [Reshape(())(as_type(size, "int64")) for size in sizes if isinstance(size, Expr)]:
        return Blank(template)(Measure()(stack(measured)))
    shape: Shape = tuple(size for size in template if size is not None)
    return Zeros(shape, "bool")()


def sizes_of(data: Expr) -> Expr:
    """The shape of `data`, as an int64 vector."""
    return ShapeOf("int64")(data)


def size_of(data: Expr, axis: int) -> Expr:
    """The size of one axis, as an int64 scalar."""
    size = data.tensor_type.shape[axis]
    return entry(sizes_of(data), axis % data.tensor_type.rank) if size is ANY else size_value(size)


def entry(vector: Expr, position: int) -> Expr:
    """One element of `vector`, as a scalar."""
    return Reshape(())(slice_axis(vector, 0, position, position + 1))


def broadcast_like(data: Expr, like: Expr) -> Expr:
    return BroadcastToLike()(data, like)


def reshape_like(data: Expr, like: Expr) -> Expr:
    return ReshapeLike()(data, like)


def crop_like(data: Expr, like: Expr) -> Expr:
    """The start of `data`, as large as `like` on the leading axes."""
    return SliceLike()(data, like)


def known(value: Expr) -> Any:
    """For `fixed`: a constant as a Python number or nested lists of them, and None for any other expression."""
    return dtypes.widen(value.value).tolist() if isinstance(value, Constant) else None


def length_of(name: str, vector: TensorType) -> int:
    """For type rules: the length of an input that decides the result's rank, and must therefore be known."""
    require_rank(name, vector, 1, exactly=True)
    if not isinstance(length := vector.shape[0], int):
        raise OpError(f"{name} has length {length}, and must have a known one: it decides the rank of the result")
    return length
