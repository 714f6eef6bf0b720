"""Pooling in one to three dimensions."""

from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.dtypes import Array
from baton.errors import OpError
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.base import NUMBERS, Operator, as_tuple, common_dtype, inverse, type_of
from baton.ops.indexing import read_padded
from baton.ops.reduction import Max, Mean, Reduction
from baton.ops.window import Window, both_sides, channels_last, relayout, reorder
from baton.te.tensor import reduce as reduce_over


def _check_layouts(layout: str, out_layout: str) -> None:
    if out_layout not in ("", layout):
        raise OpError(f"a pool cannot change the layout from {layout} to {out_layout}")


class Pool(Operator):
    """Combines what a sliding window sees. `padding` lists the sides before, then those after."""

    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    rank: ClassVar[int]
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
        return Window(self.pool_size, self.strides, self.dilation, self.padding, self.ceil_mode)

    @property
    def plain(self) -> str:
        return channels_last(self.rank)

    def infer(self, data: TensorType) -> TensorType:
        _check_layouts(self.layout, self.out_layout)
        batch, *spatial, channels = reorder(data.shape, self.layout, self.plain)
        shape = reorder((batch, *self.window.output_shape(spatial), channels), self.plain, self.layout)
        return TensorType(shape, common_dtype(data, accepted=NUMBERS))

    def identity(self, dtype: str) -> loops.Expr:
        """What a total starts from; its type is the one in which totals are kept."""
        raise NotImplementedError

    def combine(self, total: loops.Expr, value: loops.Expr) -> loops.Expr:
        raise NotImplementedError

    def finish(self, total: loops.Expr, position: Shape, spatial: Shape) -> loops.Expr:
        """The result for the window at `position` of the output, over an input of size `spatial`."""
        return total

    def array(self, x: Array) -> Array:
        """The reference, for channels-last `x`."""
        raise NotImplementedError

    def compute(self, x: te.Tensor) -> te.Tensor:
        shape, identity = self.infer(type_of(x)).shape, self.identity(x.dtype)
        plain_shape = reorder(x.shape, self.layout, self.plain)
        plain = te.compute(plain_shape, lambda *i: x[reorder(i, self.plain, self.layout)].astype(identity.dtype))
        tap = [te.reduce_axis((0, size)) for size in self.pool_size]

        def total(*i: Size) -> loops.Expr:
            image, *position, channel = reorder(i, self.layout, self.plain)
            seen = read_padded(plain, (image, *self.window.position(position, tap), channel), identity)
            return reduce_over(seen, tap, self.combine, identity)

        def result(*i: Size) -> loops.Expr:
            return self.finish(totals[i], reorder(i, self.layout, self.plain)[1:-1], plain_shape[1:-1]).astype(x.dtype)

        totals = te.compute(shape, total)
        return te.compute(shape, result)

    def reference(self, x: Array) -> Array:
        pooled = self.array(dtypes.widen(x).transpose(relayout(self.layout, self.plain)))
        return pooled.transpose(relayout(self.plain, self.layout))

    def flops(self, result: TensorType, data: TensorType) -> Size:
        return result.size * dims.product(self.pool_size)

    def permuted(self, axes: tuple[int, ...]) -> Self:
        return self.replace(layout="".join(self.layout[axis] for axis in inverse(axes)), out_layout="")


class MaxPool(Pool):
    def identity(self, dtype: str) -> loops.Expr:
        return loops.const(dtypes.lowest(dtype), dtypes.accumulator(dtype))

    def combine(self, total: loops.Expr, value: loops.Expr) -> loops.Expr:
        return loops.maximum(total, value)

    def array(self, x: Array) -> Array:
        return np.asarray(reduce(np.maximum, (seen for _, seen in self.window.taps(x, dtypes.lowest(x.dtype.name)))))


class AvgPool(Pool):
    count_include_pad: bool = False

    def identity(self, dtype: str) -> loops.Expr:
        return loops.const(0, dtypes.accumulator(dtype) if dtype in dtypes.FLOATS else "int64")

    def combine(self, total: loops.Expr, value: loops.Expr) -> loops.Expr:
        return total + value

    def finish(self, total: loops.Expr, position: Shape, spatial: Shape) -> loops.Expr:
        window, count = self.window, loops.index(1)
        starts = window.position(position, [0] * self.rank)
        for axis, (start, step) in enumerate(zip(starts, window.dilation, strict=True)):
            low, high = (-window.before[axis], window.after[axis]) if self.count_include_pad else (0, 0)
            first = dims.maximum(dims.ceildiv(low - start, step), 0)
            stop = dims.minimum(dims.ceildiv(spatial[axis] + high - start, step), window.size[axis])
            count *= loops.index(dims.maximum(stop - first, 1))
        return total / count.astype(total.dtype)

    def array(self, x: Array) -> Array:
        window, x = self.window, x if x.dtype.kind == "f" else x.astype(np.int64)
        counted = np.ones((1, *x.shape[1:-1], 1), x.dtype)
        total = sum(seen for _, seen in window.taps(x, 0))
        if self.count_include_pad:
            counted = np.pad(
                counted, np.array([(0, 0), *zip(window.before, window.after, strict=True), (0, 0)]), "edge"
            )
            window = Window(window.size, window.strides, window.dilation, (0,) * 2 * self.rank, window.ceil_mode)
        kept = (slice(None), *map(slice, np.shape(total)[1:-1]))
        count = np.maximum(np.asarray(sum(seen for _, seen in window.taps(counted, 0)))[kept], 1)
        return np.asarray(total / count if x.dtype.kind == "f" else np.sign(total) * (np.abs(total) // count))


class GlobalPool(Operator):
    """A pool whose window is the whole image."""

    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    reduction: ClassVar[type[Reduction]]
    rank: ClassVar[int]
    layout: str = ""
    out_layout: str = ""

    def _over_space(self) -> Reduction:
        return self.reduction(relayout(self.layout, channels_last(self.rank))[1:-1], keepdims=True)

    def infer(self, data: TensorType) -> TensorType:
        _check_layouts(self.layout, self.out_layout)
        reorder(data.shape, self.layout, self.layout)
        return self._over_space().infer(data)

    def expand(self, data: Expr) -> Expr:
        return self._over_space()(data)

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
