"""Sorting, and what follows from it. Every sort is stable, and takes NaN to be the largest value."""

from typing import Any, Self

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import ANY, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, loops, operator, te
from baton.ir.te.ordering import LONGEST_AXIS, ranking, sort_key
from baton.ops.base import (
    NUMBERS,
    Gradients,
    Operator,
    axis_of,
    common_dtype,
    replaced,
    require_rank,
    require_scalars,
    require_shape,
)
from baton.ops.binary import Where
from baton.ops.dynamic import Dynamic, known, positions, shaped, size_of
from baton.ops.indexing import Gather, Take
from baton.ops.relayout import Relayout
from baton.ops.selection import Compact, count_true, pick
from baton.ops.shape import reshape
from baton.ops.slicing import slice_axis


def _sorted_axis(data: TensorType, axis: int) -> int:
    axis = axis_of(axis, data.rank)
    if not dims.at_least(LONGEST_AXIS, data.shape[axis]):
        raise OpError(f"axis {axis} has {data.shape[axis]} elements, and at most {LONGEST_AXIS} can be sorted")
    return axis


def _index_type(shape: dims.Shape, dtype: str) -> TensorType:
    if dtype not in NUMBERS:
        raise OpError(f"positions cannot have the element type {dtype}", fix="pass int32 or int64 as dtype")
    return TensorType(shape, dtype)


def _argsort(x: Array, axis: int, ascending: bool) -> Array:
    x = dtypes.widen(x)
    if ascending:
        return np.argsort(x, axis, kind="stable")
    backwards = np.argsort(np.flip(x, axis), axis, kind="stable")  # So that equal elements end up in their own order.
    return np.asarray(x.shape[axis] - 1 - np.flip(backwards, axis))


class Ordering(Operator):
    fusion = Fusion.OPAQUE

    def normalize(self) -> dict[str, Any]:
        dtype = {"dtype": dtypes.name_of(self["dtype"] or "int32")} if "dtype" in vars(self) else {}
        return {"is_ascend": bool(self["is_ascend"]), **dtype}

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.axis(self["axis"]))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """What does not decompose gives positions, which may be floats."""
        return [None]


@operator("sort")
class Sort(Ordering):
    axis: int = -1
    is_ascend: bool = True

    def infer(self, data: TensorType) -> TensorType:
        _sorted_axis(data, self.axis)
        return data

    def compute(self, x: te.Tensor) -> te.Tensor:
        axis = axis_of(self.axis, x.ndim)
        order = ranking(x, axis, x.shape[axis], ascending=self.is_ascend)
        return te.compute(x.shape, lambda *i: x[replaced(i, axis, order[i])])

    def reference(self, x: Array) -> Array:
        return np.take_along_axis(x, _argsort(x, self.axis, self.is_ascend), self.axis)

    def decompose(self, data: Expr) -> Expr:
        return Gather(self.axis)(data, ArgSort(self.axis, self.is_ascend)(data))


@operator("argsort")
class ArgSort(Ordering):
    """The positions along `axis` that put `data` in order."""

    axis: int = -1
    is_ascend: bool = True
    dtype: str = "int32"

    def infer(self, data: TensorType) -> TensorType:
        _sorted_axis(data, self.axis)
        return _index_type(data.shape, self.dtype)

    def compute(self, x: te.Tensor) -> te.Tensor:
        axis = axis_of(self.axis, x.ndim)
        return ranking(x, axis, x.shape[axis], ascending=self.is_ascend, dtype=self.dtype)

    def reference(self, x: Array) -> Array:
        return _argsort(x, self.axis, self.is_ascend)


@operator("baton.best_first", Fusion.OPAQUE)
class BestFirst(Operator):
    """Along the last axis, the positions of the `eligible` scores, highest first, and then -1 to fill the row."""

    def infer(self, scores: TensorType, eligible: TensorType) -> TensorType:
        _sorted_axis(scores, -1)
        require_shape("eligible", eligible, scores.shape)
        common_dtype(eligible, accepted=["bool"])
        return TensorType(scores.shape, "int32")

    def compute(self, scores: te.Tensor, eligible: te.Tensor) -> te.Tensor:
        return ranking(scores, scores.ndim - 1, scores.shape[-1], ascending=False, among=eligible, dtype="int32")

    def reference(self, scores: Array, eligible: Array) -> Array:
        order = _argsort(scores, -1, ascending=False)
        places = Compact().reference(np.take_along_axis(eligible, order, -1))
        return np.where(places < 0, -1, np.take_along_axis(order, places, -1))


