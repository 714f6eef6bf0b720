"""Operators that read an image at places which another tensor gives."""

from typing import Any

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops import resampling
from baton.ops.base import (
    NUMBERS,
    Operator,
    as_tuple,
    as_type,
    common_dtype,
    require_choice,
    require_rank,
    require_shape,
)
from baton.ops.binary import FloorMod, Minimum
from baton.ops.convolution import Conv2D
from baton.ops.creation import Iota
from baton.ops.indexing import Take
from baton.ops.layouts import convert, convert_shape
from baton.ops.matmul import matmul
from baton.ops.resampling import Taps, blend, exactly, image_axes, ramp, resized, scalar
from baton.ops.resize import nearest, plain_method, spread
from baton.ops.shape import reshape, transpose
from baton.ops.slicing import slice_axis
from baton.ops.unary import RoundEven
from baton.ops.window import Window, both_sides


def _component(x: Expr, axis: int, number: int, shape: Shape, dtype: str) -> Expr:
    return reshape(slice_axis(x, axis, number, number + 1), shape).astype(dtype)


def _known(*sizes: Size) -> Size:
    """The most telling of sizes that are equal."""
    return next((size for size in sizes if isinstance(size, int)), sizes[0])


@operator("image.crop_and_resize", Fusion.INJECTIVE)
class CropAndResize(Operator):
    """Each box, cut out of the image that `box_indices` names and resized to `crop_size`.

    A box is (y1, x1, y2, x2), in fractions of the image. What lies outside the image is `extrapolation_value`.
    """

    crop_size: Shape
    layout: str = "NCHW"
    method: str = "bilinear"
    extrapolation_value: float = 0.0
    out_dtype: str = ""

    def normalize(self) -> dict[str, Any]:
        return {"crop_size": as_tuple(self.crop_size, 2), "extrapolation_value": float(self.extrapolation_value or 0)}

    def infer(self, data: TensorType, boxes: TensorType, box_indices: TensorType) -> TensorType:
        require_choice("method", plain_method(self.method), ["linear", "nearest_neighbor"])
        require_rank("box_indices", box_indices, 1, exactly=True)
        common_dtype(box_indices, accepted=dtypes.INTEGERS)
        require_shape("boxes", boxes, (*box_indices.shape, 4))
        count = _known(box_indices.shape[0], boxes.shape[0])
        return resized(data, image_axes(data, self.layout, 2, batch=True), (count, *self.crop_size), self.out_dtype)

    def expand(self, data: Expr, boxes: Expr, box_indices: Expr) -> Expr:
        type_, result = data.tensor_type, self.infer(data.tensor_type, boxes.tensor_type, box_indices.tensor_type)
        batch, *spatial = axes = image_axes(type_, self.layout, 2, batch=True)
        each, linear = (result.shape[batch], 1, 1), plain_method(self.method) == "linear"
        dtype = resampling.working_dtype(type_.dtype) if linear else type_.dtype
        images = Take(0, mode="fast")(Iota(type_.shape[batch])(), reshape(box_indices, each))  # Reports a bad index.
        taps, outside = {batch: exactly(images, dtype)}, []
        for i, (axis, count) in enumerate(zip(spatial, self.crop_size, strict=True)):
            start, end = (_component(boxes, 1, column, each, "float64") for column in (i, i + 2))
            coordinates = spread(ramp(count, i + 1, 3), count, type_.shape[axis], start, end)
            taps[axis] = resampling.linear(coordinates, dtype) if linear else nearest(coordinates, "round", dtype)
            outside.append(resampling.beyond(coordinates, type_.shape[axis]))
        crops = blend(data, taps)
        crops = resampling.narrowed(crops, result.dtype) if linear else crops.astype(result.dtype)
        return resampling.extrapolated(crops, axes, outside, self.extrapolation_value)


@operator("image.affine_grid", Fusion.INJECTIVE)
class AffineGrid(Operator):
    """For `grid_sample`: a regular grid from -1 to 1, moved by each of the matrices [2, 3] (or [3, 4]) in `data`."""

    target_shape: Shape

    def infer(self, data: TensorType) -> TensorType:
        if (rank := len(self.target_shape or ())) not in (2, 3):
            raise OpError(f"target_shape is {self.target_shape}, and needs two or three sizes")
        require_shape("data", data, (*data.shape[:1], rank, rank + 1))
        grid = TensorType((data.shape[0], rank, *[1] * rank), common_dtype(data, accepted=dtypes.FLOATS))
        return resized(grid, range(2, 2 + rank), self.target_shape)

    def expand(self, data: Expr) -> Expr:
        type_, rank = data.tensor_type, len(self.target_shape)
        dtype, shape = dtypes.accumulator(type_.dtype), (type_.shape[0], rank, *[1] * rank)
        total = _component(data, 2, rank, shape, dtype)
        for axis, size in enumerate(self.target_shape):
            steps = ramp(size, axis, rank)
            line = (2 * steps - scalar(size - 1, steps)) / scalar(dims.maximum(size - 1, 1), steps)
            total = total + _component(data, 2, rank - 1 - axis, shape, dtype) * line.astype(dtype)
        return as_type(total, type_.dtype)


