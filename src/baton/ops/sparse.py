"""Tensors given as a list of coordinates and a list of values, and sums over segments."""

from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import ANY, Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import InputError, OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, const, loops, operator, te
from baton.ops.base import NUMBERS, Operator, as_tuple, common_dtype, require_rank, require_scalars, require_shape
from baton.ops.binary import Equal, Maximum, Where
from baton.ops.creation import Zeros
from baton.ops.dynamic import Dynamic, broadcast_like, crop_like, entry, known, length_of, positions, shaped, size_of
from baton.ops.indexing import Take
from baton.ops.ordering import ArgSort
from baton.ops.reduction import Prod
from baton.ops.scatter import ScatterElements, ScatterND
from baton.ops.selection import ArgWhere
from baton.ops.shape import BroadcastTo, ExpandDims, Reshape, reshape, transpose
from baton.ops.slicing import concatenate
from baton.ops.unary import LogicalNot

_OTHER_SIZE = "the new shape has {} elements, and the previous shape has another number"


def _dense_type(indices: TensorType, values: TensorType, default: TensorType, shape: Shape) -> TensorType:
    common_dtype(indices, accepted=dtypes.INTEGERS)
    require_scalars(default_value=default)
    if indices.rank == 2 or len(shape) != 1:
        require_shape("sparse_indices", indices, (indices.shape[0] if indices.rank else 1, len(shape)))
    elif indices.rank > 2:
        raise OpError(f"sparse_indices has {indices.rank} axes, and can have at most 2")
    if values.rank:
        require_shape("sparse_values", values, indices.shape[:1] or (1,))
    return TensorType(shape, values.dtype)


def _scattered(dense: Expr, indices: Expr, values: Expr) -> Expr:
    coordinates = transpose(indices, (1, 0)) if indices.tensor_type.rank == 2 else Reshape((1, -1))(indices)
    return ScatterND()(dense, coordinates, broadcast_like(values, Reshape((-1,))(positions(coordinates, 1))))


@operator("sparse_to_dense", Fusion.OPAQUE)
class SparseToDense(Operator):
    """`default_value`, but for `sparse_values` at `sparse_indices`: rows of coordinates, or indices into a vector."""

    output_shape: Shape

    def normalize(self) -> dict[str, Any]:
        return {"output_shape": as_tuple(self.output_shape)}

    def infer(self, sparse_indices: TensorType, sparse_values: TensorType, default_value: TensorType) -> TensorType:
        return _dense_type(sparse_indices, sparse_values, default_value, self.output_shape)

    def expand(self, indices: Expr, values: Expr, default: Expr) -> Expr:
        dense = BroadcastTo(self.output_shape)(reshape(default, ()).astype(values.tensor_type.dtype))
        return _scattered(dense, indices, values)


@operator("dyn.sparse_to_dense", Fusion.OPAQUE)
class DynSparseToDense(Dynamic):
    def infer(
        self, sparse_indices: TensorType, sparse_values: TensorType, default_value: TensorType, output_shape: TensorType
    ) -> TensorType:
        return _dense_type(
            sparse_indices, sparse_values, default_value, (ANY,) * length_of("output_shape", output_shape)
        )

    def fixed(self, indices: Expr, values: Expr, default: Expr, shape: Expr) -> Expr | None:
        return None if known(shape) is None else SparseToDense(known(shape))(indices, values, default)

    def expand(self, indices: Expr, values: Expr, default: Expr, shape: Expr) -> Expr:
        dense = broadcast_like(reshape(default, ()).astype(values.tensor_type.dtype), shaped(shape))
        return _scattered(dense, indices, values)


@operator("sparse_reshape", Fusion.OPAQUE)
class SparseReshape(Operator):
    """The rows of coordinates after a reshape, and the new shape with its -1 worked out."""

    def infer(self, sparse_indices: TensorType, prev_shape: TensorType, new_shape: TensorType) -> TupleType:
        return TupleType([Recoordinate().infer(sparse_indices, prev_shape, new_shape), new_shape])

    def expand(self, indices: Expr, old: Expr, new: Expr) -> Expr:
        sizes, one = new.astype("int64"), const(1, "int64")
        rest = Prod()(old.astype("int64")) / Maximum()(Prod()(Where()(sizes < 0, one, sizes)), one)
        shape = Where()(sizes < 0, rest, sizes).astype(new.tensor_type.dtype)
        return Tuple([Recoordinate()(indices, old, shape), shape])


