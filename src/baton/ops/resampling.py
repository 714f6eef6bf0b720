"""Reading an image between its pixels.

Resizing, warping and cropping differ only in where they read. Each computes that with elementwise operators, once for
all channels and at compile time where it can, and hands it to the one operator here.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from operator import add, mul
from typing import Any, NamedTuple, Self

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size, broadcast_shapes
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, const, loops, operator, te
from baton.ops.base import (
    Gradients,
    Operator,
    as_type,
    axes_of,
    cast_to,
    common_dtype,
    fields_of,
    inverse,
    read_broadcast,
    replaced,
    require_rank,
    tensor_types,
    type_of,
)
from baton.ops.binary import LogicalAnd, Maximum, Minimum, Where
from baton.ops.creation import Iota, from_sizes, size_value
from baton.ops.indexing import AdvIndex, added_up
from baton.ops.layouts import convertible
from baton.ops.reduction import Sum
from baton.ops.relayout import Relayout
from baton.ops.shape import BroadcastTo, reshape, transpose
from baton.ops.unary import Abs, Floor
from baton.ops.window import channels_last, spatial_letters

SLACK = 1e-7  # Pixels. A float64 coordinate this near to a tie or to an edge is on it, but for rounding.


@operator("baton.blend", Fusion.OUT_ELEMWISE_FUSABLE)
class Blend(Operator):
    """Weighted sums of elements of `data`, which are picked along `axes`.

    Each of `axes` has a table of positions and one of weights. A table is laid out [taps, *sizes], and the `sizes` of
    all tables broadcast to those that `axes` have in the result. An element of the result adds up every combination of
    one tap for each axis. A position outside its axis reads the nearest end, and a weight of 0 hides even a NaN.
    """

    axes: tuple[int, ...]

    def infer(self, data: TensorType, positions: TupleType, weights: TupleType) -> TensorType:
        axes, count = axes_of(self.axes, data.rank), len(self.axes)
        tables = [*tensor_types(positions), *tensor_types(weights)]
        if not count == len(positions.fields) == len(weights.fields):
            raise OpError("each axis needs one tensor of positions and one of weights")
        for table in tables:
            require_rank("a table", table, 1 + count, exactly=True)
        taps = [table.shape[0] for table in tables]
        if taps[:count] != taps[count:] or not all(isinstance(n, int) and n > 0 for n in taps):
            raise OpError("the two tables of an axis must have the same number of taps, known and positive")
        common_dtype(*tables[:count], accepted=dtypes.SIGNED)
        sizes = dict(zip(axes, broadcast_shapes(*(table.shape[1:] for table in tables)), strict=True))
        if 0 not in sizes.values() and not all(dims.at_least(data.shape[axis], 1) for axis in axes):
            raise OpError("there is nothing to read from an empty axis")
        return TensorType([sizes.get(*pair) for pair in enumerate(data.shape)], common_dtype(*tables[count:]))

    def _result(self, data: Any, positions: Sequence[Any], weights: Sequence[Any]) -> TensorType:
        return self.infer(type_of(data), TupleType(map(type_of, positions)), TupleType(map(type_of, weights)))

    def compute(self, x: te.Tensor, positions: Sequence[te.Tensor], weights: Sequence[te.Tensor]) -> te.Tensor:
        result, axes = self._result(x, positions, weights), axes_of(self.axes, x.ndim)
        sizes = [result.shape[axis] for axis in axes]

        def column(table: te.Tensor, i: Shape) -> list[loops.Expr]:
            taps, at = dims.evaluate(table.shape[0], {}), [i[axis] for axis in axes]
            return [read_broadcast(table, (taps, *sizes), (tap, *at)) for tap in range(taps)]

        def element(*i: Size) -> loops.Expr:
            places = [[clamp(p, x.shape[axis]) for p in column(t, i)] for axis, t in zip(axes, positions, strict=True)]
            picks = (dict(zip(axes, place, strict=True)) for place in product(*places))
            values = [x[[pick.get(*pair) for pair in enumerate(i)]].astype(result.dtype) for pick in picks]
            for factors in (column(table, i) for table in reversed(weights)):
                count = len(factors)
                terms = [
                    loops.select(w.equal(0), 0, w * values[n]) for n, w in enumerate(factors * (len(values) // count))
                ]
                values = [reduce(add, terms[first : first + count]) for first in range(0, len(terms), count)]
            return values[0]

        return te.compute(result.shape, element)

    def reference(self, x: Array, positions: Sequence[Array], weights: Sequence[Array]) -> Array:
        front, result = range(len(self.axes)), self._result(x, positions, weights)
        if result.size == 0:
            return np.zeros(result.concrete_shape)
        x, terms = np.moveaxis(dtypes.widen(x.astype(weights[0].dtype)), self.axes, front), []
        for taps in np.ndindex(*map(len, positions)):
            picks = zip(positions, taps, x.shape, strict=False)
            term = x[tuple(table[tap].astype(np.int64).clip(0, size - 1) for table, tap, size in picks)]
            for table, tap in zip(weights, taps, strict=True):
                weight = dtypes.widen(table[tap]).reshape(table.shape[1:] + (1,) * (x.ndim - len(front)))
                term = np.where(weight == 0, weight, weight * term)
            terms.append(term)
        return np.moveaxis(np.asarray(reduce(add, terms)), front, self.axes)

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axes=[move.axis(axis) for axis in self.axes])

    def gradient(self, x: Expr, positions: Expr, weights: Expr, *, out: Expr, grad: Expr) -> Gradients:
        """It works on tensors that are laid out [the taps of each axis, the sizes of `axes`, the other axes]."""
        count, rank = len(self.axes), x.tensor_type.rank
        axes = axes_of(self.axes, rank)
        order = (*axes, *(axis for axis in range(rank) if axis not in axes))
        x, grad = transpose(x, order), transpose(grad, order)

        def spaced(table: Expr, number: int, trailing: int = 0) -> Expr:
            taps, *sizes = table.tensor_type.shape
            return reshape(table, (*replaced([1] * count, number, taps), *sizes, *[1] * trailing))

        places = [
            Minimum()(
                Maximum()(spaced(table, n).astype("int64"), size_value(0)), size_value(x.tensor_type.shape[n] - 1)
            )
            for n, table in enumerate(fields_of(positions))
        ]
        factors = [spaced(table, n, rank - count) for n, table in enumerate(fields_of(weights))]
        totals = added_up(x.tensor_type.shape, places, reduce(mul, factors, grad))
        terms, tables = cast_to(AdvIndex()(Tuple([x, *places])), grad) * grad, []
        for n in range(count):
            kept = (n, *range(count, 2 * count))
            tables.append(Sum(kept, exclude=True)(reduce(mul, factors[:n] + factors[n + 1 :], terms)))
        return transpose(totals, inverse(order)), None, tables


def clamp(position: loops.Expr, size: Size) -> loops.Expr:
    return loops.maximum(loops.minimum(position.astype("int64"), loops.index(size - 1)), 0)


def scalar(value: float | Size, like: Expr) -> Expr:
    """A number, or a size that may be symbolic, with the element type of `like`."""
    return from_sizes(np.asarray(value, object), like.tensor_type.dtype)


def ramp(length: Size, axis: int, rank: int, dtype: str = "float64") -> Expr:
    """0, 1, 2, ... along one of `rank` axes."""
    return reshape(Iota(length)().astype(dtype), [length if i == axis else 1 for i in range(rank)])


def _limited(x: Expr, low: float, high: float) -> Expr:
    return Minimum()(Maximum()(x, scalar(low, x)), scalar(high, x))


class Taps(NamedTuple):
    """The two tables of one axis of a `Blend`."""

    positions: Expr
    weights: Expr

    def only(self, wanted: Expr) -> "Taps":
        return Taps(self.positions, Where()(wanted, self.weights, scalar(0, self.weights)))

    def inside(self, size: Size) -> "Taps":
        """Read zeros beyond the ends."""
        return self.only(LogicalAnd()(self.positions >= 0, self.positions < scalar(size, self.positions)))

    def normalized(self) -> "Taps":
        return Taps(self.positions, self.weights / Sum((0,), keepdims=True)(self.weights))


def _bounded(coordinates: Expr) -> Expr:
    """Still outside any image if they were, and small enough that their neighbours are exact, and fit in int32."""
    reach = 2.0 ** (30 if coordinates.tensor_type.dtype == "float64" else 22)
    return _limited(coordinates, -reach, reach)


def exactly(positions: Expr, dtype: str) -> Taps:
    """One tap, at whole numbers."""
    type_ = positions.tensor_type
    whole = (_bounded(positions) if type_.dtype in dtypes.FLOATS else positions).astype("int32")
    return Taps(reshape(whole, (1, *type_.shape)), const(np.ones((1,) * (1 + type_.rank)), dtype))


def _around(coordinates: Expr, count: int) -> tuple[Expr, Expr]:
    """The `count` pixels nearest to each coordinate, and how far off they are."""
    type_ = coordinates.tensor_type
    bounded = _bounded(coordinates)
    repeated = bounded if dims.ANY in type_.shape else BroadcastTo((count, *type_.shape))(bounded)
    steps = np.arange(1 - count // 2, 1 + count // 2).reshape(count, *[1] * type_.rank)
    positions = Floor()(repeated).astype("int32") + const(steps, "int32")
    # Unlike `abs`, the signs give a coordinate that lies on a pixel the slope towards the next one.
    signs = const(np.where(steps > 0, -1, 1), type_.dtype)
    return positions, (bounded - positions.astype(type_.dtype)) * signs


def linear(coordinates: Expr, dtype: str) -> Taps:
    positions, distance = _around(coordinates, 2)
    return Taps(positions, (1 - distance).astype(dtype))


def keys(d: Expr, alpha: float) -> Expr:
    """Keys's kernel, whose slope at a distance of 1 is `alpha`. Factored, so that it is exactly 0 at other pixels."""
    return (d - 1) * Where()(d <= 1, ((alpha + 2) * d - 1) * d - 1, alpha * (d - 2) * (d - 2))


