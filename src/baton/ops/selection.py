"""Operators that find the elements which meet a condition."""

import numpy as np

from baton.base.dims import ANY
from baton.base.dtypes import Array
from baton.base.errors import InputError
from baton.ir import Expr, Fusion, TensorType, const, operator, te
from baton.ops.base import Operator, common_dtype, require_positions, require_rank, type_of
from baton.ops.binary import Where
from baton.ops.dynamic import Dynamic, Measure
from baton.ops.indexing import Take
from baton.ops.reduction import Sum
from baton.ops.shape import Reshape, reshape

_MISCOUNTED = "the measure is not the number of elements that are true"


def count_true(mask: Expr, axis: int | None = -1, dtype: str = "int32") -> Expr:
    return Sum(None if axis is None else (axis,))(mask.astype(dtype))


@operator("argwhere", Fusion.OPAQUE)
class ArgWhere(Dynamic):
    """The coordinates of the elements that are not zero, one in each row, in row-major order."""

    dtype: str = "int32"

    def infer(self, condition: TensorType) -> TensorType:
        for size in condition.shape:
            require_positions(self.dtype, size)
        return TensorType((ANY, condition.rank), self.dtype)

    def expand(self, condition: Expr) -> Expr:
        mask = condition.astype("bool")
        return Coordinates(self.dtype)(mask, Measure()(Reshape((1,))(count_true(mask, None, "int64"))))


@operator("baton.coordinates", Fusion.OPAQUE)
class Coordinates(Operator):
    """`argwhere`, given a `Measure` of how many elements are true."""

    dtype: str = "int32"

    def infer(self, mask: TensorType, measure: TensorType) -> TensorType:
        common_dtype(mask, accepted=["bool"])
        require_rank("measure", measure, 2, exactly=True)
        return TensorType((measure.shape[1], mask.rank), self.dtype)

    def compute(self, mask: te.Tensor, measure: te.Tensor) -> te.Tensor:
        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            found = b.counter()
            for point in b.grid(mask.shape):
                for _ in b.when(found < out.shape[0]):  # Each row is written over until its element turns up.
                    for axis, index in enumerate(point):
                        out[found, axis] = index
                b.assign(found, found + mask[point].astype("int64"))
            b.check(found, found.equal(out.shape[0]), _MISCOUNTED)

        return te.extern(self.infer(type_of(mask), type_of(measure)).shape, [mask], fill, dtype=self.dtype)

    def reference(self, mask: Array, measure: Array) -> Array:
        if np.count_nonzero(mask) != measure.shape[1]:
            raise InputError(_MISCOUNTED)
        return np.argwhere(mask)


@operator("baton.compact", Fusion.OPAQUE)
class Compact(Operator):
    """Along the last axis, the positions at which `mask` is true, and then -1 to fill the row."""

    def infer(self, mask: TensorType) -> TensorType:
        common_dtype(mask, accepted=["bool"])
        require_rank("mask", mask, 1)
        return TensorType(mask.shape, "int32")

    def compute(self, mask: te.Tensor) -> te.Tensor:
        *rows, length = mask.shape

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            for row in b.parallel(rows, 4 * length):
                found = b.counter()
                for i in b.loop(length):
                    out[(*row, found)] = i
                    b.assign(found, found + mask[(*row, i)].astype("int64"))
                for i in b.between(found, length):
                    out[(*row, i)] = -1

        return te.extern(mask.shape, [mask], fill, dtype="int32")

    def reference(self, mask: Array) -> Array:
        order = np.argsort(~mask, kind="stable")
        return np.where(np.take_along_axis(mask, order, -1), order, -1)


def pick(data: Expr, chosen: Expr, fill: float = -1) -> Expr:
    """The slices of `data` at `chosen`, whose other axes are the leading ones of `data`; `fill` where it is -1."""
    axis, source = chosen.tensor_type.rank - 1, data.tensor_type
    present = reshape(chosen >= 0, (*chosen.tensor_type.shape, *[1] * (source.rank - axis - 1)))
    return Where()(present, Take(axis, batch_dims=axis)(data, chosen), const(fill, source.dtype))
