"""Other spellings of an index: as a one-hot vector, and as coordinates."""

from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import ANY, Size
from baton.base.dtypes import Array
from baton.base.errors import InputError, OpError
from baton.ir import Expr, Fusion, TensorType, operator, te
from baton.ops.base import NUMBERS, Operator, axis_of, common_dtype, require_rank, require_scalars
from baton.ops.binary import Equal, Where
from baton.ops.creation import Iota
from baton.ops.dynamic import Dynamic, known, positions, shaped
from baton.ops.shape import ExpandDims, reshape

_NEGATIVE_INDEX = "the flat index {} is negative"
_EMPTY_SHAPE = "a shape with the size {} has no element for an index to point at"


class Hot(Operator):
    """`on_value` where the position along the new `axis` is the index, and `off_value` elsewhere."""

    fusion = Fusion.INJECTIVE

    def normalize(self) -> dict[str, Any]:
        return {"dtype": dtypes.name_of(self["dtype"])}

    def _type(self, indices: TensorType, depth: Size, /, **values: TensorType) -> TensorType:
        common_dtype(indices, accepted=NUMBERS)
        require_scalars(**values)
        if not dims.at_least(depth, 0):
            raise OpError(f"depth is {depth}, and cannot be negative")
        axis = axis_of(self["axis"], indices.rank + 1)
        return TensorType((*indices.shape[:axis], depth, *indices.shape[axis:]), self["dtype"])

    def _encoded(self, indices: Expr, classes: Expr, *values: Expr) -> Expr:
        rank = indices.tensor_type.rank
        axis = axis_of(self["axis"], rank + 1)
        hot = Equal()(ExpandDims(axis)(indices.astype("int64")), ExpandDims(1, rank - axis)(classes))
        return Where()(hot, *(reshape(value, ()).astype(self["dtype"]) for value in values))


@operator("one_hot")
class OneHot(Hot):
    depth: Size
    axis: int
    dtype: str

    def infer(self, indices: TensorType, on_value: TensorType, off_value: TensorType) -> TensorType:
        return self._type(indices, self.depth, on_value=on_value, off_value=off_value)

    def expand(self, indices: Expr, on_value: Expr, off_value: Expr) -> Expr:
        return self._encoded(indices, Iota(self.depth)(), on_value, off_value)


@operator("dyn.one_hot")
class DynOneHot(Hot, Dynamic):
    axis: int
    dtype: str

    def infer(self, indices: TensorType, on_value: TensorType, off_value: TensorType, depth: TensorType) -> TensorType:
        return self._type(indices, ANY, on_value=on_value, off_value=off_value, depth=depth)

    def fixed(self, indices: Expr, on_value: Expr, off_value: Expr, depth: Expr) -> Expr | None:
        if known(depth) is None:
            return None
        return OneHot(int(np.asarray(known(depth)).item()), self.axis, self.dtype)(indices, on_value, off_value)

    def expand(self, indices: Expr, on_value: Expr, off_value: Expr, depth: Expr) -> Expr:
        return self._encoded(indices, positions(shaped([depth]), 0), on_value, off_value)


@operator("unravel_index", Fusion.OPAQUE)
class UnravelIndex(Operator):
    """The coordinates in `shape` of each flat index, along a new first axis. An index past the end wraps around."""

    def infer(self, indices: TensorType, shape: TensorType) -> TensorType:
        require_rank("shape", shape, 1, exactly=True)
        common_dtype(shape, accepted=dtypes.INTEGERS)
        return TensorType((*shape.shape, *indices.shape), common_dtype(indices, accepted=dtypes.INTEGERS))

    def compute(self, indices: te.Tensor, shape: te.Tensor) -> te.Tensor:
        [rank] = shape.shape

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            for point in b.parallel(indices.shape, 32 * rank):
                index = indices[point].astype("int64")
                rest = b.check(index, index >= 0, _NEGATIVE_INDEX)
                for step in b.loop(rank):
                    size = shape[rank - 1 - step].astype("int64")
                    quotient = b.variable(rest / b.check(size, size > 0, _EMPTY_SHAPE))
                    out[(rank - 1 - step, *point)] = rest - quotient * size
                    b.assign(rest, quotient)

        return te.extern((rank, *indices.shape), [indices, shape], fill)

    def reference(self, indices: Array, shape: Array) -> Array:
        if (indices < 0).any():
            raise InputError(_NEGATIVE_INDEX.format(indices.min()))
        if indices.size and (shape <= 0).any():
            raise InputError(_EMPTY_SHAPE.format(shape.min()))
        sizes = shape.astype(np.int64).reshape(-1, *[1] * indices.ndim)
        return np.asarray(indices.astype(np.int64) // (np.cumprod(sizes[::-1], 0)[::-1] // sizes) % sizes)