def cubic(coordinates: Expr, dtype: str, alpha: float) -> Taps:
    positions, distance = _around(coordinates, 4)
    return Taps(positions, keys(distance, alpha).astype(dtype))


def pass_order(axis: int, old: Size, new: Size) -> tuple[bool, int]:
    """Orders the passes of a resize. Inner axes are dearer to gather along, so they go while the tensor is smallest."""
    grows = not dims.nonnegative(old - new)
    return grows, -axis if grows else axis


def blend(data: Expr, taps: Mapping[int, Taps]) -> Expr:
    positions, weights = zip(*taps.values(), strict=True)
    return Blend(tuple(taps))(data, Tuple(positions), Tuple(weights))


def working_dtype(dtype: str) -> str:
    """The floats in which values of `dtype` are interpolated."""
    return "float32" if dtypes.itemsize(dtype) == 1 or dtypes.accumulator(dtype) == "float32" else "float64"


def narrowed(value: Expr, dtype: str) -> Expr:
    """Interpolated floats as `dtype`. Integers are truncated, and saturate where a cubic overshoots."""
    if dtype in dtypes.INTEGERS and (floats := value.tensor_type.dtype) in dtypes.FLOATS:
        # Weights add up to 1 only nearly, and a flat area of 255 must not become 254.
        value = value * (1 + 8 * float(np.finfo(floats).eps))
        limit = dtypes.to_numpy(floats).type(dtypes.highest(dtype) + 1)
        value = _limited(value, dtypes.lowest(dtype), float(np.nextafter(limit, limit * 0)))
    return as_type(value, dtype)