@operator("baton.recoordinate", Fusion.OPAQUE)
class Recoordinate(Operator):
    """The rows of coordinates in `new_shape` that have the same flat indices. Equal shapes change nothing."""

    def infer(self, sparse_indices: TensorType, prev_shape: TensorType, new_shape: TensorType) -> TensorType:
        require_rank("sparse_indices", sparse_indices, 2, exactly=True)
        require_shape("prev_shape", prev_shape, sparse_indices.shape[1:])
        require_rank("new_shape", new_shape, 1, exactly=True)
        for type_ in (sparse_indices, prev_shape, new_shape):
            common_dtype(type_, accepted=dtypes.INTEGERS)
        return TensorType((sparse_indices.shape[0], *new_shape.shape), sparse_indices.dtype)

    def compute(self, indices: te.Tensor, old: te.Tensor, new: te.Tensor) -> te.Tensor:
        (count, old_rank), [rank] = indices.shape, new.shape

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            before, after, same = b.counter(1), b.counter(1), b.variable(loops.index(old_rank).equal(rank))
            for axis in b.loop(old_rank):
                b.assign(before, before * old[axis].astype("int64"))
            for axis in b.loop(rank):
                b.assign(after, after * new[axis].astype("int64"))
                b.assign(same, loops.branch(same, old[axis].astype("int64").equal(new[axis].astype("int64")), False))
            b.check(after, after.equal(before), _OTHER_SIZE)
            for row in b.loop(count):
                flat, stride = b.counter(), b.counter(after)
                for axis in b.loop(old_rank):
                    b.assign(flat, flat * old[axis].astype("int64") + indices[row, axis].astype("int64"))
                for axis in b.loop(rank):
                    b.assign(stride, loops.maximum(stride / loops.maximum(new[axis].astype("int64"), 1), 1))
                    out[row, axis] = loops.branch(same, indices[row, axis].astype("int64"), flat / stride)
                    b.assign(flat, loops.apply("rem", flat, stride))

        return te.extern((count, rank), [indices, old, new], fill)

    def reference(self, indices: Array, old: Array, new: Array) -> Array:
        if (size := np.prod(new, dtype=np.int64)) != np.prod(old, dtype=np.int64):
            raise InputError(_OTHER_SIZE.format(size))
        if np.array_equal(old, new):
            return indices
        strides = [(size // np.cumprod(shape.clip(1), dtype=np.int64)).clip(1) for shape in (old, new)]
        steps = (indices.astype(np.int64) @ strides[0])[:, None] // strides[1]
        return np.concatenate([steps[:, :1], steps[:, 1:] % new[1:].clip(1).astype(np.int64)], 1)


@operator("sparse_fill_empty_rows", Fusion.OPAQUE)
class SparseFillEmptyRows(Dynamic):
    """Coordinates and values, by row, with `default_value` at the start of each empty row; and which those are."""

    def infer(
        self, sparse_indices: TensorType, sparse_values: TensorType, dense_shape: TensorType, default_value: TensorType
    ) -> TupleType:
        require_rank("sparse_indices", sparse_indices, 2, exactly=True)
        require_shape("sparse_values", sparse_values, sparse_indices.shape[:1])
        require_shape("dense_shape", dense_shape, sparse_indices.shape[1:])
        require_scalars(default_value=default_value)
        indices = TensorType((ANY, sparse_indices.shape[1]), common_dtype(sparse_indices, accepted=dtypes.INTEGERS))
        return TupleType([indices, TensorType([ANY], sparse_values.dtype), TensorType([ANY], "bool")])

    def expand(self, indices: Expr, values: Expr, shape: Expr, default: Expr) -> Expr:
        dtype, row_of = indices.tensor_type.dtype, Take(1, mode="fast")
        rows = row_of(indices, const(0))
        empty = LogicalNot()(ScatterElements()(shaped([entry(shape, 0)]), rows, broadcast_like(const(True), rows)))
        is_first = Equal()(positions(indices, 1), const(0, "int64"))
        indices = concatenate([indices, Where()(is_first, ArgWhere()(empty).astype(dtype), const(0, dtype))], 0)
        order = ArgSort(dtype="int64")(row_of(indices, const(0)))
        values = concatenate([values, Reshape((1,))(default).astype(values.tensor_type.dtype)], 0)
        return Tuple([Take(0)(indices, order), Take(0)(values, order), empty])  # Clipping finds the default.


def _segments_type(data: TensorType, segment_ids: TensorType, count: Size) -> TensorType:
    require_rank("data", data, 1)
    require_rank("segment_ids", segment_ids, 1, exactly=True)
    common_dtype(segment_ids, accepted=dtypes.INTEGERS)
    if not dims.at_least(data.shape[0], segment_ids.shape[0]):
        raise OpError(f"there are {segment_ids.shape[0]} segment ids for {data.shape[0]} rows")
    if not dims.at_least(count, 0):
        raise OpError(f"num_segments is {count}, and cannot be negative")
    return TensorType((count, *data.shape[1:]), common_dtype(data, accepted=NUMBERS))


def _summed(zeros: Expr, data: Expr, segment_ids: Expr) -> Expr:
    return ScatterND("add")(zeros, ExpandDims(0)(segment_ids), crop_like(data, segment_ids))


@operator("baton.segment_sum", Fusion.OPAQUE)
class SegmentSum(Operator):
    """Row `i` is the sum of the rows of `data` whose id is `i`. Rows past the last id are left out."""

    num_segments: Size

    def infer(self, data: TensorType, segment_ids: TensorType) -> TensorType:
        return _segments_type(data, segment_ids, self.num_segments)

    def expand(self, data: Expr, segment_ids: Expr) -> Expr:
        result = self.infer(data.tensor_type, segment_ids.tensor_type)
        return _summed(Zeros(result.shape, result.dtype)(), data, segment_ids)


@operator("baton.dyn.segment_sum", Fusion.OPAQUE)
class DynSegmentSum(Dynamic):
    def infer(self, data: TensorType, segment_ids: TensorType, num_segments: TensorType) -> TensorType:
        require_scalars(num_segments=num_segments)
        return _segments_type(data, segment_ids, ANY)

    def fixed(self, data: Expr, segment_ids: Expr, count: Expr) -> Expr | None:
        return None if known(count) is None else SegmentSum(int(np.asarray(known(count)).item()))(data, segment_ids)

    def expand(self, data: Expr, segment_ids: Expr, count: Expr) -> Expr:
        rest = [size_of(data, axis) if size is ANY else size for axis, size in enumerate(data.tensor_type.shape)][1:]
        return _summed(broadcast_like(const(0, data.tensor_type.dtype), shaped([count, *rest])), data, segment_ids)