@operator("image.grid_sample", Fusion.INJECTIVE)
class GridSample(Operator):
    """Each image of `data`, read at the points of `grid`, which is laid out [batch, (x, y) or (x, y, z), *sizes].

    -1 and 1 are the centres of the outermost pixels with `align_corners`, and otherwise their outer edges.
    With `rounds_first`, the nearest pixel is found before a point is reflected, which settles a tie the other way.
    """

    method: str = "bilinear"
    layout: str = "NCHW"
    padding_mode: str = "zeros"
    align_corners: bool = True
    rounds_first: bool = False

    def infer(self, data: TensorType, grid: TensorType) -> TensorType:
        require_choice("method", self.method, ["nearest", "bilinear", "bicubic"])
        require_choice("padding_mode", self.padding_mode, ["zeros", "border", "reflection"])
        rank = 3 if "D" in self.layout else 2
        axes = image_axes(data, self.layout, rank, batch=True)
        require_rank("grid", grid, 2 + rank, exactly=True)
        require_shape("grid", grid, (data.shape[axes[0]], rank, *grid.shape[2:]))
        common_dtype(grid, accepted=dtypes.FLOATS)
        return resized(data, axes, (_known(data.shape[axes[0]], grid.shape[0]), *grid.shape[2:]))

    def _span(self, size: Size, like: Expr) -> tuple[Expr, Expr]:
        """Where -1 lies, and the distance from there to 1."""
        low, length = (0, size - 1) if self.align_corners else (-0.5, size)
        return scalar(low, like), scalar(length, like)

    def _reflected(self, x: Expr, size: Size) -> Expr:
        low, length = self._span(dims.maximum(size, 2 if self.align_corners else 1), x)
        phase = FloorMod()(x - low, 2 * length)
        return low + Minimum()(phase, 2 * length - phase)

    def _taps(self, points: Expr, size: Size, dtype: str) -> Taps:
        (low, length), reflects = self._span(size, points), self.padding_mode == "reflection"
        x = low + (points + 1) * (length / 2)
        if self.method == "bicubic":
            taps = resampling.cubic(x, dtype, -0.75)
            if reflects:
                mirrored = self._reflected(taps.positions.astype(x.tensor_type.dtype), size)
                taps = Taps(mirrored.astype("int32"), taps.weights)
        else:
            x = RoundEven()(x) if self.rounds_first and self.method == "nearest" else x
            x = self._reflected(x, size) if reflects else x
            taps = exactly(RoundEven()(x), dtype) if self.method == "nearest" else resampling.linear(x, dtype)
        return taps.inside(size) if self.padding_mode == "zeros" else taps

    def expand(self, data: Expr, grid: Expr) -> Expr:
        type_, result = data.tensor_type, self.infer(data.tensor_type, grid.tensor_type)
        batch, *spatial = axes = image_axes(type_, self.layout, grid.tensor_type.rank - 2, batch=True)
        shape = tuple(result.shape[axis] for axis in axes)
        dtype = type_.dtype if self.method == "nearest" else resampling.working_dtype(type_.dtype)
        taps = {batch: exactly(ramp(shape[0], 0, len(axes), "int32"), dtype)}
        for i, axis in enumerate(spatial, 1):
            points = _component(grid, 1, len(spatial) - i, shape, dtypes.accumulator(grid.tensor_type.dtype))
            taps[axis] = self._taps(points, type_.shape[axis], dtype)
        return resampling.narrowed(blend(data, taps), type_.dtype)


