"""Pools that are given the size of their result, and cut the input into that many windows."""

from typing import Any, ClassVar

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Op, TensorType, loops, operator, te
from baton.ops.base import as_tuple, as_type, type_of
from baton.ops.binary import Minimum, masked
from baton.ops.creation import Iota, size_value
from baton.ops.indexing import Take
from baton.ops.pooling import Pooling, mean_of, sum_dtype
from baton.ops.reduction import Max, Sum
from baton.ops.shape import ExpandDims


def _bounds(position: Size, size: Size, count: Size) -> tuple[Size, Size]:
    """Where a window starts and stops, among `count` that cover `size`. Neighbours may share one element."""
    return position * size // count, dims.ceildiv((position + 1) * size, count)


class AdaptivePool(Pooling):
    """Without `output_size`, the size stays as it is."""

    kind: ClassVar[str]  # "max" or "avg".
    output_size: Any = None
    layout: str = ""
    out_layout: str = ""

    def normalize(self) -> dict[str, Any]:
        return {"output_size": as_tuple(self.output_size, self.rank) or None}

    def spatial_shape(self, spatial: Shape) -> Shape:
        shape: Shape = self.output_size or spatial
        if len(shape) != self.rank or not all(dims.at_least(size, 1) for size in shape):
            raise OpError(f"output_size is {dims.format_shape(shape)}, and must be {self.rank} positive sizes")
        if not all(dims.at_least(size, 1) for size in spatial):
            raise OpError("an empty axis has nothing to pool")
        return shape

    def expand(self, data: Expr) -> Expr | None:
        """Windows of one size are an ordinary pool, which is faster."""
        spatial = self.spatial(data.tensor_type.shape)
        counts, name = self.spatial_shape(spatial), f"{self.kind}_pool{self.rank}d"
        if counts == spatial:
            return data
        if set(counts) == {1}:
            return Op.get(f"nn.global_{name}").build(data, self.layout)
        if all(isinstance(size, int) and size % count == 0 for size, count in zip(spatial, counts, strict=True)):
            size = [size // count for size, count in zip(spatial, counts, strict=True)]
            return Op.get(f"nn.{name}").build(data, size, size, layout=self.layout)
        return None

    def compute(self, x: te.Tensor) -> te.Tensor:
        shape, spatial = self.infer(type_of(x)).shape, self.spatial(x.shape)
        counts, is_max = self.spatial(shape), self.kind == "max"
        dtype = dtypes.accumulator(x.dtype) if is_max else sum_dtype(x.dtype)
        taps = [te.reduce_axis((0, dims.ceildiv(n - 1, count) + 1)) for n, count in zip(spatial, counts, strict=True)]

        def windows(i: Shape) -> list[tuple[Size, Size]]:
            return list(map(_bounds, self.spatial(i), spatial, counts))

        def total(*i: Size) -> loops.Expr:
            position, inside = [], loops.const(True, "bool")
            for (start, stop), tap in zip(windows(i), taps, strict=True):
                position.append(start + tap)
                inside &= loops.less(start + tap, stop)
            seen = x[self.with_spatial(i, position)].astype(dtype)
            if is_max:
                return te.max(te.if_then_else(inside, seen, dtypes.lowest(dtype)), taps)
            return te.sum(te.if_then_else(inside, seen, 0), taps)

        def result(*i: Size) -> loops.Expr:
            count = loops.index(dims.product(stop - start for start, stop in windows(i))).astype(dtype)
            return (totals[i] if is_max else totals[i] / count).astype(x.dtype)

        totals = te.compute(shape, total)
        return te.compute(shape, result)

    def reference(self, x: Array) -> Array:
        combine = np.maximum if self.kind == "max" else np.add
        totals = dtypes.widen(x) if self.kind == "max" or x.dtype.name in dtypes.FLOATS else x.astype(np.int64)
        counts = np.ones([1] * x.ndim, np.int64)
        for axis, count in zip(self.axes, self.output_size, strict=True):
            bounds = np.array([_bounds(i, x.shape[axis], count) for i in range(count)])
            windows = [np.arange(start, stop) for start, stop in bounds]
            totals = np.stack([combine.reduce(totals.take(window, axis), axis) for window in windows], axis)
            counts = np.concatenate([counts * len(window) for window in windows], axis)
        return totals if self.kind == "max" else mean_of(totals, counts)

    def flops(self, result: TensorType, data: TensorType) -> Size:
        return data.size

    def decompose(self, data: Expr) -> Expr:
        """One axis at a time. A window that is shorter than the longest repeats its last element."""
        if (simpler := self.expand(data)) is not None:
            return simpler
        type_ = data.tensor_type
        for axis, count in zip(self.axes, self.output_size, strict=True):
            size, number = type_.shape[axis], ExpandDims(1)(Iota(count)())
            start = number * size_value(size) / size_value(count)
            stop = ((number + 1) * size_value(size) + size_value(count - 1)) / size_value(count)
            places = start + Iota(dims.ceildiv(size - 1, count) + 1)()
            seen = Take(axis)(data, Minimum()(places, stop - 1))
            shares = masked(places < stop, 1 / as_type(stop - start, type_.dtype))
            weighted = seen * ExpandDims(2, type_.rank - 1 - axis)(shares)
            data = Max((axis + 1,))(seen) if self.kind == "max" else Sum((axis + 1,))(weighted)
        return data


@operator("nn.adaptive_max_pool1d")
class AdaptiveMaxPool1D(AdaptivePool):
    """The largest value in each of `output_size` windows of a signal."""

    kind, rank = "max", 1
    layout: str = "NCW"


@operator("nn.adaptive_max_pool2d")
class AdaptiveMaxPool2D(AdaptivePool):
    """The largest value in each of `output_size` windows of an image."""

    kind, rank = "max", 2
    layout: str = "NCHW"


@operator("nn.adaptive_max_pool3d")
class AdaptiveMaxPool3D(AdaptivePool):
    """The largest value in each of `output_size` windows of a volume."""

    kind, rank = "max", 3
    layout: str = "NCDHW"


@operator("nn.adaptive_avg_pool1d")
class AdaptiveAvgPool1D(AdaptivePool):
    """The mean in each of `output_size` windows of a signal."""

    kind, rank = "avg", 1
    layout: str = "NCW"


@operator("nn.adaptive_avg_pool2d")
class AdaptiveAvgPool2D(AdaptivePool):
    """The mean in each of `output_size` windows of an image."""

    kind, rank = "avg", 2
    layout: str = "NCHW"


@operator("nn.adaptive_avg_pool3d")
class AdaptiveAvgPool3D(AdaptivePool):
    """The mean in each of `output_size` windows of a volume."""

    kind, rank = "avg", 3
    layout: str = "NCDHW"