def _top_type(data: TensorType, count: Size, axis: int, ret_type: str, dtype: str) -> TensorType | TupleType:
    shape = replaced(data.shape, _sorted_axis(data, axis), count)
    values, indices = TensorType(shape, data.dtype), _index_type(shape, dtype)
    results: dict[str, TensorType | TupleType] = {
        "both": TupleType([values, indices]),
        "values": values,
        "indices": indices,
    }
    if ret_type not in results:
        raise OpError(f"unknown ret_type {ret_type!r}", fix="pass both, values or indices")
    return results[ret_type]


def _top_results(data: Expr, order: Expr, axis: int, ret_type: str, dtype: str) -> Expr:
    values, indices = Gather(axis)(data, order), order.astype(dtype)
    return {"values": values, "indices": indices}.get(ret_type) or Tuple([values, indices])


@operator("topk")
class TopK(Ordering):
    """The `k` largest elements along `axis` (with `is_ascend`, the smallest) in order, their positions, or both.

    A `k` below 1 takes them all, unless it is symbolic.
    """

    k: Size = 1
    axis: int = -1
    ret_type: str = "both"
    is_ascend: bool = False
    dtype: str = "int32"

    def _count(self, shape: dims.Shape) -> Size:
        return shape[axis_of(self.axis, len(shape))] if isinstance(self.k, int) and self.k < 1 else self.k

    def infer(self, data: TensorType) -> TensorType | TupleType:
        count, length = self._count(data.shape), data.shape[axis_of(self.axis, data.rank)]
        if not dims.at_least(length, count):
            raise OpError(f"k is {count}, and axis {self.axis} has only {length} elements")
        return _top_type(data, count, self.axis, self.ret_type, self.dtype)

    def expand(self, data: Expr) -> Expr | None:
        if self.ret_type == "indices":
            return None
        order = self.replace(ret_type="indices", dtype="int64")(data)
        return _top_results(data, order, self.axis, self.ret_type, self.dtype)

    def compute(self, x: te.Tensor) -> te.Tensor:
        return ranking(x, axis_of(self.axis, x.ndim), self._count(x.shape), ascending=self.is_ascend, dtype=self.dtype)

    def reference(self, x: Array) -> Array:
        return _argsort(x, self.axis, self.is_ascend).take(
            np.arange(dims.evaluate(self._count(x.shape), {})), self.axis
        )


@operator("dyn.topk")
class DynTopK(Ordering, Dynamic):
    axis: int = -1
    ret_type: str = "both"
    is_ascend: bool = False
    dtype: str = "int32"

    def infer(self, data: TensorType, k: TensorType) -> TensorType | TupleType:
        require_scalars(k=k)
        common_dtype(k, accepted=dtypes.INTEGERS)
        return _top_type(data, ANY, self.axis, self.ret_type, self.dtype)

    def fixed(self, data: Expr, k: Expr) -> Expr | None:
        return None if known(k) is None else TopK(np.asarray(known(k)).item(), **vars(self))(data)

    def expand(self, data: Expr, k: Expr) -> Expr:
        k = reshape(k, ()).astype("int64")
        places = positions(shaped([Where()(k > 0, k, size_of(data, self.axis))]), 0)
        order = Take(self.axis, mode="fast")(ArgSort(self.axis, self.is_ascend, "int64")(data), places)
        return _top_results(data, order, self.axis, self.ret_type, self.dtype)