@operator("nn.deformable_conv2d", Fusion.OUT_ELEMWISE_FUSABLE)
class DeformableConv2D(Operator):
    """A convolution whose taps are each moved by an offset, and read the image bilinearly.

    `offset` is laid out as `data`, with the result's height and width. Its channels are [deformable_groups, kernel
    height, kernel width, (y, x)]. A tap that is moved above or to the left of the image reads 0.
    """

    strides: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    dilation: Any = (1, 1)
    deformable_groups: int = 1
    groups: int = 1
    channels: Size | None = None
    kernel_size: Any = None
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"
    out_layout: str = ""
    out_dtype: str = ""

    def normalize(self) -> dict[str, Any]:
        pairs = {name: as_tuple(self[name], 2) for name in ("strides", "dilation", "kernel_size")}
        return pairs | {"padding": both_sides(self.padding, 2)}

    def _window(self, weight: TensorType) -> Window:
        size = TensorType(convert_shape(weight.shape, self.kernel_layout, "HWIO")[:2]).concrete_shape
        return Window(size, self.strides, self.dilation, self.padding)

    def _offset_shape(self, data: TensorType, window: Window) -> Shape:
        batch, *spatial, _ = convert_shape(data.shape, self.data_layout, "NHWC")
        shape = (batch, *window.output_shape(spatial), 2 * self.deformable_groups * dims.product(window.size))
        return convert_shape(shape, "NHWC", self.data_layout)

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        if self.kernel_size is None:
            return []
        offset = self._offset_shape(data, Window(self.kernel_size, self.strides, self.dilation, self.padding))
        return [TensorType(offset, data.dtype), *Conv2D.adopt(self).parameter_types(data)]

    def infer(self, data: TensorType, offset: TensorType, weight: TensorType) -> TensorType:
        result, groups = Conv2D.adopt(self).infer(data, weight), self.deformable_groups
        channels = convert_shape(data.shape, self.data_layout, "NHWC")[-1]
        if groups < 1 or not dims.same(channels % groups, 0):
            raise OpError(f"the {channels} channels do not divide into {groups} deformable groups")
        require_shape("offset", offset, self._offset_shape(data, self._window(weight)))
        common_dtype(offset, accepted=NUMBERS)
        return result

    def _patches(self, image: Expr, offset: Expr, window: Window) -> Expr:
        """What each tap sees, laid out [batch, positions, taps, deformable groups, their channels]."""
        batch, height, width, channels = image.tensor_type.shape
        groups, sizes = self.deformable_groups, window.output_shape((height, width))
        dtype, precision = (resampling.working_dtype(x.tensor_type.dtype) for x in (image, offset))
        table = (batch, dims.product(sizes), dims.product(window.size), groups)
        moves = transpose(reshape(offset, (batch, *sizes, groups, *window.size, 2)), (0, 1, 2, 4, 5, 3, 6))
        taps = {0: exactly(ramp(batch, 0, 4, "int32"), dtype)}
        for i, size in enumerate((height, width)):
            corners, steps = ramp(sizes[i], 1 + i, 6, precision), ramp(window.size[i], 3 + i, 6, precision)
            start = corners * window.strides[i] - scalar(window.before[i], steps)
            move = _component(moves, 6, i, moves.tensor_type.shape[:-1], precision)
            x = reshape(start + steps * window.dilation[i] + move, table)
            taps[1 + i] = resampling.linear(x, dtype).inside(size).only(x >= 0)
        taps[3] = exactly(ramp(groups, 3, 4, "int32"), dtype)
        patches = blend(reshape(image, (batch, height, width, groups, channels // groups)), taps)
        return resampling.narrowed(patches, image.tensor_type.dtype)

    def expand(self, data: Expr, offset: Expr, weight: Expr) -> Expr:
        image, window = convert(data, self.data_layout, "NHWC"), self._window(weight.tensor_type)
        weight, layout = convert(weight, self.kernel_layout, "HWIO"), self.data_layout
        *_, inputs, outputs = weight.tensor_type.shape
        shape = (image.tensor_type.shape[0], *window.output_shape(image.tensor_type.shape[1:3]))
        count, taps, groups = dims.product(shape), dims.product(window.size), self.groups
        # Less any filling.
        offset = slice_axis(convert(offset, layout, "NHWC"), 3, 0, 2 * taps * self.deformable_groups)
        patches = reshape(self._patches(image, offset, window), (count, taps, groups, inputs))
        rows = reshape(transpose(patches, (2, 0, 1, 3)), (groups, count, taps * inputs))
        columns = transpose(reshape(weight, (taps * inputs, groups, outputs // groups)), (1, 0, 2))
        result = reshape(transpose(matmul(rows, columns, self.out_dtype), (1, 0, 2)), (*shape, outputs))
        return convert(result, "NHWC", self.out_layout or layout)

    def flops(self, result: TensorType, data: TensorType, offset: TensorType, weight: TensorType) -> Size:
        return Conv2D.adopt(self).flops(result, data, weight)

    def layouts(self) -> tuple[str, ...]:
        return self.data_layout, self.data_layout, self.kernel_layout, self.out_layout or self.data_layout
