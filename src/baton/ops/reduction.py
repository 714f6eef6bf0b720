"""Reductions over some axes of a tensor."""

import operator as python
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, Symbol
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, loops, operator, te
from baton.ir.te.tensor import Reduce, reduce
from baton.ops.base import (
    NUMBERS,
    Alignment,
    Gradients,
    Operator,
    as_tuple,
    as_type,
    axes_of,
    common_dtype,
    require_positions,
    type_of,
    widened,
)
from baton.ops.binary import Equal, count_zeros, masked, zeros_to_ones
from baton.ops.creation import size_value
from baton.ops.relayout import Relayout
from baton.ops.shape import BroadcastTo, reshape


class Reduction(Operator):
    """Reduces the axes in `axis` (all, if there are none), or with `exclude`, the others."""

    fusion = Fusion.COMM_REDUCE
    accepts: ClassVar[Collection[str]] = NUMBERS
    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    exclude: bool = False

    def normalize(self) -> dict[str, Any]:
        return {"axis": as_tuple(self.axis)}

    def axes(self, rank: int) -> tuple[int, ...]:
        if not self.axis:
            return tuple(range(rank))
        named = axes_of(self.axis, rank)
        return tuple(axis for axis in range(rank) if (axis in named) != self.exclude)

    def count(self, shape: Shape) -> Size:
        return dims.product(shape[axis] for axis in self.axes(len(shape)))

    def infer(self, data: TensorType) -> TensorType:
        axes = self.axes(data.rank)
        shape = [
            1 if axis in axes else size for axis, size in enumerate(data.shape) if self.keepdims or axis not in axes
        ]
        return TensorType(shape, common_dtype(data, accepted=self.accepts))

    def total(self, term: loops.Expr, over: list[Symbol]) -> loops.Expr:
        raise NotImplementedError

    def finish(self, total: loops.Expr, count: Size) -> loops.Expr:
        return total

    def array(self, x: Array, axes: tuple[int, ...]) -> Any:
        raise NotImplementedError

    def compute(self, x: te.Tensor) -> te.Tensor:
        result = self.infer(type_of(x))
        over = {axis: te.reduce_axis((0, x.shape[axis])) for axis in self.axes(x.ndim)}

        def element(*i: Size) -> loops.Expr:
            kept = iter(index for axis, index in enumerate(i) if not (self.keepdims and axis in over))
            term = x[[over[axis] if axis in over else next(kept) for axis in range(x.ndim)]]
            return self.total(widened(term), list(over.values()))

        totals = te.compute(result.shape, element)
        return te.compute(result.shape, lambda *i: self.finish(totals[i], self.count(x.shape)).astype(result.dtype))

    def reference(self, x: Array) -> Array:
        return np.reshape(self.array(dtypes.widen(x), self.axes(x.ndim)), self.infer(type_of(x)).concrete_shape)

    def flops(self, result: TensorType, data: TensorType) -> Size:
        return data.size

    def with_layout(self, move: Relayout) -> Self | None:
        moved = move.axes(self.axes(len(move.old)))
        return self.replace(axis=moved, exclude=False) if moved else None

    def result_relayout(self, move: Relayout) -> Relayout:
        return move if self.keepdims else move.without(self.axes(len(move.old)))

    def kept(self, result: Expr, x: Expr) -> Expr:
        """`result` with the axes that it would have with `keepdims`."""
        return reshape(result, self.replace(keepdims=True).infer(x.tensor_type).shape)

    def count_where(self, mask: Expr, dtype: str) -> Expr:
        return Sum(self.axis, True, self.exclude)(mask.astype(dtype))


@operator("sum")
class Sum(Reduction):
    """On bool, it is `any`."""

    accepts = dtypes.ALL

    def total(self, term: loops.Expr, over: list[Symbol]) -> loops.Expr:
        return (te.max if term.dtype == "bool" else te.sum)(term, over)

    def array(self, x: Array, axes: tuple[int, ...]) -> Any:
        return x.sum(axes, x.dtype)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [BroadcastTo(x.tensor_type.shape)(self.kept(grad, x))]


