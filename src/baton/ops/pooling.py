"""Pooling in one to three dimensions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, loops, operator, te
from baton.ir.te.tensor import reduce as reduce_over
from baton.ops.base import NUMBERS, AnyLayout, Gradients, as_tuple, common_dtype, type_of
from baton.ops.indexing import read_padded
from baton.ops.layouts import Layout
from baton.ops.reduction import Max, Mean, Reduction
from baton.ops.window import Window, both_sides, spatial_axes


class Pooling(AnyLayout):
    """Works on the spatial axes of any layout that has them whole, and carries the other axes along.

    Each family declares the attributes `layout` and `out_layout`, in the place that Relay gives them.
    """

    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    rank: ClassVar[int]

    @property
    def axes(self) -> list[int]:
        return spatial_axes(self["layout"], self.rank)

    def spatial(self, items: Sequence[Size]) -> Shape:
        """The spatial part of a shape or a position."""
        return tuple(items[axis] for axis in self.axes)

    def with_spatial(self, items: Sequence[Size], spatial: Sequence[Size]) -> Shape:
        changed = dict(zip(self.axes, spatial, strict=True))
        return tuple(changed.get(axis, item) for axis, item in enumerate(items))

    def spatial_shape(self, spatial: Shape) -> Shape:
        raise NotImplementedError

    def infer(self, data: TensorType) -> TensorType:
        layout, out_layout = self["layout"], self["out_layout"]
        if out_layout not in ("", layout):
            raise OpError(f"a pool cannot change the layout from {layout} to {out_layout}")
        Layout(layout).require_rank(data.shape)
        shape = self.with_spatial(data.shape, self.spatial_shape(self.spatial(data.shape)))
        return TensorType(shape, common_dtype(data, accepted=NUMBERS))


def sum_dtype(dtype: str) -> str:
    return dtypes.accumulator(dtype) if dtype in dtypes.FLOATS else "int64"


def mean_of(total: Array, count: Array) -> Array:
    """On integers, it rounds toward zero."""
    return np.asarray(total / count if total.dtype.kind == "f" else np.sign(total) * (np.abs(total) // count))


class Pool(Pooling):
    """Combines what a sliding window sees. `padding` lists the sides before, then those after.

    With `overhang`, the window may be wider than the padded input. It then gives one result or none, as in ONNX.
    """

    pool_size: Any = 1
    strides: Any = 1
    dilation: Any = 1
    padding: Any = 0
    layout: str = ""
    out_layout: str = ""
    ceil_mode: bool = False

    def normalize(self) -> dict[str, Any]:
        spread = {name: as_tuple(self[name], self.rank) for name in ("pool_size", "strides", "dilation")}
        return spread | {"padding": both_sides(self.padding, self.rank)}

    @property
    def window(self) -> Window:
        overhang = vars(self).get("overhang", False)
        return Window(self.pool_size, self.strides, self.dilation, self.padding, self.ceil_mode, overhang)

    def spatial_shape(self, spatial: Shape) -> Shape:
        return self.window.output_shape(spatial)

    def count(self, position: Shape, spatial: Shape, *, with_padding: bool = False) -> Shape:
        """On each axis, how many taps of the window at `position` lie on the input. It is below 1 if none does."""
        window, counts = self.window, []
        starts = window.position(position, [0] * self.rank)
        for axis, (start, step) in enumerate(zip(starts, window.dilation, strict=True)):
            low, high = (-window.before[axis], window.after[axis]) if with_padding else (0, 0)
            first = dims.maximum(dims.ceildiv(low - start, step), 0)
            counts.append(dims.minimum(dims.ceildiv(spatial[axis] + high - start, step), window.size[axis]) - first)
        return tuple(counts)

    def identity(self, dtype: str) -> loops.Expr:
        """What a total starts from; its type is the one in which totals are kept."""
        raise NotImplementedError

    def combine(self, total: loops.Expr, value: loops.Expr) -> loops.Expr:
        raise NotImplementedError

    def finish(self, total: loops.Expr, position: Shape, spatial: Shape, dtype: str) -> loops.Expr:
        """The result for the window at `position` of the output, over an input of size `spatial` and of `dtype`."""
        raise NotImplementedError

    def array(self, x: Array, dtype: str) -> Array:
        """The reference, for a widened `x` of shape [images, *spatial, 1]."""
        raise NotImplementedError

    def compute(self, x: te.Tensor) -> te.Tensor:
        shape, identity = self.infer(type_of(x)).shape, self.identity(x.dtype)
        wide = te.compute(x.shape, lambda *i: x[i].astype(identity.dtype))
        tap = [te.reduce_axis((0, size)) for size in self.pool_size]

        def total(*i: Size) -> loops.Expr:
            seen = read_padded(wide, self.with_spatial(i, self.window.position(self.spatial(i), tap)), identity)
            return reduce_over(seen, tap, self.combine, identity)

        def result(*i: Size) -> loops.Expr:
            return self.finish(totals[i], self.spatial(i), self.spatial(x.shape), x.dtype).astype(x.dtype)

        totals = te.compute(shape, total)
        return te.compute(shape, result)

    def reference(self, x: Array) -> Array:
        last = range(-self.rank, 0)
        images = np.moveaxis(dtypes.widen(x), self.axes, last)
        outer, spatial = images.shape[: -self.rank], images.shape[-self.rank :]
        pooled = self.array(images.reshape(math.prod(outer), *spatial, 1), x.dtype.name)
        return np.moveaxis(pooled.reshape(*outer, *pooled.shape[1:-1]), last, self.axes)

    def flops(self, result: TensorType, data: TensorType) -> Size:
        return result.size * dims.product(self.pool_size)

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        from baton.ops.pool_gradients import unpooled  # Its operators are defined by this one.

        return [unpooled(self, grad, x, out)]


class MaxPool(Pool):
    """A window that lies on padding alone gives the lowest finite value."""

    overhang: bool = False

    def identity(self, dtype: str) -> loops.Expr:
        return loops.const(dtypes.lowest(dtype), dtypes.accumulator(dtype))

    def combine(self, total: loops.Expr, value: loops.Expr) -> loops.Expr:
        return loops.maximum(total, value)

    def finish(self, total: loops.Expr, position: Shape, spatial: Shape, dtype: str) -> loops.Expr:
        if dtype not in dtypes.FLOATS or not self.window.may_see_nothing:
            return total
        sees_data = loops.less(0, reduce(dims.minimum, self.count(position, spatial)))
        return loops.select(sees_data, total, dtypes.lowest_finite(dtype))

    def array(self, x: Array, dtype: str) -> Array:
        def largest(values: Array, fill: float) -> Array:
            return np.asarray(reduce(np.maximum, (seen for _, seen in self.window.taps(values, fill))))

        sees_data = largest(np.ones_like(x[:1]), 0)
        return np.where(sees_data, largest(x, dtypes.lowest(dtype)), dtypes.lowest_finite(dtype))


class AvgPool(Pool):
    count_include_pad: bool = False
    overhang: bool = False

    def identity(self, dtype: str) -> loops.Expr:
        is_short = dtype in (*dtypes.BYTES, "int16") and math.prod(self.pool_size) < 2**16
        return loops.const(0, "int32" if is_short else sum_dtype(dtype))

    def combine(self, total: loops.Expr, value: loops.Expr) -> loops.Expr:
        return total + value

    def finish(self, total: loops.Expr, position: Shape, spatial: Shape, dtype: str) -> loops.Expr:
        count = loops.index(1)
        for taps in self.count(position, spatial, with_padding=self.count_include_pad):
            count *= loops.index(dims.maximum(taps, 1))
        return total / count.astype(total.dtype)

    def array(self, x: Array, dtype: str) -> Array:
        window, x = self.window, x if x.dtype.kind == "f" else x.astype(np.int64)
        counted = np.ones((1, *x.shape[1:-1], 1), x.dtype)
        total = np.asarray(sum(seen for _, seen in window.taps(x, 0)))
        if self.count_include_pad:
            widths = np.array([(0, 0), *zip(window.before, window.after, strict=True), (0, 0)])
            counted, window = np.pad(counted, widths, constant_values=1), replace(window, padding=(0,) * 2 * self.rank)
        return mean_of(total, np.maximum(sum(seen for _, seen in window.taps(counted, 0)), 1))


class GlobalPool(Pooling):
    """A pool whose window is the whole image."""

    reduction: ClassVar[type[Reduction]]
    layout: str = ""
    out_layout: str = ""

    def spatial_shape(self, spatial: Shape) -> Shape:
        return (1,) * self.rank

    def expand(self, data: Expr) -> Expr:
        return self.reduction(tuple(self.axes), keepdims=True)(data)

    def flops(self, result: TensorType, data: TensorType) -> Size:
        return data.size


class _Pool1D(Pool):
    rank = 1
    pool_size: Any = (1,)
    strides: Any = (1,)
    dilation: Any = (1,)
    padding: Any = (0, 0)
    layout: str = "NCW"


class _Pool2D(Pool):
    rank = 2
    pool_size: Any = (1, 1)
    strides: Any = (1, 1)
    dilation: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    layout: str = "NCHW"


class _Pool3D(Pool):
    rank = 3
    pool_size: Any = (1, 1, 1)
    strides: Any = (1, 1, 1)
    dilation: Any = (1, 1, 1)
    padding: Any = (0, 0, 0, 0, 0, 0)
    layout: str = "NCDHW"


@operator("nn.max_pool1d")
class MaxPool1D(_Pool1D, MaxPool):
    """The largest value in each window of a signal."""


@operator("nn.max_pool2d")
class MaxPool2D(_Pool2D, MaxPool):
    """The largest value in each window of an image."""


@operator("nn.max_pool3d")
class MaxPool3D(_Pool3D, MaxPool):
    """The largest value in each window of a volume."""


@operator("nn.avg_pool1d")
class AvgPool1D(_Pool1D, AvgPool):
    """The mean in each window of a signal."""


@operator("nn.avg_pool2d")
class AvgPool2D(_Pool2D, AvgPool):
    """The mean in each window of an image."""


@operator("baton.rounded_avg_pool2d")
class RoundedAvgPool2D(_Pool2D):
    """The mean of the integers in each window, padding aside, to the nearest one. Ties go away from zero."""

    def infer(self, data: TensorType) -> TensorType:
        common_dtype(data, accepted=("int8", "uint8", "int16"))
        return super().infer(data)

    def identity(self, dtype: str) -> loops.Expr:
        return loops.const(0, "int32")

    def combine(self, total: loops.Expr, value: loops.Expr) -> loops.Expr:
        return total + value

    def finish(self, total: loops.Expr, position: Shape, spatial: Shape, dtype: str) -> loops.Expr:
        rows, columns = (loops.index(dims.maximum(taps, 1)) for taps in self.count(position, spatial))
        count = (rows * columns).astype("int32")
        return loops.select(total > 0, total + (count >> 1), total - (count >> 1)) / count

    def array(self, x: Array, dtype: str) -> Array:
        means = AvgPool2D.adopt(self).array(x.astype(np.float64), "float64")
        return np.asarray(np.trunc(means + np.copysign(0.5, means)))


@operator("nn.avg_pool3d")
class AvgPool3D(_Pool3D, AvgPool):
    """The mean in each window of a volume."""


@operator("nn.global_max_pool1d")
class GlobalMaxPool1D(GlobalPool):
    reduction, rank = Max, 1
    layout: str = "NCW"


@operator("nn.global_max_pool2d")
class GlobalMaxPool2D(GlobalPool):
    reduction, rank = Max, 2
    layout: str = "NCHW"


@operator("nn.global_max_pool3d")
class GlobalMaxPool3D(GlobalPool):
    reduction, rank = Max, 3
    layout: str = "NCDHW"


@operator("nn.global_avg_pool1d")
class GlobalAvgPool1D(GlobalPool):
    reduction, rank = Mean, 1
    layout: str = "NCW"


@operator("nn.global_avg_pool2d")
class GlobalAvgPool2D(GlobalPool):
    reduction, rank = Mean, 2
    layout: str = "NCHW"


@operator("nn.global_avg_pool3d")
class GlobalAvgPool3D(GlobalPool):
    reduction, rank = Mean, 3
    layout: str = "NCDHW"
