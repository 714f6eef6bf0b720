"""Pooling regions of interest into feature maps of one size."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import product
from operator import add
from typing import Any, NamedTuple

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import InputError, OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, const, loops, operator, te
from baton.ir.te.autoschedule import with_plain_rows
from baton.ops.base import Operator, as_tuple, as_type, common_dtype, require_choice, require_shape, type_of, widened
from baton.ops.binary import Equal, LogicalAnd, Maximum, Minimum, Where, masked
from baton.ops.dynamic import positions, shaped
from baton.ops.indexing import AdvIndex, Take
from baton.ops.layouts import convert, convert_shape
from baton.ops.reduction import Max, Sum
from baton.ops.resampling import clamp, ramp, scalar
from baton.ops.shape import ExpandDims
from baton.ops.unary import Abs, Ceil, Floor, Round

_NO_SUCH_IMAGE = "a region of interest is in image {}, which the batch does not have"
_NEAR = 2.0**-60  # Pixels.
_FAR = 2.0**30  # Pixels. No image is this large, and counts below it fit in any integer.


class _Taps(NamedTuple):
    """What the cells read along one axis, as tensors that broadcast to [regions, cells, samples, their pixels]."""

    places: Expr
    weights: Expr
    used: Expr  # A cell may have fewer samples than others.
    whole: Expr  # Whether the cell has samples, and none is off the image.


def _numbers(counts: Expr) -> Expr:
    """0, 1, 2, ... along the axis of the samples, as far as the largest of `counts`."""
    most = Maximum()(Max()(counts), scalar(1, counts))
    return ExpandDims(1)(positions(shaped([most]), 0)).astype(counts.tensor_type.dtype)


def _within(x: Expr, low: Expr, high: Expr) -> Expr:
    return Minimum()(Maximum()(x, low), high)


class RegionPooling(Operator):
    """A row of `rois` is (image, x1, y1, x2, y2). Its corners times `spatial_scale` are in pixels of `data`."""

    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    pooled_size: tuple[int, ...]
    spatial_scale: float

    def normalize(self) -> dict[str, Any]:
        return {"pooled_size": as_tuple(self.pooled_size, 2), "spatial_scale": float(self.spatial_scale)}

    def infer(self, data: TensorType, rois: TensorType) -> TensorType:
        _, height, width, channels = convert_shape(data.shape, self["layout"], "NHWC")
        require_shape("rois", rois, (*rois.shape[:1], 5) if rois.rank else (dims.ANY, 5))
        common_dtype(rois, accepted=dtypes.FLOATS)
        if len(self.pooled_size) != 2 or min(self.pooled_size) < 1:
            raise OpError(f"pooled_size is {list(self.pooled_size)}, and needs a positive height and width")
        if not dims.at_least(height, 1) or not dims.at_least(width, 1):
            raise OpError("there is nothing to pool in an empty image")
        return TensorType(
            convert_shape((rois.shape[0], *self.pooled_size, channels), "NHWC", self["layout"]), data.dtype
        )

    def expand(self, data: Expr, rois: Expr) -> Expr | None:
        if (layout := self["layout"]) == "NHWC":
            return None
        return convert(self.replace(layout="NHWC")(convert(data, layout, "NHWC"), rois), "NHWC", layout)

    def pool(
        self, accumulators: "_Accumulators", starts: list[loops.Expr], ends: list[loops.Expr], cell: Shape
    ) -> None:
        """Emit the work for one `cell` of a region, whose corners are (y, x)."""
        raise NotImplementedError

    def compute(self, x: te.Tensor, rois: te.Tensor) -> te.Tensor:
        shape, precision = self.infer(type_of(x), type_of(rois)).shape, _precision(x.dtype, rois.dtype)

        def fill(b: te.KernelBuilder, out: te.Memory) -> None:
            rows = with_plain_rows(b, x)
            for region, *cell in b.parallel(shape[:3], work=8 * shape[3]):
                number = _reachable(rois[region, 0].astype(precision)).astype("int64")
                image = b.position(b.check(number, (number >= 0) & (number < loops.index(x.shape[0])), _NO_SUCH_IMAGE))
                x1, y1, x2, y2 = (
                    _reachable(rois[region, i].astype(precision) * self.spatial_scale) for i in range(1, 5)
                )
                accumulators = _Accumulators(b, rows, image, b.scratch(shape[3:], dtypes.accumulator(x.dtype)))
                self.pool(accumulators, [y1, x1], [y2, x2], tuple(cell))
                for channel in b.vectors(shape[3], b.target.lanes(x.dtype)):
                    out[(region, *cell, channel)] = accumulators.memory[channel]

        return te.extern(shape, [x, rois], fill)

    def pooled(self, image: Array, starts: Array, ends: Array) -> Array:
        """The reference for one region."""
        raise NotImplementedError

    def reference(self, x: Array, rois: Array) -> Array:
        result = np.zeros((len(rois), *self.pooled_size, x.shape[3]), dtypes.widen(x[:0]).dtype)
        rois = rois.astype(_precision(x.dtype.name, rois.dtype.name))
        rois = np.fmin(np.fmax(rois * np.array([1, *[self.spatial_scale] * 4], rois.dtype), -_FAR), _FAR)
        for region, roi in zip(result, rois, strict=True):
            if not 0 <= int(roi[0]) < len(x):
                raise InputError(_NO_SUCH_IMAGE.format(int(roi[0])))
            region[...] = self.pooled(x[int(roi[0])], roi[[2, 1]], roi[[4, 3]])
        return result

    def taps(self, start: Expr, end: Expr, cells: int, size: Size) -> _Taps:
        raise NotImplementedError

    def combined(self, terms: Expr, used: Expr, whole: Expr) -> Expr:
        """The result, from weighted pixels that are laid out [regions, *taps down, *taps across, channels]."""
        lowest = const(-np.inf, terms.tensor_type.dtype)
        largest = Max((2, 3, 5, 6))(Where()(used, terms, lowest))
        return Maximum()(largest, Max((2, 3, 5, 6))(masked(whole, lowest)))

    def decompose(self, data: Expr, rois: Expr) -> Expr:
        if (plain := self.expand(data, rois)) is not None:
            return plain
        type_ = data.tensor_type
        rois = rois.astype(_precision(type_.dtype, rois.tensor_type.dtype))
        image, *corners = (ExpandDims(1, 3)(Take(1)(rois, const(column))) for column in range(5))
        x1, y1, x2, y2 = (corner * self.spatial_scale for corner in corners)
        down, across = map(self.taps, (y1, x1), (y2, x2), self.pooled_size, type_.shape[1:3])
        rows, columns = ExpandDims(4, 3)(down.places), ExpandDims(1, 3)(across.places)
        pixels = AdvIndex()(Tuple([data, *(x.astype("int64") for x in (ExpandDims(4, 3)(image), rows, columns))]))
        weights, used, whole = (
            (ExpandDims(4, 4)(a), ExpandDims(7)(ExpandDims(1, 3)(b))) for a, b in zip(down[1:], across[1:], strict=True)
        )
        terms = pixels * as_type(weights[0] * weights[1], type_.dtype)
        return self.combined(terms, LogicalAnd()(*used), LogicalAnd()(*whole))


def _precision(*given: str) -> str:
    """The floats in which coordinates are computed."""
    return "float64" if "float64" in given else "float32"


def _reachable(x: loops.Expr) -> loops.Expr:
    """Infinities and NaN become numbers far outside the image, so that every loop ends."""
    return loops.select(x > -_FAR, loops.minimum(x, _FAR), -_FAR)


class _Accumulators(NamedTuple):
    """The running result of one cell, for all channels."""

    b: te.KernelBuilder
    data: te.Tensor
    image: Size
    memory: te.Memory

    def pixel(self, y: Size, x: Size, channel: Size) -> loops.Expr:
        return widened(self.data[self.image, y, x, channel])

    def start(self, value: loops.Expr) -> None:
        first = self.b.variable(value)
        for channel in self.channels():
            self.memory[channel] = first

    def channels(self) -> Iterator[Size]:
        return self.b.vectors(self.memory.shape[0], self.b.target.lanes(self.memory.dtype))

    def lowest_if(self, condition: loops.Expr) -> loops.Expr:
        dtype = self.memory.dtype
        return loops.select(condition, loops.const(dtypes.lowest(dtype), dtype), 0)


@operator("vision.roi_pool")
class RoiPool(RegionPooling):
    """The largest pixel in each cell of each region, whose corners are rounded. A cell outside the image gives 0."""

    layout: str = "NCHW"

    def pool(self, accumulators: _Accumulators, starts: list[loops.Expr], ends: list[loops.Expr], cell: Shape) -> None:
        b, bounds = accumulators.b, []
        for start, end, i, count, size in zip(
            starts, ends, cell, self.pooled_size, accumulators.data.shape[1:], strict=False
        ):
            first, last = (loops.apply("round", corner).astype("int64") for corner in (start, end))
            length = loops.maximum(last - first + 1, 1)
            for offset in length * loops.index(i), length * loops.index(i + 1) + (count - 1):
                bounds.append(b.variable(clamp(first + offset / count, size + 1)))
        top, bottom, left, right = bounds
        accumulators.start(accumulators.lowest_if((top < bottom) & (left < right)))
        for y in b.between(top, bottom):
            for x in b.between(left, right):
                for c in accumulators.channels():
                    accumulators.memory[c] = loops.maximum(accumulators.memory[c], accumulators.pixel(y, x, c))

    def pooled(self, image: Array, starts: Array, ends: Array) -> Array:
        corners = np.array([starts, ends], np.float64)
        first, last = np.trunc(corners + np.copysign(0.5, corners)).astype(np.int64).tolist()
        result = np.zeros((*self.pooled_size, image.shape[2]), image.dtype)
        for cell in np.ndindex(*self.pooled_size):
            window = []
            for start, end, i, count in zip(first, last, cell, self.pooled_size, strict=True):
                length = max(end - start + 1, 1)
                window.append(slice(max(start + i * length // count, 0), max(start - (i + 1) * length // -count, 0)))
            if (seen := image[tuple(window)]).size:
                result[cell] = seen.max((0, 1))
        return result

    def taps(self, start: Expr, end: Expr, cells: int, size: Size) -> _Taps:
        first, cell = Round()(start).astype("int64"), ramp(cells, 1, 4, "int64")
        length = Maximum()(Round()(end).astype("int64") - first + 1, scalar(1, first))
        offsets = length * cell, length * (cell + 1) + (cells - 1)
        low, high = (_within(first + offset / cells, scalar(0, first), scalar(size, first)) for offset in offsets)
        places = low + _numbers(high - low)
        return _Taps(Minimum()(places, scalar(size - 1, first)), const([[[[1.0]]]]), places < high, low < high)


class _Samples(NamedTuple):
    """The evenly spaced samples of a cell along one axis. Only those from `first` to `stop` lie on the image."""

    origin: loops.Expr
    step: loops.Expr
    total: loops.Expr
    first: loops.Expr
    stop: loops.Expr


@operator("vision.roi_align")
class RoiAlign(RegionPooling):
    """The mean (`mode="avg"`) or the largest ("max") of bilinear samples in each cell of each region.

    A cell has `sample_ratio` samples each way; if that is not positive, about one for each pixel. A sample more than a
    pixel outside the image is 0.
    """

    sample_ratio: int = -1
    layout: str = "NCHW"
    mode: str = "avg"

    def infer(self, data: TensorType, rois: TensorType) -> TensorType:
        require_choice("mode", self.mode, ["avg", "max"])
        common_dtype(data, accepted=dtypes.FLOATS)
        return super().infer(data, rois)

    def _shortest(self) -> float:
        """The length that a shorter region is given."""
        return 1

    def _sample(self, xp: Any, corners: Iterable[Any]) -> Any:
        """A sample from its four weighted pixels, in the arithmetic of `xp`: NumPy, or the loop language."""
        return reduce(add, corners)

    def _samples(
        self, b: te.KernelBuilder, start: loops.Expr, end: loops.Expr, i: Size, cells: int, size: Size
    ) -> _Samples:
        dtype, length = start.dtype, loops.maximum(end - start, self._shortest()) / cells
        needed = loops.maximum(loops.apply("ceil", length), 0)
        count = b.variable(loops.const(self.sample_ratio, dtype) if self.sample_ratio > 0 else needed)
        # A region may be empty, or run backwards: the same samples are then taken from its other end.
        step = b.variable(loops.maximum(loops.apply("abs", length) / loops.maximum(count, 1), _NEAR))
        origin = b.variable(start + loops.index(i).astype(dtype) * length + loops.minimum(length, 0) + 0.5 * step)
        first = loops.apply("ceil", (-1 - origin) / step)
        stop = loops.apply("floor", (loops.index(size).astype(dtype) - origin) / step) + 1
        return _Samples(
            origin, step, count, *(b.variable(loops.minimum(loops.maximum(n, 0), count)) for n in (first, stop))
        )

    @staticmethod
    def _walk(accumulators: _Accumulators, samples: _Samples, size: Size) -> Iterator[list[tuple[Size, loops.Expr]]]:
        """A loop over the samples on the image, which gives the two pixels around each with their weights."""
        b, dtype = accumulators.b, samples.origin.dtype
        for n in b.between(samples.first, samples.stop):
            x = loops.maximum(samples.origin + loops.index(n).astype(dtype) * samples.step, 0)
            below = loops.apply("floor", x)
            share = b.variable(loops.select(below < size - 1, x - below, 0).astype(accumulators.memory.dtype))
            yield [(b.position(clamp(below, size)), 1 - share), (b.position(clamp(below + 1, size)), share)]

    def pool(self, accumulators: _Accumulators, starts: list[loops.Expr], ends: list[loops.Expr], cell: Shape) -> None:
        b, memory, sizes = accumulators.b, accumulators.memory, accumulators.data.shape[1:3]
        down, across = (
            self._samples(b, *axis) for axis in zip(starts, ends, cell, self.pooled_size, sizes, strict=True)
        )
        whole = (down.stop - down.first).equal(down.total) & (across.stop - across.first).equal(across.total)
        count = down.total * across.total
        accumulators.start(accumulators.lowest_if(whole & (count > 0) & loops.const(self.mode == "max", "bool")))
        scale = b.variable((1 / count).astype(memory.dtype))
        for rows in self._walk(accumulators, down, sizes[0]):
            for columns in self._walk(accumulators, across, sizes[1]):
                corners = [(y, x, b.variable(u * v)) for (y, u), (x, v) in product(rows, columns)]
                for c in accumulators.channels():
                    sample = self._sample(loops, (weight * accumulators.pixel(y, x, c) for y, x, weight in corners))
                    memory[c] = loops.maximum(memory[c], sample) if self.mode == "max" else memory[c] + sample * scale

    def pooled(self, image: Array, starts: Array, ends: Array) -> Array:
        values = dtypes.widen(image)
        lengths = np.maximum(ends - starts, self._shortest()) / np.array(self.pooled_size, starts.dtype)
        counts = np.full_like(lengths, self.sample_ratio) if self.sample_ratio > 0 else np.ceil(lengths)
        result = np.zeros((*self.pooled_size, image.shape[2]))
        for cell in np.ndindex(*self.pooled_size) if counts.min() > 0 else ():
            steps, sides = np.maximum(np.abs(lengths) / counts, _NEAR), []
            origins = starts + np.array(cell, starts.dtype) * lengths + np.minimum(lengths, 0) + 0.5 * steps
            firsts = np.ceil((-1 - origins) / steps).clip(0, counts)
            stops = (np.floor((np.array(image.shape[:2], starts.dtype) - origins) / steps) + 1).clip(0, counts)
            for axis in 0, 1:
                x = (origins[axis] + np.arange(int(firsts[axis]), int(stops[axis])) * steps[axis]).clip(0)
                below, last = x.astype(np.int64), image.shape[axis] - 1
                share = np.where(below < last, x % 1, 0)
                sides.append([(below.clip(0, last), 1 - share), ((below + 1).clip(0, last), share)])
            corners = (np.outer(u, v)[..., None] * values[np.ix_(y, x)] for (y, u), (x, v) in product(*sides))
            samples = self._sample(np, corners)
            if self.mode == "max":
                result[cell] = samples.max((0, 1), initial=-np.inf if (stops - firsts == counts).all() else 0)
            else:
                result[cell] = samples.sum((0, 1)) / counts.prod()
        return result

    def taps(self, start: Expr, end: Expr, cells: int, size: Size) -> _Taps:
        """As `_samples` and `_walk`."""
        zero, one, last, dtype = scalar(0, start), scalar(1, start), scalar(size - 1, start), start.tensor_type.dtype
        length, is_fixed = Maximum()(end - start, scalar(self._shortest(), start)) / cells, self.sample_ratio > 0
        count = scalar(self.sample_ratio, start) if is_fixed else Maximum()(Ceil()(length), zero)
        step = Maximum()(Abs()(length) / Maximum()(count, one), scalar(_NEAR, start))
        origin = start + ramp(cells, 1, 4, dtype) * length + Minimum()(length, zero) + 0.5 * step
        first = _within(Ceil()((-1 - origin) / step), zero, count)
        stop = _within(Floor()((last + 1 - origin) / step) + 1, zero, count)
        numbers = first + (ramp(self.sample_ratio, 2, 4, dtype) if is_fixed else _numbers(stop - first))
        x, sides = _within(origin + numbers * step, zero, last), const([0, 1], dtype)
        weights: Expr = Where()(sides > 0, x - Floor()(x), 1 - (x - Floor()(x)))
        weights = weights / Maximum()(count, one) if self.mode == "avg" else weights
        whole = LogicalAnd()(Equal()(stop - first, count), count > 0)
        return _Taps(Minimum()(Floor()(x) + sides, last), weights, numbers < stop, whole)

    def combined(self, terms: Expr, used: Expr, whole: Expr) -> Expr:
        if self.mode == "avg":
            return Sum((2, 3, 5, 6))(masked(used, terms))
        return super().combined(self._candidates(terms), used, whole)

    def _candidates(self, terms: Expr) -> Expr:
        return Sum((3, 6), keepdims=True)(terms)


@operator("baton.roi_align")
class OnnxRoiAlign(RoiAlign):
    """ONNX's form. A region is at least `shortest` pixels long, and "max" takes the largest weighted pixel."""

    shortest: float | None = 1.0

    def _shortest(self) -> float:
        return -2 * _FAR if self.shortest is None else self.shortest

    def _sample(self, xp: Any, corners: Iterable[Any]) -> Any:
        return reduce(xp.maximum if self.mode == "max" else add, corners)

    def _candidates(self, terms: Expr) -> Expr:
        return terms