@operator("mean")
class Mean(Reduction):
    """On integers, it rounds toward zero."""

    def total(self, term: loops.Expr, over: list[Symbol]) -> loops.Expr:
        return te.sum(term if term.dtype in dtypes.FLOATS else term.astype("int64"), over)

    def finish(self, total: loops.Expr, count: Size) -> loops.Expr:
        return total / loops.index(count if total.dtype in dtypes.FLOATS else dims.maximum(count, 1)).astype(
            total.dtype
        )

    def array(self, x: Array, axes: tuple[int, ...]) -> Any:
        count = dims.evaluate(self.count(x.shape), {})
        if x.dtype.kind == "f":
            return x.sum(axes) / count
        total = x.sum(axes, np.int64)
        return np.sign(total) * (np.abs(total) // max(count, 1))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        shape, dtype = x.tensor_type.shape, x.tensor_type.dtype
        share = as_type(1 / size_value(self.count(shape), "float64"), dtype)
        return [BroadcastTo(shape)(self.kept(grad, x) * share)]


@operator("variance", Fusion.COMM_REDUCE)
class Variance(Operator):
    """The mean square of `data - mean`. With `unbiased`, the sum is divided by one less than the count."""

    alignment = Alignment.BROADCAST
    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    exclude: bool = False
    unbiased: bool = False

    def normalize(self) -> dict[str, Any]:
        return {"axis": as_tuple(self.axis)}

    def infer(self, data: TensorType, mean: TensorType) -> TensorType:
        common_dtype(data, mean, accepted=NUMBERS)
        BroadcastTo(data.shape).infer(mean)
        return Mean.adopt(self).infer(data)

    def expand(self, data: Expr, mean: Expr) -> Expr:
        dtype = data.tensor_type.dtype
        wide = dtypes.accumulator(dtype) if dtype in dtypes.FLOATS else "int64"
        deviation = data.astype(wide) - mean.astype(wide)
        if not self.unbiased:
            return as_type(Mean.adopt(self)(deviation * deviation), dtype)
        total = Sum.adopt(self)
        return as_type(total(deviation * deviation) / size_value(total.count(data.tensor_type.shape) - 1, wide), dtype)

    def with_layout(self, move: Relayout) -> Self | None:
        mean = Mean.adopt(self).with_layout(move)
        return self.replace(**vars(mean)) if mean else None

    def result_relayout(self, move: Relayout) -> Relayout:
        return Mean.adopt(self).result_relayout(move)


@operator("prod")
class Prod(Reduction):
    """On bool, it is `all`."""

    accepts = dtypes.ALL

    def total(self, term: loops.Expr, over: list[Symbol]) -> loops.Expr:
        return te.min(term, over) if term.dtype == "bool" else reduce(term, over, python.mul, 1)

    def array(self, x: Array, axes: tuple[int, ...]) -> Any:
        return x.prod(axes, x.dtype)

    def on_sizes(self, x: Array) -> Array:
        return np.asarray(x.prod(self.axes(x.ndim), keepdims=self.keepdims), object)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """The product of the other elements, found without dividing by zero."""
        factors, alone = zeros_to_ones(x), Equal()(self.count_where(count_zeros(x), "int32"), count_zeros(x))
        return [masked(alone, self.kept(grad * self(factors), x) / factors)]


class Extreme(Reduction):
    accepts: ClassVar[Collection[str]] = dtypes.ALL

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """Equal values share it."""
        chosen = Equal()(x, self.kept(out, x))
        return [masked(chosen, self.kept(grad, x) / self.count_where(chosen, x.tensor_type.dtype))]


@operator("max")
class Max(Extreme):
    def total(self, term: loops.Expr, over: list[Symbol]) -> loops.Expr:
        return te.max(term, over)

    def array(self, x: Array, axes: tuple[int, ...]) -> Any:
        return x.max(axes, initial=dtypes.lowest(x.dtype.name))


@operator("min")
class Min(Extreme):
    def total(self, term: loops.Expr, over: list[Symbol]) -> loops.Expr:
        return te.min(term, over)

    def array(self, x: Array, axes: tuple[int, ...]) -> Any:
        return x.min(axes, initial=dtypes.highest(x.dtype.name))


@operator("all")
class All(Min):
    accepts = ("bool",)


@operator("any")
class AnyTrue(Max):
    accepts = ("bool",)


class ArgReduction(Reduction):
    """The position of the extreme value, counted in row-major order over the reduced axes. NaN wins."""

    accepts = dtypes.ALL
    worst: ClassVar[Callable[[str], float]]
    beats: ClassVar[Callable[[loops.Expr, loops.Expr], loops.Expr]]
    numpy: ClassVar[Callable[..., Any]]
    select_last_index: bool = False
    dtype: str = "int32"

    def infer(self, data: TensorType) -> TensorType:
        if not dims.at_least(self.count(data.shape), 1):
            raise OpError("an empty axis has no extreme value")
        require_positions(self.dtype, self.count(data.shape))
        return TensorType(super().infer(data).shape, self.dtype)

    def total(self, term: loops.Expr, over: list[Symbol]) -> loops.Expr:
        def combine(best: Sequence[loops.Expr], new: Sequence[loops.Expr]) -> list[loops.Expr]:
            (a, i), (b, j) = best, new
            a_nan, b_nan = a.not_equal(a), b.not_equal(b)
            tie = (a.equal(b) | (a_nan & b_nan)) & (j > i if self.select_last_index else j < i)
            wins = type(self).beats(b, a) | (b_nan & ~a_nan) | tie
            return [loops.select(wins, b, a), loops.select(wins, j, i)]

        extents = [axis.extent or 0 for axis in over]
        dtype = "int32" if dims.nonnegative(2**31 - dims.product(extents)) else self.dtype  # Narrow ones are quicker.
        position = loops.index(dims.flatten(over, extents)).astype(dtype)
        nowhere = loops.const(-1 if self.select_last_index else dtypes.highest(dtype), dtype)
        identities = loops.const(type(self).worst(term.dtype), term.dtype), nowhere
        return Reduce(dtype, 1, tuple(over), (term, position), identities, combine, result=1)

    def array(self, x: Array, axes: tuple[int, ...]) -> Any:
        count = dims.evaluate(self.count(x.shape), {})
        rows = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim)).reshape(-1, count)
        return count - 1 - type(self).numpy(rows[:, ::-1], 1) if self.select_last_index else type(self).numpy(rows, 1)

    def with_layout(self, move: Relayout) -> Self | None:
        moved = move.axes(self.axes(len(move.old)))
        return super().with_layout(move) if moved == sorted(moved) and not move.old.is_split else None


@operator("argmax")
class ArgMax(ArgReduction):
    worst, beats, numpy = dtypes.lowest, python.gt, np.argmax


@operator("argmin")
class ArgMin(ArgReduction):
    worst, beats, numpy = dtypes.highest, python.lt, np.argmin
