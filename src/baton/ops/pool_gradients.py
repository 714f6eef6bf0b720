"""The gradients of the pools, for their data."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from baton import dims, dtypes, loops, te
from baton.dims import Shape
from baton.dtypes import Array
from baton.ir import Fusion, TensorType, operator
from baton.ops.base import Operator, common_dtype, require_shape, widened
from baton.ops.pooling import AvgPool2D, MaxPool2D, Pool

_ORDER = "out_grad data pool_size strides padding layout out_layout ceil_mode"


class PoolGradient(Operator):
    """Hands each element of `out_grad` back to the elements of `data` that its window saw."""

    fusion = Fusion.OPAQUE
    forward: ClassVar[type[Pool]]
    pool_size: Any = (1, 1)
    strides: Any = (1, 1)
    dilation: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    layout: str = "NCHW"
    out_layout: str = ""
    ceil_mode: bool = False

    def normalize(self) -> dict[str, Any]:
        return vars(self.forward.adopt(vars(self) | {"dilation": self.dilation or 1}))

    @property
    def pool(self) -> Pool:
        return self.forward.adopt(self)

    def infer(self, out_grad: TensorType, data: TensorType) -> TensorType:
        require_shape("out_grad", out_grad, self.pool.infer(data).shape)
        return TensorType(data.shape, common_dtype(out_grad, data, accepted=dtypes.FLOATS))

    def hand_back(self, b: te.Kernel, plane: te.Memory, grad: loops.Expr, x: te.Tensor, position: Shape) -> None:
        """Add `grad`, which is at `position` of the pool's result, to the gradient of one image plane."""
        raise NotImplementedError

    def shares(self, seen: Array, inside: Array) -> Array:
        """The part of a window's gradient that each tap gets. Both arguments are [taps, images, *positions, 1]."""
        raise NotImplementedError

    def taps(self, b: te.Kernel, plane: te.Memory, position: Shape) -> Iterator[Shape]:
        """Loops over the places of the plane that a window sees."""
        for tap in b.grid(self.pool_size):
            row, column = self.pool.window.position(self.pool.spatial(position), tap)
            for _ in b.when(loops.within(row, plane.shape[0]) & loops.within(column, plane.shape[1])):
                yield row, column

    def compute(self, grad: te.Tensor, x: te.Tensor) -> te.Tensor:
        pool = self.pool
        windows, spatial = pool.spatial(grad.shape), pool.spatial(x.shape)

        def fill(b: te.Kernel, out: te.Memory) -> None:
            for outer in b.parallel(pool.with_spatial(x.shape, (1, 1)), dims.product((*windows, *self.pool_size))):
                plane = b.scratch(spatial, dtypes.accumulator(x.dtype))
                for place in b.grid(spatial):
                    plane[place] = 0
                for window in b.grid(windows):
                    position = pool.with_spatial(outer, window)
                    self.hand_back(b, plane, b.variable(widened(grad[position])), x, position)
                for place in b.grid(spatial):
                    out[pool.with_spatial(outer, place)] = plane[place]

        return te.extern(x.shape, [grad, x], fill)

    def reference(self, grad: Array, x: Array) -> Array:
        images, grads = (np.moveaxis(dtypes.widen(array), self.pool.axes, (-2, -1)) for array in (x, grad))
        planes = images.reshape(-1, *images.shape[-2:], 1)
        numbers = np.arange(planes.size).reshape(planes.shape)
        seen, sources = (
            np.stack([view for _, view in self.pool.window.taps(array, fill)])
            for array, fill in [(planes, -np.inf), (numbers, -1)]
        )
        shares, inside = self.shares(seen, sources >= 0), sources >= 0
        parts = np.where(shares > 0, shares * grads.reshape(seen.shape[1:]), 0)
        result = np.bincount(sources[inside], parts[inside], planes.size).reshape(images.shape)
        return np.moveaxis(result, (-2, -1), self.pool.axes)

    def layouts(self) -> tuple[str, ...]:
        return (self["layout"],) * 3


@operator("nn.max_pool2d_grad", order=_ORDER)
class MaxPool2DGrad(PoolGradient):
    """The gradient of `nn.max_pool2d`. In each window, the first of the largest values gets all of it."""

    forward = MaxPool2D

    def hand_back(self, b: te.Kernel, plane: te.Memory, grad: loops.Expr, x: te.Tensor, position: Shape) -> None:
        best, winner = b.variable(loops.const(0, plane.dtype)), b.counter(-1)
        for place in self.taps(b, plane, position):
            value = b.variable(widened(x[self.pool.with_spatial(position, place)]))
            for _ in b.when((winner < 0) | (value > best) | (value.not_equal(value) & best.equal(best))):
                b.assign(best, value)
                b.assign(winner, loops.index(dims.flatten(place, plane.shape)))
        for _ in b.when(winner >= 0):
            plane[dims.unflatten(b.position(winner), plane.shape)] += grad

    def shares(self, seen: Array, inside: Array) -> Array:
        largest = inside & ((seen == seen.max(0)) | np.isnan(seen))
        return np.asarray(largest & (largest.cumsum(0) == 1))


@operator("nn.avg_pool2d_grad", order=f"{_ORDER} count_include_pad")
class AvgPool2DGrad(PoolGradient):
    """The gradient of `nn.avg_pool2d`."""

    forward = AvgPool2D
    count_include_pad: bool = False

    def hand_back(self, b: te.Kernel, plane: te.Memory, grad: loops.Expr, x: te.Tensor, position: Shape) -> None:
        share = b.variable(self.pool.finish(grad, self.pool.spatial(position), plane.shape, x.dtype))
        for place in self.taps(b, plane, position):
            plane[place] += share

    def reference(self, grad: Array, x: Array) -> Array:
        filled = self.pool.reference(np.ones(x.shape))  # The part of each window's count that lies on the data.
        return super().reference(dtypes.widen(grad) * filled, x)

    def shares(self, seen: Array, inside: Array) -> Array:
        return np.asarray(inside / np.maximum(inside.sum(0), 1))
