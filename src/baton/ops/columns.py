"""Slicing and concatenation in the forms that suit a graph with hundreds of columns."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from baton.base import dims, dtypes
from baton.base.dtypes import Array
from baton.ir import Expr, Fusion, TensorType, TupleType, const, operator, te
from baton.ops.base import Operator, common_dtype, replaced, require_shape, type_of
from baton.ops.binary import Maximum, Minimum
from baton.ops.bounds import checked_position
from baton.ops.creation import Iota, size_value
from baton.ops.indexing import Take
from baton.ops.slicing import Concatenate


@operator("baton.slice_at", Fusion.INJECTIVE)
class SliceAt(Operator):
    """`length` elements along `axis`. `start` is data, so one kernel serves every start; it is moved to fit."""

    axis: int
    length: int

    def infer(self, data: TensorType, start: TensorType) -> TensorType:
        require_shape("start", start, ())
        common_dtype(start, accepted=dtypes.INTEGERS)
        return TensorType(replaced(data.shape, self.axis, self.length), data.dtype)

    def compute(self, x: te.Tensor, start: te.Tensor) -> te.Tensor:
        axis, shape = self.axis, replaced(x.shape, self.axis, self.length)
        starts = x.shape[axis] - self.length + 1
        # The start has an axis of its own, so that the elements of a slice are still read as vectors.
        slices = te.compute((starts, *shape), lambda first, *i: x[replaced(i, axis, first + i[axis])])
        return te.compute(shape, lambda *i: slices[checked_position(start[()], starts, "clip"), *i])

    def reference(self, x: Array, start: Array) -> Array:
        first = int(np.clip(start, 0, x.shape[self.axis] - self.length))
        return x.take(range(first, first + self.length), self.axis)

    def decompose(self, data: Expr, start: Expr) -> Expr:
        last = size_value(data.tensor_type.shape[self.axis] - self.length)
        first = Minimum()(Maximum()(start.astype("int64"), size_value(0)), last)
        return Take(self.axis)(data, first + Iota(self.length)())


def slice_at(data: Expr, axis: int, start: int, length: int) -> Expr:
    return SliceAt(axis, length)(data, const(start, "int64"))


@operator("baton.join", Fusion.OPAQUE)
class Join(Operator):
    """A concatenation that copies one part after another, where `Concatenate` searches for each element's part."""

    axis: int

    def infer(self, data: TupleType) -> TensorType:
        return Concatenate(self.axis).infer(data)

    def compute(self, parts: Sequence[te.Tensor]) -> te.Tensor:
        axis, result = self.axis, self.infer(TupleType(map(type_of, parts)))
        starts = [0, *accumulate(part.shape[axis] for part in parts)]

        def fill(k: te.KernelBuilder, out: te.Memory) -> None:
            for outer in k.parallel(result.shape[:axis], dims.product(result.shape[axis:])):
                for part, start in zip(parts, starts, strict=False):
                    *rows, row = part.shape[axis:]
                    for inner in k.grid(rows):
                        for column in k.vectors(row, 1 if row == 1 else k.target.lanes(result.dtype)):
                            i = (*outer, *inner, column)
                            out[replaced(i, axis, start + i[axis])] = part[i]

        return te.extern(result.shape, parts, fill)

    def reference(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, self.axis)

    def decompose(self, data: Expr) -> Expr:
        return Concatenate(self.axis)(data)