def extrapolated(value: Expr, axes: Sequence[int], outside: Sequence[Expr], fill: float) -> Expr:
    """`value`, with `fill` wherever one of `outside` holds. Those have an axis for each of `axes`."""
    rank = value.tensor_type.rank
    for mask in outside:
        spaced = reshape(mask, mask.tensor_type.shape + (1,) * (rank - len(axes)))
        order = [*axes, *(axis for axis in range(rank) if axis not in axes)]
        value = Where()(transpose(spaced, inverse(order)), scalar(fill, value), value)
    return value


def beyond(coordinates: Expr, size: Size) -> Expr:
    """Where float64 coordinates lie outside the pixels of an axis."""
    middle = scalar(size - 1, coordinates) / 2
    return Abs()(coordinates - middle) > middle + SLACK


def image_axes(data: TensorType, layout: str, rank: int, batch: bool = False) -> list[int]:
    """Where the `rank` spatial axes lie, after the batch axis if that is wanted. Any others may be split."""
    parsed, _ = convertible(layout, channels_last(rank))
    parsed.sizes(data.shape)
    letters = ("N" if batch else "") + spatial_letters(rank)
    if split := [letter for letter in letters if parsed.blocks(letter)]:
        raise OpError(f"the layout {layout} splits the axis {split[0]}, which must be whole")
    return [parsed.index(letter) for letter in letters]


def resized(data: TensorType, axes: Sequence[int], sizes: Sequence[Size], dtype: str = "") -> TensorType:
    """The type of `data` with other `sizes` on `axes`."""
    if len(sizes) != len(axes) or not all(isinstance(size, Size) and dims.at_least(size, 0) for size in sizes):
        raise OpError(f"the result's size is given as {dims.format_shape(sizes)}, and needs {len(axes)} whole numbers")
    new = dict(zip(axes, sizes, strict=True))
    return TensorType([new.get(*pair) for pair in enumerate(data.shape)], dtype or data.dtype)
