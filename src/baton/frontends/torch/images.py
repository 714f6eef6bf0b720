"""Converters for ATen's pools, upsampling and warping."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import product, zip_longest
from typing import Any, NamedTuple, cast

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.errors import UnsupportedError
from baton.frontends.torch.layers import Ints, per_axis
from baton.frontends.torch.registry import Node, converts, like, number, tensor
from baton.frontends.torch.tensors import Extent, counting, extent, narrow
from baton.ir import Expr, Op
from baton.ops import binary, dynamic, resampling, unary
from baton.ops.indexing import Take
from baton.ops.reduction import Sum
from baton.ops.resampling import Taps, ramp
from baton.ops.shape import ExpandDims, Squeeze, reshape, transpose
from baton.ops.warping import GridSample


def _in_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


def _rank(node: Node) -> int:
    return int(next(filter(str.isdigit, node.name)))


def _batched(node: Node, x: Expr, pool: Callable[[Expr], Expr]) -> Expr:
    """Applies `pool` to images that may lack the batch axis. A last window that starts in the padding is dropped."""
    rank = _rank(node)
    result = pool(x) if x.tensor_type.rank == rank + 2 else Squeeze((0,))(pool(ExpandDims(0)(x)))
    for axis in range(-rank, 0):
        result = result if node.shape[axis] is dims.ANY else narrow(result, axis, 0, node.shape[axis])
    return result


def _whole_windows(x: Expr, pooled: Expr, strides: Ints, padding: Ints) -> Expr:
    """Drops that last window along the axes whose size is known only as the model runs."""
    for axis, (step, before) in enumerate(zip(strides, padding, strict=False), -len(strides)):
        if pooled.tensor_type.shape[axis] is dims.ANY:
            starts = (dynamic.size_of(x, axis) + (before + step - 1)) / step
            pooled = Take(axis)(pooled, counting(binary.Minimum()(starts, dynamic.size_of(pooled, axis))))
    return pooled


def _window(node: Node, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,)) -> dict[str, Ints]:
    given = {"pool_size": kernel_size, "strides": stride or kernel_size, "padding": padding, "dilation": dilation}
    return {name: per_axis(values, _rank(node)) for name, values in given.items()}


def _where_largest(x: Expr, largest: Expr, taps: Sequence[Sequence[Expr]]) -> Expr:
    """Where in its image each window first has its maximum, or last has NaN. `taps` lists each axis's coordinates."""
    rank, shape = len(taps), x.tensor_type.shape
    pixels = reshape(x, (*shape[:-rank], dims.product(shape[-rank:])))
    found = tensor(-1, "int64")
    for point in product(*taps):
        position, inside = tensor(0, "int64"), tensor(True, "bool")
        for coordinate, length in zip(point, shape[-rank:], strict=True):
            position = position * like(length, position) + coordinate
            inside = reduce(binary.LogicalAnd(), (inside, coordinate >= 0, coordinate < like(length, position)))
        seen = Take(-1)(pixels, position)
        is_first = binary.LogicalAnd()(binary.Equal()(seen, largest), found < 0)
        is_it = binary.LogicalOr()(is_first, binary.NotEqual()(seen, seen))
        found = binary.Where()(binary.LogicalAnd()(inside, is_it), position, found)
    return found


