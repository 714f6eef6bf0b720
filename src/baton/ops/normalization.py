"""Normalization layers. `center` and `scale` say whether `beta` and `gamma` are applied."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, const, loops, operator, te
from baton.ops.base import (
    Gradients,
    Operator,
    as_tuple,
    as_type,
    axes_of,
    axis_of,
    common_dtype,
    replaced,
    require_rank,
    require_shape,
    widened,
)
from baton.ops.binary import Maximum, Power
from baton.ops.indexing import read_padded
from baton.ops.padding import Pad
from baton.ops.reduction import Mean, Sum
from baton.ops.relayout import Relayout
from baton.ops.shape import along, reshape
from baton.ops.slicing import crop
from baton.ops.unary import Rsqrt, Sqrt


@operator("baton.standardize", Fusion.OUT_ELEMWISE_FUSABLE)
class Standardize(Operator):
    """`(data - mean) / sqrt(variance + epsilon)` over `axes`: what the compiler makes of every norm.

    Unless it is `centered`, the mean is taken to be 0. One of the axes, `group_axis`, may be cut into `groups` that
    have statistics of their own.
    """

    axes: tuple[int, ...]
    epsilon: float = 1e-5
    centered: bool = True
    groups: int = 1
    group_axis: int = 0

    def infer(self, data: TensorType) -> TensorType:
        axes, axis = axes_of(self.axes, data.rank), axis_of(self.group_axis, data.rank)
        if self.groups != 1 and (
            self.groups < 1 or axis not in axes or not dims.same(data.shape[axis] % self.groups, 0)
        ):
            raise OpError(f"axis {axis} must be one of the axes {list(axes)}, and divide into {self.groups} groups")
        return TensorType(data.shape, common_dtype(data, accepted=dtypes.FLOATS))

    def tiling(self, shape: Shape) -> tuple[Shape, Shape]:
        """The elements that share statistics make a tile. Along each axis: the number of tiles, and their extent."""
        cuts = dict.fromkeys(axes_of(self.axes, len(shape)), 1)
        if self.groups > 1:
            cuts[self.group_axis % len(shape)] = self.groups
        counts = tuple(cuts.get(axis, size) for axis, size in enumerate(shape))
        return counts, tuple(size // cuts[axis] if axis in cuts else 1 for axis, size in enumerate(shape))

    def _ungrouped(self, shape: Shape) -> tuple[Shape, tuple[int, ...]]:
        """A shape in which the groups have an axis of their own, and the axes to reduce in it."""
        if self.groups == 1:
            return shape, self.axes
        cut = self.group_axis % len(shape)
        axes = tuple(axis + (axis >= cut) for axis in axes_of(self.axes, len(shape)))
        return (*shape[:cut], self.groups, shape[cut] // self.groups, *shape[cut + 1 :]), axes

    def decompose(self, data: Expr) -> Expr:
        type_ = data.tensor_type
        shape, axes = self._ungrouped(type_.shape)
        mean, wide = Mean(axes, keepdims=True), reshape(data, shape).astype(dtypes.accumulator(type_.dtype))
        deviation = wide - mean(wide) if self.centered else wide
        result = as_type(deviation * Rsqrt()(mean(deviation * deviation) + self.epsilon), type_.dtype)
        return reshape(result, type_.shape)

    def reference(self, x: Array) -> Array:
        shape, axes = self._ungrouped(x.shape)
        wide = x.astype(np.float64).reshape(TensorType(shape, "float64").concrete_shape)
        count = np.prod([wide.shape[axis] for axis in axes])
        deviation = wide - wide.sum(axes, keepdims=True) / count if self.centered else wide
        variance = (deviation**2).sum(axes, keepdims=True) / count
        return np.reshape(deviation / np.sqrt(variance + self.epsilon), x.shape)

    def flops(self, result: TensorType, data: TensorType) -> Size:
        return (6 if self.centered else 3) * data.size

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axes=tuple(sorted(move.axes(self.axes))), group_axis=move.axis(self.group_axis))


class Normalization(Operator):
    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    operations: ClassVar[int] = 8
    per_sample: ClassVar[bool] = False  # Whether it takes the first axis to be the batch.
    axis: int = 1
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        return [TensorType([data.shape[axis_of(self.axis, data.rank)]], data.dtype)] * (len(self.inputs) - 1)

    def _check(self, data: TensorType, *parameters: TensorType) -> TensorType:
        for name, given, expected in zip(list(self.inputs)[1:], parameters, self.parameter_types(data), strict=True):
            require_shape(name, given, expected.shape)
        return TensorType(data.shape, common_dtype(data, *parameters, accepted=dtypes.FLOATS))

    def standardized(self, data: Expr, axes: Iterable[int]) -> Expr:
        return Standardize(tuple(axes), self.epsilon).decompose(data)

    def rescaled(self, data: Expr, gamma: Expr, beta: Expr) -> Expr:
        result = data * along(gamma, self.axis, data) if self.scale else data
        return result + along(beta, self.axis, data) if self.center else result

    def flops(self, result: object, data: TensorType, *parameters: TensorType) -> Size:
        return self.operations * data.size

    def with_layout(self, move: Relayout) -> Self | None:
        return None if self.per_sample and move.axis(0) else self.replace(axis=move.axis(self.axis))


@operator("nn.batch_norm")
class BatchNorm(Normalization):
    """Normalize with the given statistics. Returns the result, `moving_mean` and `moving_var`."""

    operations = 2

    def infer(
        self, data: TensorType, gamma: TensorType, beta: TensorType, moving_mean: TensorType, moving_var: TensorType
    ) -> TupleType:
        return TupleType([self._check(data, gamma, beta, moving_mean, moving_var), moving_mean, moving_var])

    def expand(self, data: Expr, gamma: Expr, beta: Expr, mean: Expr, variance: Expr) -> Expr:
        factor: Expr = Rsqrt()(variance + self.epsilon)
        factor = factor * gamma if self.scale else factor
        shift = beta - mean * factor if self.center else -mean * factor
        return Tuple([data * along(factor, self.axis, data) + along(shift, self.axis, data), mean, variance])


@operator("nn.instance_norm")
class InstanceNorm(Normalization):
    """Normalize each channel (`axis`) of each sample over its remaining axes."""

    per_sample = True

    def infer(self, data: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        require_rank("data", data, 3)
        return self._check(data, gamma, beta)

    def expand(self, data: Expr, gamma: Expr, beta: Expr) -> Expr:
        rank = data.tensor_type.rank
        return self.rescaled(self.standardized(data, sorted({*range(1, rank)} - {self.axis % rank})), gamma, beta)


@operator("nn.group_norm", order="data gamma beta num_groups")
class GroupNorm(Normalization):
    """Cut the channels (`axis`) of each sample into `num_groups`, and normalize each group over all remaining axes."""

    per_sample = True
    num_groups: int = 1

    def infer(self, data: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        channels = data.shape[axis_of(self.axis, data.rank)]
        if self.num_groups < 1 or not dims.same(channels % self.num_groups, 0):
            raise OpError(f"the {channels} channels do not divide into {self.num_groups} groups")
        return self._check(data, gamma, beta)

    def expand(self, data: Expr, gamma: Expr, beta: Expr) -> Expr:
        shape = data.tensor_type.shape
        axis = axis_of(self.axis, len(shape))
        grouped = reshape(data, (*shape[:axis], self.num_groups, shape[axis] // self.num_groups, *shape[axis + 1 :]))
        normalized = self.standardized(grouped, (i for i in range(1, len(shape) + 1) if i != axis))
        return self.rescaled(reshape(normalized, shape), gamma, beta)


@operator("nn.layer_norm")
class LayerNorm(Normalization):
    """Normalize along `axis`."""

    axis: int = -1

    def infer(self, data: TensorType, gamma: TensorType, beta: TensorType) -> TensorType:
        return self._check(data, gamma, beta)

    def compute(self, x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        axis = axis_of(self.axis, x.ndim)
        j, k, shape = te.reduce_axis((0, x.shape[axis])), te.reduce_axis((0, x.shape[axis])), replaced(x.shape, axis, 1)
        count = loops.index(x.shape[axis]).astype(dtypes.accumulator(x.dtype))
        total = te.compute(shape, lambda *i: te.sum(widened(x[replaced(i, axis, j)]), j))
        centered = te.compute(x.shape, lambda *i: widened(x[i]) - total[replaced(i, axis, 0)] / count)
        squares = te.compute(x.shape, lambda *i: centered[i] * centered[i])
        spread = te.compute(shape, lambda *i: te.sum(squares[replaced(i, axis, k)], k))

        def element(*i: Size) -> loops.Expr:
            deviation = loops.apply("sqrt", spread[replaced(i, axis, 0)] / count + self.epsilon)
            scale, shift = widened(gamma[i[axis]]) if self.scale else 1, widened(beta[i[axis]]) if self.center else 0
            return loops.fma(centered[i] / deviation, scale, shift).astype(x.dtype)

        return te.compute(x.shape, element)

    def reference(self, x: Array, gamma: Array, beta: Array) -> Array:
        rows = np.moveaxis(dtypes.widen(x), self.axis, -1)
        centered = rows - rows.sum(-1, keepdims=True) / gamma.size
        rows = centered / np.sqrt((centered**2).sum(-1, keepdims=True) / gamma.size + self.epsilon)
        rows = rows * (dtypes.widen(gamma) if self.scale else 1) + (dtypes.widen(beta) if self.center else 0)
        return np.asarray(np.moveaxis(rows, -1, self.axis))

    def gradient(self, x: Expr, gamma: Expr, beta: Expr, *, out: Expr, grad: Expr) -> Gradients:
        wide, mean = dtypes.accumulator(x.tensor_type.dtype), Mean((self.axis,), keepdims=True)
        grad, centered = grad.astype(wide), x.astype(wide) - mean(x.astype(wide))
        factor = Rsqrt()(mean(centered * centered) + self.epsilon)
        normalized, across = centered * factor, Sum((self.axis,), exclude=True)
        inner = grad * along(gamma.astype(wide), self.axis, x) if self.scale else grad
        return (
            factor * (inner - mean(inner) - normalized * mean(inner * normalized)),
            across(grad * normalized) if self.scale else None,
            across(grad) if self.center else None,
        )


@operator("nn.lrn", Fusion.OUT_ELEMWISE_FUSABLE)
class LocalResponseNorm(Operator):
    """`data / (bias + alpha * m) ** beta`, where `m` is the mean square of the `size` neighbours along `axis`.

    Neighbours beyond the ends count as zeros. A window of even size reaches further back than forward.
    """

    size: int = 5
    axis: int = 1
    bias: float = 2
    alpha: float = 1e-5
    beta: float = 0.75

    def infer(self, data: TensorType) -> TensorType:
        axis_of(self.axis, data.rank)
        if self.size < 1:
            raise OpError(f"size is {self.size}, and must be positive")
        return TensorType(data.shape, common_dtype(data, accepted=dtypes.FLOATS))

    def compute(self, x: te.Tensor) -> te.Tensor:
        axis, tap = axis_of(self.axis, x.ndim), te.reduce_axis((0, self.size))

        def total(*i: Size) -> loops.Expr:
            seen = widened(read_padded(x, replaced(i, axis, i[axis] + tap - self.size // 2), 0))
            return te.sum(seen * seen, tap)

        def element(*i: Size) -> loops.Expr:
            base = loops.fma(totals[i], self.alpha / self.size, self.bias)
            if self.beta == 0.75:  # Nearly every network's, and square roots take whole vectors.
                root = loops.apply("sqrt", base)
                return (widened(x[i]) / (root * loops.apply("sqrt", root))).astype(x.dtype)
            return (widened(x[i]) / loops.apply("pow", base, self.beta)).astype(x.dtype)

        totals = te.compute(x.shape, total)
        return te.compute(x.shape, element)

    def reference(self, x: Array) -> Array:
        rows = np.moveaxis(dtypes.widen(x), self.axis, -1)
        squares = np.pad(rows**2, [(0, 0)] * (x.ndim - 1) + [(self.size // 2, (self.size - 1) // 2)])
        totals = sum(squares[..., tap : tap + rows.shape[-1]] for tap in range(self.size))
        return np.asarray(np.moveaxis(rows / (self.bias + self.alpha * totals / self.size) ** self.beta, -1, self.axis))

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.axis(self.axis))

    def decompose(self, data: Expr) -> Expr:
        type_, axis = data.tensor_type, axis_of(self.axis, data.tensor_type.rank)
        widths = replaced([(0, 0)] * type_.rank, axis, (self.size // 2, (self.size - 1) // 2))
        squares = Pad(widths)(data * data, const(0, type_.dtype))
        first, *others = (crop(squares, axis, tap, tap + type_.shape[axis]) for tap in range(self.size))
        base = sum(others, first) * (self.alpha / self.size) + self.bias
        return data * Power()(base, const(-self.beta, type_.dtype))


@operator("nn.l2_normalize", Fusion.OUT_ELEMWISE_FUSABLE)
class L2Normalize(Operator):
    """`data / sqrt(max(sum(data ** 2), eps))`, summing over the axes in `axis`, or over all."""

    eps: float
    axis: tuple[int, ...] | None = None

    def normalize(self) -> dict[str, Any]:
        return {"axis": as_tuple(self.axis)}

    def infer(self, data: TensorType) -> TensorType:
        axes_of(self.axis or (), data.rank)
        return TensorType(data.shape, common_dtype(data, accepted=dtypes.FLOATS))

    def expand(self, data: Expr) -> Expr:
        dtype = data.tensor_type.dtype
        wide = data.astype(dtypes.accumulator(dtype))
        total = Sum(self.axis or None, keepdims=True)(wide * wide)
        return as_type(wide / Sqrt()(Maximum()(total, const(self.eps, wide.tensor_type.dtype))), dtype)

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.axes(self.axis)) if self.axis else self
