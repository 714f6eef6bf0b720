"""The gradients of the pools, for their data. Each element gathers its own, so that channels stay in vectors."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.ir import Expr, Fusion, Op, TensorType, loops, operator, te
from baton.ops.base import Gradients, Operator, common_dtype, inverse, require_shape, type_of, widened
from baton.ops.binary import masked
from baton.ops.indexing import Gather, read_padded
from baton.ops.pooling import AvgPool2D, MaxPool2D, Pool
from baton.ops.shape import reshape, transpose
from baton.ops.window import channels_last, spatial_letters

_ORDER = "out_grad data pool_size strides padding layout out_layout ceil_mode"
_NOWHERE = 2**31 - 1


class AboutPool(Operator):
    """Has the attributes of a pool, of any rank."""

    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    kind: ClassVar[str]  # "max" or "avg".
    pool_size: Any
    strides: Any
    dilation: Any
    padding: Any
    layout: str
    ceil_mode: bool = False
    overhang: bool = False

    @property
    def pool(self) -> Pool:
        pool = Op.get(f"nn.{self.kind}_pool{len(self.pool_size)}d").definition.adopt(self)
        assert isinstance(pool, Pool)
        return pool

    def planes(self, x: Array) -> Array:
        """As [images, *spatial, 1]."""
        moved = np.moveaxis(dtypes.widen(x), self.pool.axes, range(-len(self.pool_size), 0))
        outer, spatial = np.split(moved.shape, [-len(self.pool_size)])
        return moved.reshape(int(outer.prod()), *spatial, 1)

    def from_planes(self, planes: Array, shape: tuple[int, ...]) -> Array:
        outer = [size for axis, size in enumerate(shape) if axis not in self.pool.axes]
        return np.moveaxis(planes.reshape(*outer, *planes.shape[1:-1]), range(len(outer), len(shape)), self.pool.axes)

    def places(self, spatial: tuple[int, ...]) -> Iterator[Array]:
        """For each tap, the number of the place that it sees in each window, or -1."""
        return (seen for _, seen in self.pool.window.taps(np.arange(np.prod(spatial)).reshape(1, *spatial, 1), -1))


@operator("baton.pool_winners")
class PoolWinners(AboutPool):
    """For each window of a max pool, the first place in its image that holds what is `pooled`, in row-major order."""

    kind = "max"

    def infer(self, data: TensorType, pooled: TensorType) -> TensorType:
        require_shape("pooled", pooled, self.pool.infer(data).shape)
        common_dtype(data, pooled, accepted=dtypes.FLOATS)
        return TensorType(pooled.shape, "int32")

    def compute(self, x: te.Tensor, pooled: te.Tensor) -> te.Tensor:
        pool, tap = self.pool, [te.reduce_axis((0, size)) for size in self.pool_size]

        def element(*i: Size) -> loops.Expr:
            place, inside = pool.window.position(pool.spatial(i), tap), loops.const(True, "bool")
            for index, size in zip(place, pool.spatial(x.shape), strict=True):
                inside &= loops.within(index, size)
            seen = widened(x[pool.with_spatial(i, place)])
            number = loops.index(dims.flatten(place, pool.spatial(x.shape))).astype("int32")
            found = loops.select(seen.equal(widened(pooled[i])) | seen.not_equal(seen), number, _NOWHERE)
            return te.min(te.if_then_else(inside, found, _NOWHERE), tap)

        return te.compute(pooled.shape, element)

    def reference(self, x: Array, pooled: Array) -> Array:
        planes, largest = self.planes(x), self.planes(pooled)
        first = np.full(largest.shape, _NOWHERE)
        for place, (_, seen) in zip(self.places(planes.shape[1:-1]), self.pool.window.taps(planes, 0), strict=True):
            first = np.where((place >= 0) & ((seen == largest) | np.isnan(seen)), np.minimum(first, place), first)
        return self.from_planes(first, pooled.shape)


class Unpooling(AboutPool):
    """Hands each element of `grad` back to what its window saw of an image of `size`."""

    size: Shape = ()

    def result_type(self, grad: TensorType) -> TensorType:
        result = TensorType(self.pool.with_spatial(grad.shape, self.size), common_dtype(grad, accepted=dtypes.FLOATS))
        require_shape("grad", grad, self.pool.infer(result).shape)
        return result

    def share(self, place: Shape, window: Shape, *inputs: te.Tensor) -> loops.Expr:
        """What the element at `place` gets from a `window` that starts at or before it, and need not exist."""
        raise NotImplementedError

    def compute(self, *inputs: te.Tensor) -> te.Tensor:
        pool, result = self.pool, self.result_type(type_of(inputs[0]))
        back = [te.reduce_axis((0, dims.ceildiv(*pair))) for pair in zip(pool.window.span, self.strides, strict=True)]

        def total(*i: Size) -> loops.Expr:
            axes = zip(pool.spatial(i), pool.window.before, self.strides, back, strict=True)
            window = [(index + before) // stride - steps for index, before, stride, steps in axes]
            return te.sum(self.share(pool.spatial(i), pool.with_spatial(i, window), *inputs), back)

        totals = te.compute(result.shape, total)
        return te.compute(result.shape, lambda *i: totals[i].astype(result.dtype))

    def handed_back(self, grad: Array, places: Array, shares: Array) -> Array:
        """The reference: `shares` added up at `places`, both [..., images, *windows, 1]."""
        shape, (places, shares) = self.result_type(type_of(grad)).concrete_shape, np.broadcast_arrays(places, shares)
        spatial, images = [shape[axis] for axis in self.pool.axes], len(self.planes(grad))
        area = int(np.prod(spatial))
        inside, starts = (places >= 0) & (places < area), area * np.arange(images).reshape(-1, *[1] * len(spatial), 1)
        totals = np.bincount((places + starts)[inside], shares[inside], images * area)
        return self.from_planes(totals.reshape(images, *spatial, 1), shape)


@operator("baton.max_unpool")
class MaxUnpool(Unpooling):
    """`winners` are those of `baton.pool_winners`."""

    kind = "max"

    def infer(self, grad: TensorType, winners: TensorType) -> TensorType:
        require_shape("winners", winners, grad.shape)
        common_dtype(winners, accepted=["int32"])
        return self.result_type(grad)

    def share(self, place: Shape, window: Shape, *inputs: te.Tensor) -> loops.Expr:
        (grad, winners), number = inputs, loops.index(dims.flatten(place, self.size)).astype("int32")
        return loops.select(read_padded(winners, window, -1).equal(number), widened(read_padded(grad, window, 0)), 0)

    def reference(self, grad: Array, winners: Array) -> Array:
        return self.handed_back(grad, self.planes(winners), self.planes(grad))

    def gradient(self, x: Expr, winners: Expr, *, out: Expr, grad: Expr) -> Gradients:
        others = [axis for axis in range(x.tensor_type.rank) if axis not in self.pool.axes]
        order = (*others, *self.pool.axes)

        def rows(image: Expr) -> Expr:
            shape = image.tensor_type.shape
            return reshape(
                transpose(image, order), (*(shape[i] for i in others), dims.product(self.pool.spatial(shape)))
            )

        found = rows(winners) < _NOWHERE
        picked = masked(found, Gather(-1)(rows(grad), masked(found, rows(winners))))
        return transpose(reshape(picked, [x.tensor_type.shape[axis] for axis in order]), inverse(order)), None


@operator("baton.avg_unpool")
class AvgUnpool(Unpooling):
    kind = "avg"
    count_include_pad: bool = False

    def infer(self, grad: TensorType) -> TensorType:
        return self.result_type(grad)

    def share(self, place: Shape, window: Shape, *inputs: te.Tensor) -> loops.Expr:
        [grad], pool, seen = inputs, self.pool, loops.const(True, "bool")
        starts = pool.window.position(pool.spatial(window), [0] * pool.rank)
        for index, start, span, step in zip(place, starts, pool.window.span, self.dilation, strict=True):
            seen &= loops.less(index - start, span) & loops.less((index - start) % step, 1)
        mean = pool.finish(widened(read_padded(grad, window, 0)), pool.spatial(window), self.size, grad.dtype)
        return loops.select(seen, mean, 0)

    def reference(self, grad: Array) -> Array:
        spatial = TensorType(self.size).concrete_shape
        places = np.stack(list(self.places(spatial)))
        filled = self.pool.array(np.ones((1, *spatial, 1)), "float64")  # The part of a window's count that is data.
        return self.handed_back(grad, places, self.planes(grad) * filled / np.maximum((places >= 0).sum(0), 1))

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [self.pool(grad)]


def unpooled(pool: Pool, grad: Expr, x: Expr, out: Expr) -> Expr:
    """The gradient of `out`, which is `pool(x)`. It is computed with the channels last, as convolutions are."""
    order, fields = list(range(x.tensor_type.rank)), {**vars(pool), "size": pool.spatial(x.tensor_type.shape)}
    if pool.layout == f"NC{spatial_letters(pool.rank)}":
        order, fields["layout"] = [0, *order[2:], 1], channels_last(pool.rank)
    grad, x, out = (transpose(value, order) for value in (grad, x, out))
    if "count_include_pad" in fields:
        return transpose(AvgUnpool.adopt(fields)(grad), inverse(order))
    return transpose(MaxUnpool.adopt(fields)(grad, PoolWinners.adopt(fields)(x, out)), inverse(order))


class PoolGradient(Operator):
    """Relay's names for the gradients of its two pools of images."""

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
        pool = self.forward.adopt(vars(self) | {"dilation": self.dilation or 1})
        return {name: pool[name] for name in vars(self)}

    def infer(self, out_grad: TensorType, data: TensorType) -> TensorType:
        require_shape("out_grad", out_grad, self.forward.adopt(self).infer(data).shape)
        return TensorType(data.shape, common_dtype(out_grad, data, accepted=dtypes.FLOATS))

    def expand(self, out_grad: Expr, data: Expr) -> Expr:
        pool = self.forward.adopt(self)
        return unpooled(pool, out_grad, data, pool(data))

    def layouts(self) -> tuple[str, ...]:
        return (self["layout"],) * 3


@operator("nn.max_pool2d_grad", order=_ORDER)
class MaxPool2DGrad(PoolGradient):
    """The gradient of `nn.max_pool2d`. In each window, the first of the largest values gets all of it."""

    forward = MaxPool2D


@operator("nn.avg_pool2d_grad", order=f"{_ORDER} count_include_pad")
class AvgPool2DGrad(PoolGradient):
    """The gradient of `nn.avg_pool2d`."""

    forward = AvgPool2D
    count_include_pad: bool = False
