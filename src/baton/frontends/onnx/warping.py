"""Converters for the ONNX operators that read an image at places which another tensor gives."""

from baton.base import dims, dtypes
from baton.base.errors import OpError, UnsupportedError
from baton.frontends.onnx.registry import Ints, Node, converts, like
from baton.frontends.onnx.windows import filter_size, tap_coordinates, window_over
from baton.ir import Expr
from baton.ops import regions, resampling, warping
from baton.ops.base import as_type, require_choice, require_rank, require_shape
from baton.ops.boxes import side_by_side
from baton.ops.convolution import BiasAdd
from baton.ops.matmul import matmul
from baton.ops.padding import Pad
from baton.ops.resampling import exactly, ramp, scalar
from baton.ops.shape import ExpandDims, Squeeze, reshape, swap_last_axes, transpose
from baton.ops.slicing import concatenate, slice_axis


@converts("GridSample", since=16)
def grid_sample(
    node: Node, x: Expr, grid: Expr, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Expr:
    require_rank("grid", grid.tensor_type, x.tensor_type.rank, exactly=True)
    if not 1 <= (rank := x.tensor_type.rank - 2) <= 3:
        raise UnsupportedError(f"its input has rank {rank + 2}, and must have 1 to 3 spatial axes")
    if rank == 1:  # An image of one row, read along its middle.
        row, grid = ExpandDims(2)(x), ExpandDims(1)(Pad(((0, 0), (0, 0), (0, 1)))(grid, like(0, grid)))
        return Squeeze((2,))(
            grid_sample(node, row, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode)
        )
    method, layout = "bi" + mode if mode in ("linear", "cubic") else mode, "NCHW" if rank == 2 else "NCDHW"
    points = transpose(grid, (0, rank + 1, *range(1, rank + 1)))
    rounds_first = (mode, padding_mode) == ("nearest", "reflection")
    return warping.GridSample(method, layout, padding_mode, bool(align_corners), rounds_first)(x, points)


@converts("AffineGrid", since=20)
def affine_grid(node: Node, theta: Expr, size: Expr, *, align_corners: int = 0) -> Expr:
    images, _, *spatial = node.sizes(size, "size")
    rank, dtype = len(spatial), theta.tensor_type.dtype
    require_shape("theta", theta.tensor_type, (images, rank, rank + 1))
    axes, wide = [], dtypes.accumulator(dtype)
    for axis, count in enumerate(spatial):
        steps = ramp(count, axis, rank)
        gaps = scalar(dims.maximum(count - 1, 1) if align_corners else count, steps)
        axes.append(((2 * steps + (0 if align_corners else 1)) / gaps - 1).astype(wide))
    points = reshape(side_by_side(tuple(spatial), *axes[::-1], like(1, axes[0])), (1, dims.product(spatial), rank + 1))
    return as_type(reshape(matmul(points, swap_last_axes(as_type(theta, wide))), (images, *spatial, rank)), dtype)


@converts("RoiAlign", since=10)
def roi_align(
    node: Node,
    x: Expr,
    rois: Expr,
    images: Expr,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Expr:
    transformation = coordinate_transformation_mode or ("half_pixel" if node.opset >= 16 else "output_half_pixel")
    require_choice("coordinate_transformation_mode", transformation, ["half_pixel", "output_half_pixel"])
    require_rank("batch_indices", images.tensor_type, 1, exactly=True)
    wide, centered = dtypes.accumulator(rois.tensor_type.dtype), transformation == "half_pixel"
    corners = as_type(rois, wide) * spatial_scale - 0.5 * centered
    table = concatenate([ExpandDims(1)(images.astype(wide)), corners], 1)
    size = output_height, output_width
    return regions.OnnxRoiAlign(size, 1.0, sampling_ratio, "NCHW", mode, shortest=None if centered else 1.0)(x, table)


@converts("MaxRoiPool")
def max_roi_pool(node: Node, x: Expr, rois: Expr, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Expr:
    return regions.RoiPool(pooled_shape, spatial_scale)(x, rois)


@converts("DeformConv", since=19)
def deform_conv(
    node: Node,
    x: Expr,
    weight: Expr,
    offset: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    """Unlike Relay's operator, it has a mask, any number of axes, and taps that lie partly before the image."""
    (images, channels, *spatial), outputs = x.tensor_type.shape, weight.tensor_type.shape[0]
    window = window_over(tuple(spatial), filter_size(x, weight, kernel_shape), pads, strides, dilations)
    counts, taps, rank = window.output_shape(spatial), dims.product(window.size), len(spatial)
    if min(group, offset_group) < 1 or not all(dims.same(n, 0) for n in (channels % offset_group, outputs % group)):
        raise OpError(f"the channels do not divide into {group} groups and {offset_group} offset groups")
    require_shape("W", weight.tensor_type, (outputs, channels // group, *window.size))
    require_shape("offset", offset.tensor_type, (images, offset_group * taps * rank, *counts))
    wide, places = dtypes.accumulator(x.tensor_type.dtype), dims.product(counts)
    # The axes that are blended become [images, offset groups, taps * places, 1, ...], and the channels follow.
    table = (images, offset_group, taps * places, *[1] * (rank - 1))
    tables = {axis: exactly(ramp(table[axis], axis, rank + 2, "int32"), wide) for axis in range(2)}
    moves = reshape(offset.astype(wide), (images, offset_group, taps, rank, places))
    for i, start in enumerate(tap_coordinates(window, counts)):
        move = reshape(slice_axis(moves, 3, i, i + 1), (images, offset_group, *window.size, *counts))
        tables[2 + i] = resampling.linear(reshape(start.astype(wide) + move, table), wide).inside(spatial[i])
    grouped = reshape(x, (images, offset_group, channels // offset_group, *spatial))
    patches = resampling.blend(transpose(grouped, (0, 1, *range(3, 3 + rank), 2)), tables)
    patches = swap_last_axes(reshape(patches, (*table[:3], channels // offset_group)))
    if mask is not None:
        require_shape("mask", mask.tensor_type, (images, offset_group * taps, *counts))
        patches = patches * reshape(mask.astype(wide), (images, offset_group, 1, taps * places))
    depth = channels // group * taps
    filters = reshape(as_type(weight, wide), (group, outputs // group, depth))
    result = reshape(matmul(filters, reshape(patches, (images, group, depth, places))), (images, outputs, *counts))
    return as_type(result if bias is None else BiasAdd()(result, as_type(bias, wide)), x.tensor_type.dtype)