@converts(*_in_each_rank("max_pool{}d", "max_pool{}d_with_indices"))
def max_pool(
    node: Node, x: Expr, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[Expr]:
    rank, window = _rank(node), _window(node, kernel_size, stride, padding, dilation)
    largest = _batched(node, x, lambda x: Op.get(f"nn.max_pool{rank}d").build(x, ceil_mode=ceil_mode, **window))
    largest = _whole_windows(x, largest, window["strides"], window["padding"]) if ceil_mode else largest
    if 1 not in node.used:
        return [largest]
    taps = [
        [ramp(node.shape[axis - rank], axis, rank, "int64") * step + (tap * gap - before) for tap in range(count)]
        for axis, (count, step, before, gap) in enumerate(zip(*window.values(), strict=True))
    ]
    return [largest, _where_largest(x, largest, taps)]


@converts(*_in_each_rank("avg_pool{}d"))
def average_pool(
    node: Node,
    x: Expr,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Expr:
    rank, window = _rank(node), _window(node, kernel_size, stride, padding)
    build, scale = Op.get(f"nn.avg_pool{rank}d").build, 1.0
    may_overrun = ceil_mode
    if divisor_override:  # With enough padding every window is whole, so its mean tells its sum.
        after = [pad + (step - 1) * ceil_mode for pad, step in zip(window["padding"], window["strides"], strict=True)]
        window["padding"], ceil_mode, count_include_pad = (*window["padding"], *after), False, True
        scale = math.prod(window["pool_size"]) / divisor_override
    mean = _batched(node, x, lambda x: build(x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window))
    mean = _whole_windows(x, mean, window["strides"], window["padding"]) if may_overrun else mean
    return mean if scale == 1 else mean * scale


@converts(*_in_each_rank("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d", "adaptive_max_pool{}d"))
def adaptive_pool(node: Node, x: Expr, output_size: Sequence[Size]) -> list[Expr]:
    rank = _rank(node)
    name, sizes = f"{'max' if 'max' in node.name else 'avg'}_pool{rank}d", node.shape[-rank:]
    if sizes == (1,) * rank:
        pooled = _batched(node, x, Op.get(f"nn.global_{name}").build)
    else:
        pooled = _batched(node, x, lambda x: Op.get(f"nn.adaptive_{name}").build(x, sizes))
    if 1 not in node.used:
        return [pooled]
    taps = []
    for axis, (old, new) in enumerate(zip(x.tensor_type.shape[-rank:], sizes, strict=True)):
        old, new = number(old, "input's size"), number(new, "size")
        steps = ramp(new, axis, rank, "int64")
        first, last = steps * old / new, ((steps + 1) * old - 1) / new
        taps.append([binary.Minimum()(first + tap, last) for tap in range(old // new + (2 if old % new else 0))])
    return [pooled, _where_largest(x, pooled, taps)]


class _Axis(NamedTuple):
    """One that is resized."""

    number: int
    old: Extent
    new: Extent
    scale: float  # 0 if the sizes were given.

    def ratio(self, dtype: str) -> Expr:
        return tensor(1 / self.scale, dtype) if self.scale else tensor(self.old, dtype) / tensor(self.new, dtype)

    def grows_by(self, factor: int) -> Expr:
        return binary.Equal()(tensor(self.old, "int64") * factor, tensor(self.new, "int64"))


def _resized(node: Node, x: Expr, output_size: Sequence[Extent] | None, scales: Iterable[Any]) -> list[_Axis]:
    axes = []
    for axis, scale in zip_longest(range(2, x.tensor_type.rank), scales):
        old, new = extent(x, axis), cast(Extent, node.shape[axis])
        if new is dims.ANY:  # As in `int(0.7 * old)`, which depends on how floats round.
            new = output_size[axis - 2] if output_size else tensor(old, "float64") * tensor(scale, "float64")
            new = tensor(new, "int64")
        axes.append(_Axis(axis, old, new, number(scale or 0, "scale")))
    return axes[::-1]


def _in_vector_kernel(node: Node, axes: Sequence[_Axis]) -> Expr:
    """PyTorch has a second kernel for the nearest pixel, for images that are small or have their channels last."""
    example = node.examples[0]
    if len(axes) > 1 and isinstance(step := example.stride(1), int) and step == 1:
        is_packed = tensor(node.shape[1], "int64") > 3
    else:
        is_packed = tensor(False, "bool")
    if len(axes) != 2:
        return is_packed
    return binary.LogicalOr()(is_packed, tensor(axes[0].new, "int64") + tensor(axes[1].new, "int64") <= 128)


def _nearest(axis: _Axis, is_exact: bool, in_vector_kernel: Expr, dtype: str) -> Taps:
    """How PyTorch rounds decides which pixel is nearest. Its vector kernel has float32 for any data."""

    def coordinates(dtype: str) -> Expr:
        steps = tensor(counting(axis.new), dtype)
        return tensor((steps + 0.5 if is_exact else steps) * axis.ratio(dtype), "float32")

    quick = coordinates("float32")
    for factor in () if is_exact or not axis.scale else (1, 2):  # These two sizes take no notice of the scale.
        quick = binary.Where()(axis.grows_by(factor), tensor(counting(axis.new), "float32") / factor, quick)
    return resampling.exactly(unary.Floor()(binary.Where()(in_vector_kernel, quick, coordinates(dtype))), dtype)


def _interpolated(axis: _Axis, is_cubic: bool, corners: bool, dtype: str) -> Taps:
    """PyTorch computes coordinates in the precision of the data."""
    steps = tensor(counting(axis.new), dtype)
    if corners:
        coordinates = steps * (
            (like(axis.old, steps) - 1) / binary.Maximum()(like(axis.new, steps) - 1, like(1, steps))
        )
    else:
        coordinates = (steps + 0.5) * axis.ratio(dtype) - 0.5
    if is_cubic:
        return resampling.cubic(coordinates, dtype, -0.75)
    return resampling.linear(binary.Where()(axis.grows_by(1), steps, coordinates) if axis.scale else coordinates, dtype)


@converts(*_in_each_rank("upsample_nearest{}d", "_upsample_nearest_exact{}d"))
@converts("upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d")
def upsample(
    node: Node,
    x: Expr,
    output_size: Sequence[Extent] | None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
    **scales: float | None,
) -> Expr:
    dtype, axes = resampling.working_dtype(node.dtype), _resized(node, x, output_size, scale_factors or scales.values())
    for axis in axes:
        if axis.scale == 1 or (not axis.scale and _is_kept(axis)):
            continue
        if "nearest" in node.name:
            taps = _nearest(axis, "exact" in node.name, _in_vector_kernel(node, axes), dtype)
        else:
            taps = _interpolated(axis, "cubic" in node.name, align_corners, dtype)
        x = _stored(resampling.blend(x, {axis.number: taps}), node.dtype)
    return x


def _is_kept(axis: _Axis) -> bool:
    return not isinstance(axis.new, Expr) and axis.old == axis.new


def _stored(x: Expr, dtype: str) -> Expr:
    """Integers are rounded, and saturate, after each axis."""
    return x if dtype in dtypes.FLOATS else resampling.narrowed(unary.Round()(x), dtype)


@converts("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def upsample_smoothly(
    node: Node,
    x: Expr,
    output_size: Sequence[Extent] | None,
    align_corners: bool,
    scale_factors: Sequence[float] | None = None,
    **scales: float | None,
) -> Expr:
    """With antialiasing, the filter widens as the image shrinks."""
    if align_corners or node.dtype not in dtypes.FLOATS:
        raise UnsupportedError("antialiasing needs floats, and align_corners=False")
    x, reach = node.wide(x), 2 if "cubic" in node.name else 1
    for axis in _resized(node, x, output_size, scale_factors or scales.values()):
        if not _is_kept(axis):
            ratio, trailing = axis.ratio(x.tensor_type.dtype), 3 - axis.number
            width = binary.Maximum()(ratio, like(1, ratio))
            centres = ExpandDims(1)((like(counting(axis.new), x) + 0.5) * ratio)
            pixels = tensor(unary.Floor()(centres - reach * width + 0.5), "int64") + counting(_filter_taps(axis, reach))
            d = unary.Abs()(like(pixels, x) + 0.5 - centres) / width
            weights = resampling.keys(d, -0.5) if reach == 2 else 1 - d
            inside = reduce(binary.LogicalAnd(), (d < reach, pixels >= 0, pixels < tensor(axis.old, "int64")))
            weights = binary.Where()(inside, weights, like(0, x))
            weights, inside = (ExpandDims(2, trailing)(y) for y in (weights / Sum((1,), True)(weights), inside))
            x = Sum((axis.number + 1,))(binary.Where()(inside, Take(axis.number)(x, pixels) * weights, like(0, x)))
    return x


def _filter_taps(axis: _Axis, reach: int) -> Extent:
    if axis.scale:
        return 2 * reach * math.ceil(1 / axis.scale) + 1
    if isinstance(axis.old, Expr) or isinstance(axis.new, Expr):
        return 2 * reach * (tensor(axis.old, "int64") / tensor(axis.new, "int64") + 1) + 1
    return 2 * reach * dims.ceildiv(axis.old, axis.new) + 1


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(
    node: Node, x: Expr, grid: Expr, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Expr:
    last = grid.tensor_type.rank - 1
    method = ("bilinear", "nearest", "bicubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    sample = GridSample(method, "NCHW" if last == 3 else "NCDHW", padding, align_corners)
    return sample(x, transpose(grid, (0, last, *range(1, last))))