@operator("searchsorted", Fusion.OPAQUE)
class SearchSorted(Operator):
    """Where each value would go in the sorted last axis: before the elements equal to it, or with `right` after them.

    One sequence serves all the values; a batch of sequences needs a row of values for each.
    """

    right: bool = False
    dtype: str = "int32"

    def infer(self, sorted_sequence: TensorType, values: TensorType) -> TensorType:
        common_dtype(sorted_sequence, values)
        require_rank("sorted_sequence", sorted_sequence, 1)
        if sorted_sequence.rank > 1:
            require_rank("values", values, sorted_sequence.rank, exactly=True)
            require_shape("values", values, (*sorted_sequence.shape[:-1], values.shape[-1]))
        return _index_type(values.shape, self.dtype)

    def compute(self, sequence: te.Tensor, values: te.Tensor) -> te.Tensor:
        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            for point in b.parallel(values.shape, work=64):
                wanted, low, span = b.variable(sort_key(values[point])), b.counter(), b.counter(sequence.shape[-1])
                with b.while_(span > 0):
                    found = sort_key(sequence[(*point[: sequence.ndim - 1], low + (span >> 1))])
                    passed = found <= wanted if self.right else found < wanted
                    b.assign(low, loops.select(passed, low + span - (span >> 1), low))
                    b.assign(span, span >> 1)
                out[point] = low

        return te.extern(values.shape, [sequence, values], fill, dtype=self.dtype)

    def reference(self, sequence: Array, values: Array) -> Array:
        sequence, values, result = dtypes.widen(sequence), dtypes.widen(values), np.empty(values.shape, np.int64)
        for row in np.ndindex(sequence.shape[:-1]):
            result[row] = np.searchsorted(sequence[row], values[row], "right" if self.right else "left")
        return result

    def gradient(self, sequence: Expr, values: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return None, None


@operator("unique", Fusion.OPAQUE)
class Unique(Operator):
    """The distinct values, where each first occurs, which of them each element is, their number, and their counts.

    The results are as long as `data`, whatever the number. Without `sorted`, the values come in order of appearance.
    """

    sorted: bool = True
    return_counts: bool = False

    def infer(self, data: TensorType) -> TupleType:
        table = TensorType(Distinct().infer(data).shape[1:], "int32")
        return TupleType([data, table, table, TensorType([1], "int32"), *([table] if self.return_counts else [])])

    def expand(self, data: Expr) -> Expr:
        table = Distinct(self.sorted)(data)
        first, which, counts = (reshape(slice_axis(table, 0, row, row + 1), data.tensor_type.shape) for row in range(3))
        number = reshape(count_true(first >= 0), [1])
        return Tuple([pick(data, first, 0), first, which, number, *([counts] if self.return_counts else [])])


@operator("baton.distinct", Fusion.OPAQUE)
class Distinct(Operator):
    """Three rows: where each value first occurs (then -1), which each element is, and their counts (then 0)."""

    sorted: bool = True

    def infer(self, data: TensorType) -> TensorType:
        require_rank("data", data, 1, exactly=True)
        return TensorType((3, data.shape[_sorted_axis(data, 0)]), "int32")

    def compute(self, x: te.Tensor) -> te.Tensor:
        [length] = x.shape
        order = ranking(x, 0, length, ascending=True)

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            leaders, leader = b.scratch([length], "int64"), b.counter()  # The first of each element's equals.
            for i in b.loop(length):
                repeats = loops.less(0, i) & sort_key(x[order[i]]).equal(sort_key(x[leader]))
                b.assign(leader, loops.select(repeats, leader, order[i]))
                leaders[order[i]], out[0, i], out[2, i] = leader, -1, 0
            found = b.counter()
            for step in b.loop(length):
                i = b.position(order[step]) if self.sorted else step
                for is_new in b.either(leaders[i].equal(i)):
                    if is_new:
                        out[0, found], out[1, i] = i, found
                        b.assign(found, found + 1)
                    else:
                        out[1, i] = out[1, leaders[i]]
                out[2, out[1, i]] += 1

        return te.extern((3, length), [x, order], fill, dtype="int32")

    def reference(self, x: Array) -> Array:
        _, first, which, counts = np.unique(dtypes.widen(x), return_index=True, return_inverse=True, return_counts=True)
        order, spare = np.arange(len(first)) if self.sorted else np.argsort(first), (0, len(x) - len(first))
        return np.stack(
            [np.pad(first[order], spare, constant_values=-1), np.argsort(order)[which], np.pad(counts[order], spare)]
        )
