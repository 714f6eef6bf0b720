"""Converters for ATen's pools, upsampling and warping."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

from baton import dims, dtypes
from baton.dims import Size
from baton.errors import UnsupportedError
from baton.formats.torch.layers import Ints, per_axis
from baton.formats.torch.registry import Node, converts, like, number, tensor
from baton.formats.torch.tensors import crop
from baton.ir import Expr, Op
from baton.ops import binary, resampling, unary
from baton.ops.activation import Relu
from baton.ops.indexing import Take
from baton.ops.matmul import Matmul
from baton.ops.reduction import Sum
from baton.ops.resampling import Taps, ramp
from baton.ops.shape import ExpandDims, Squeeze, reshape, swap_last_axes, transpose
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
        result = result if node.shape[axis] is dims.ANY else crop(result, axis, 0, node.shape[axis])
    return result


def _window(node: Node, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints = (1,)) -> dict[str, Ints]:
    given = {"pool_size": kernel_size, "strides": stride or kernel_size, "padding": padding, "dilation": dilation}
    return {name: per_axis(values, _rank(node)) for name, values in given.items()}


def _where_largest(x: Expr, largest: Expr, taps: Sequence[Sequence[Expr]]) -> Expr:
    """The first position in each image at which a window has its maximum. `taps` lists each axis's coordinates."""
    rank, shape = len(taps), x.tensor_type.shape
    pixels = reshape(x, (*shape[:-rank], dims.product(shape[-rank:])))
    found = tensor(0, "int64")
    for point in reversed(list(product(*taps))):
        position, inside = tensor(0, "int64"), tensor(True, "bool")
        for coordinate, length in zip(point, shape[-rank:], strict=True):
            position = position * like(length, position) + coordinate
            inside = reduce(binary.LogicalAnd(), (inside, coordinate >= 0, coordinate < like(length, position)))
        seen = Take(-1)(pixels, position)
        is_it = binary.LogicalOr()(binary.Equal()(seen, largest), binary.NotEqual()(seen, seen))
        found = binary.Where()(binary.LogicalAnd()(inside, is_it), position, found)
    return found


@converts(*_in_each_rank("max_pool{}d", "max_pool{}d_with_indices"))
def max_pool(
    node: Node, x: Expr, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[Expr]:
    rank, window = _rank(node), _window(node, kernel_size, stride, padding, dilation)
    largest = _batched(node, x, lambda x: Op.get(f"nn.max_pool{rank}d").build(x, ceil_mode=ceil_mode, **window))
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
    if divisor_override:  # With enough padding every window is whole, so its mean tells its sum.
        after = [pad + (step - 1) * ceil_mode for pad, step in zip(window["padding"], window["strides"], strict=True)]
        window["padding"], ceil_mode, count_include_pad = (*window["padding"], *after), False, True
        scale = math.prod(window["pool_size"]) / divisor_override
    mean = _batched(node, x, lambda x: build(x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window))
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
        taps.append([binary.Minimum()(first + tap, last) for tap in range(old // new + 2 * bool(old % new))])
    return [pooled, _where_largest(x, pooled, taps)]


def _taps(method: str, old: Size, new: Size, scale: float | None, corners: bool, dtype: str) -> Taps:
    """PyTorch computes coordinates in the precision of the data, and its rounding decides which pixel is nearest."""
    steps = ramp(new, 0, 1, dtype)
    if corners:
        ratio = like(old - 1, steps) / like(dims.maximum(new - 1, 1), steps)
    else:
        ratio = like(old, steps) / like(new, steps)
        if scale:
            # PyTorch's shortcuts for an axis that keeps or doubles its size take no notice of the scale.
            is_short = tensor(False, "bool")
            for factor in (1,) if "linear" in method else (1, 2) if method == "upsample_nearest2d" else ():
                is_short = binary.LogicalOr()(
                    is_short, binary.Equal()(tensor(factor * old, "int64"), tensor(new, "int64"))
                )
            ratio = binary.Where()(is_short, ratio, like(1 / scale, steps))
    if "nearest" in method:
        return resampling.exactly(unary.Floor()((steps + 0.5 if "exact" in method else steps) * ratio), dtype)
    coordinates = steps * ratio if corners else (steps + 0.5) * ratio - 0.5
    return resampling.cubic(coordinates, dtype, -0.75) if "cubic" in method else resampling.linear(coordinates, dtype)


@converts(*_in_each_rank("upsample_nearest{}d", "_upsample_nearest_exact{}d"))
@converts("upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d")
def upsample(
    node: Node,
    x: Expr,
    output_size: Sequence[Size] | None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
    **scales: float | None,
) -> Expr:
    rank, dtype = _rank(node), resampling.working_dtype(node.dtype)
    for axis, scale in reversed(list(enumerate(scale_factors or scales.values() or [None] * rank, 2))):
        old, new = x.tensor_type.shape[axis], node.shape[axis]
        if old != new or scale not in (None, 1):
            x = resampling.blend(
                x, {axis: _taps(node.name, old, new, number(scale or 0, "scale"), align_corners, dtype)}
            )
    if node.dtype in dtypes.FLOATS or x.tensor_type.dtype == node.dtype:
        return x
    return resampling.narrowed(unary.Round()(x), node.dtype)


@converts("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def upsample_smoothly(
    node: Node,
    x: Expr,
    output_size: Sequence[Size] | None,
    align_corners: bool,
    scale_factors: Sequence[float] | None = None,
    **scales: float | None,
) -> Expr:
    """With antialiasing, the filter widens as the image shrinks. Each axis is multiplied by a matrix of its weights."""
    if align_corners or node.dtype not in dtypes.FLOATS:
        raise UnsupportedError("antialiasing needs floats, and align_corners=False")
    x = node.wide(x)
    for axis, scale in zip((3, 2), reversed([*(scale_factors or scales.values() or (None, None))]), strict=True):
        old, new = x.tensor_type.shape[3], node.shape[axis]
        if old != new:
            pixels, centres = ramp(old, 0, 2) + 0.5, ramp(new, 1, 2) + 0.5
            ratio = like(1 / scale, pixels) if scale else like(old, pixels) / like(new, pixels)
            d = unary.Abs()(pixels - centres * ratio) / binary.Maximum()(ratio, like(1, ratio))
            near, far = (1.5 * d - 2.5) * d * d + 1, -0.5 * (d - 1) * (d - 2) * (d - 2) * like(d < 2, d)
            weights = binary.Where()(d < 1, near, far) if "cubic" in node.name else Relu()(1 - d)
            x = Matmul()(x, like(weights / Sum((0,), keepdims=True)(weights), x))
        x = swap_last_axes(x)
    return x


@converts("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(
    node: Node, x: Expr, grid: Expr, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Expr:
    last = grid.tensor_type.rank - 1
    method = ("bilinear", "nearest", "bicubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    sample = GridSample(method, "NCHW" if last == 3 else "NCDHW", padding, align_corners)
    return sample(x, transpose(grid, (0, last, *range(1, last))))
