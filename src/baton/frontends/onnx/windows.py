"""Converters for ONNX's convolutions and pools, and the other operators that slide a window."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.base.errors import OpenSizeError, OpError, UnsupportedError
from baton.frontends.onnx.presuming import Presumed
from baton.frontends.onnx.reductions import lp_norm
from baton.frontends.onnx.registry import Ints, Node, converts, like
from baton.ir import Expr, Op, const
from baton.ops import binary, unary
from baton.ops.base import as_type, require_rank, require_shape
from baton.ops.convolution import BiasAdd
from baton.ops.creation import Zeros, size_value
from baton.ops.dynamic import broadcast_like, required, reshape_like, shaped
from baton.ops.indexing import Take
from baton.ops.reduction import Max, Mean, Min, Sum
from baton.ops.resampling import ramp
from baton.ops.scatter import ScatterElements
from baton.ops.shape import BroadcastTo, Reshape, reshape
from baton.ops.slicing import slice_axis
from baton.ops.window import Window, is_room

_SAME = ("SAME_UPPER", "SAME_LOWER")


def _spatial_operator(name: str, x: Expr) -> Op:
    """`name` has `{}` for the number of spatial axes."""
    if not 3 <= x.tensor_type.rank <= 5:
        raise UnsupportedError(f"its input has rank {x.tensor_type.rank}, and must have 1 to 3 spatial axes")
    return Op.get("nn." + name.format(x.tensor_type.rank - 2))


def _halved(totals: Sequence[Size], auto_pad: str) -> Shape:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*less, *more) if auto_pad == "SAME_UPPER" else (*more, *less)


def window_over(
    spatial: Shape, size: Sequence[Size], pads: Ints, strides: Ints, dilations: Ints, auto_pad: str = "NOTSET"
) -> Window:
    if auto_pad not in ("NOTSET", "VALID", "", *_SAME):
        raise OpError(f"auto_pad is {auto_pad!r}")
    if len(size) != len(spatial):
        raise OpError(f"the window has {len(size)} axes, and the input has {len(spatial)} spatial ones")
    if not dims.is_fixed(size):
        raise OpenSizeError("the size of its window is symbolic")
    padding = pads if pads and auto_pad in ("NOTSET", "") else (0,) * 2 * len(size)
    ones = (1,) * len(size)
    window = Window(tuple(dims.evaluate(taps, {}) for taps in size), strides or ones, dilations or ones, padding)
    if auto_pad not in _SAME:
        return window
    reach = window.reach([dims.ceildiv(n, stride) for n, stride in zip(spatial, window.strides, strict=True)])
    totals = [dims.maximum(covered - n, 0) for covered, n in zip(reach, spatial, strict=True)]
    return replace(window, padding=_halved(totals, auto_pad))


def _attributes(window: Window) -> dict[str, Any]:
    return {"strides": window.strides, "dilation": window.dilation, "padding": window.padding}


def tap_coordinates(window: Window, counts: Shape) -> list[Expr]:
    """For each axis, where on the input each tap of each window lies. They broadcast to [*taps, *windows]."""
    rank = len(counts)
    return [
        ramp(window.size[i], i, 2 * rank, "int64") * window.dilation[i]
        + ramp(counts[i], rank + i, 2 * rank, "int64") * window.strides[i]
        - size_value(window.before[i])
        for i in range(rank)
    ]


def _flattened(coordinates: Sequence[Expr], sizes: Sequence[Size]) -> Expr:
    pairs = zip(coordinates[1:], sizes[1:], strict=True)
    return reduce(lambda total, pair: total * size_value(pair[1]) + pair[0], pairs, coordinates[0])


def _inside(coordinates: Sequence[Expr], sizes: Shape) -> Expr:
    tests = [test for c, size in zip(coordinates, sizes, strict=True) for test in (c >= 0, c < size_value(size))]
    return reduce(binary.LogicalAnd(), tests)


def filter_size(x: Expr, weight: Expr, kernel_shape: Ints) -> Shape:
    require_rank("W", weight.tensor_type, x.tensor_type.rank, exactly=True)
    shape = weight.tensor_type.shape
    require_shape("W", weight.tensor_type, shape[:2] + (kernel_shape or shape[2:]))
    return kernel_shape or shape[2:]


@converts("Conv")
def conv(
    node: Node,
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    build, size = _spatial_operator("conv{}d", x).build, filter_size(x, weight, kernel_shape)
    window = _attributes(window_over(x.tensor_type.shape[2:], size, pads, strides, dilations, auto_pad))
    result = build(x, weight, groups=group, channels=weight.tensor_type.shape[0], kernel_size=size, **window)
    return result if bias is None else BiasAdd()(result, bias)


@converts("ConvTranspose")
def conv_transpose(
    node: Node,
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    build, spatial = _spatial_operator("conv{}d_transpose", x).build, x.tensor_type.shape[2:]
    explicit = "VALID" if auto_pad in _SAME else auto_pad
    window = window_over(spatial, filter_size(x, weight, kernel_shape), pads, strides, dilations, explicit)
    attributes, extra = _attributes(window), list[Size](output_padding or (0,) * len(spatial))
    if output_shape or auto_pad in _SAME:
        wanted = output_shape[-len(spatial) :] or [
            n * stride for n, stride in zip(spatial, window.strides, strict=True)
        ]
        totals = [full + more - n for full, more, n in zip(window.reach(spatial), extra, wanted, strict=True)]
        attributes["padding"] = _halved([dims.maximum(total, 0) for total in totals], auto_pad)
        if output_shape:  # Where it is larger than what the input reaches, zeros follow.
            extra = [more - dims.minimum(total, 0) for more, total in zip(extra, totals, strict=True)]
    result = build(x, weight, groups=group, kernel_size=window.size, output_padding=extra, **attributes)
    return result if bias is None else BiasAdd()(result, bias)


def _window_counts(window: Window, spatial: Shape, ceil_mode: bool) -> Shape:
    counts = replace(window, ceil_mode=ceil_mode, overhang=True).output_shape(spatial)
    if not ceil_mode:
        return counts
    # A last, partial window counts, unless it starts in the padding.
    sides = zip(_rooms(window, spatial), window.before, spatial, window.strides, strict=True)
    return tuple(
        dims.minimum(room + stride - 1, dims.maximum(room, before + size - 1)) // stride + 1
        for room, before, size, stride in sides
    )


def _rooms(window: Window, spatial: Sequence[Size]) -> Shape:
    """How far the window can move on each axis."""
    sides = zip(window.before, spatial, window.after, window.span, strict=True)
    return tuple(before + size + after - span for before, size, after, span in sides)


def _pooled(name: str, x: Expr, window: Window, counts: Shape, **extra: Any) -> Expr:
    build, (images, channels, *spatial) = _spatial_operator(name, x).build, x.tensor_type.shape
    if 0 in counts:
        return Zeros((images, channels, *counts), x.tensor_type.dtype)()
    rooms = _rooms(window, spatial)
    whole = tuple(room // stride + 1 for room, stride in zip(rooms, window.strides, strict=True))
    if overhang := not dims.is_fixed(spatial) and not all(map(is_room, rooms, spatial)):
        whole = _window_counts(window, tuple(spatial), ceil_mode=False)
    pooled = build(x, window.size, ceil_mode=counts != whole, overhang=overhang, **_attributes(window), **extra)
    for axis, count in enumerate(counts, 2):
        if pooled.tensor_type.shape[axis] != count:
            pooled = slice_axis(pooled, axis, 0, count)
    return pooled


def _overhang(window: Window, spatial: Sequence[Size], counts: Shape) -> Shape:
    """How far the last windows reach past the input."""
    ends = zip(window.reach(counts), window.before, spatial, strict=True)
    return tuple(dims.maximum(reach - before - size, 0) for reach, before, size in ends)


def _whole_means(node: Node, x: Expr, window: Window, counts: Shape) -> Expr:
    """Every tap counts, even one beyond the padding."""
    for size in x.tensor_type.shape[2:]:
        if not isinstance(size, int):  # `counts` relies on it, and with more padding the pool itself would not.
            node.naming.presume(x, size, 1, Presumed.NOT_EMPTY)
    padded = replace(window, padding=(*window.before, *_overhang(window, x.tensor_type.shape[2:], counts)))
    return _pooled("avg_pool{}d", x, padded, counts, count_include_pad=True)


def _places_of(largest: Expr, x: Expr, window: Window, column_major: bool) -> Expr:
    """Where in the whole of `x` each window first holds its `largest` value."""
    (images, channels, *spatial), counts = x.tensor_type.shape, largest.tensor_type.shape[2:]
    coordinates, plane, rank = tap_coordinates(window, counts), dims.product(spatial), len(counts)
    offsets = _flattened(coordinates, spatial)
    seen = Take(2)(reshape(x, (images, channels, plane)), offsets)
    wins = binary.Equal()(seen, reshape(largest, (images, channels, *[1] * rank, *counts)))
    wins = binary.LogicalAnd()(binary.LogicalOr()(wins, unary.IsNan()(seen)), _inside(coordinates, tuple(spatial)))
    first: Expr = Min(tuple(range(2, 2 + rank)))(binary.Where()(wins, offsets, size_value(plane)))
    found = first < size_value(plane)
    if column_major:
        sizes = [(size_value(dims.product(spatial[i + 1 :])), size_value(spatial[i])) for i in range(rank)]
        first = _flattened([first / inner % size for inner, size in reversed(sizes)], spatial[::-1])
    planes = ramp(images, 0, rank + 2, "int64"), ramp(channels, 1, rank + 2, "int64")
    return binary.Where()(found, _flattened([*planes, first], (images, channels, plane)), like(-1, first))


@converts("MaxPool", "AveragePool", "LpPool")
def pool(
    node: Node,
    x: Expr,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Expr]:
    window = window_over(x.tensor_type.shape[2:], kernel_shape, pads, strides, dilations, auto_pad)
    counts = _window_counts(window, x.tensor_type.shape[2:], bool(ceil_mode))
    if not dims.is_fixed(x.tensor_type.shape[2:]):  # An empty batch may be one of empty images.
        node.naming.presumed.add(Presumed.NOT_EMPTY)
    if node.op_type == "LpPool":
        return [lp_norm(x, p, lambda powers: _whole_means(node, powers, window, counts) * math.prod(window.size))]
    if node.op_type == "MaxPool":
        largest = _pooled("max_pool{}d", x, window, counts)
        return [largest, _places_of(largest, x, window, bool(storage_order))] if any(node.outputs[1:]) else [largest]
    # PyTorch leaves out the taps beyond the padding. It has no dilation, and there ONNX's reference counts them.
    if count_include_pad and ceil_mode and max(window.dilation) > 1:
        return [_whole_means(node, x, window, counts)]
    return [_pooled("avg_pool{}d", x, window, counts, count_include_pad=bool(count_include_pad))]


@converts("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
def global_pool(node: Node, x: Expr, *, p: int = 2) -> Expr:
    require_rank("X", x.tensor_type, 3)
    axes, largest = tuple(range(2, x.tensor_type.rank)), node.op_type == "GlobalMaxPool"
    if node.op_type == "GlobalLpPool":
        return lp_norm(x, p, Sum(axes, keepdims=True))
    if len(axes) > 3:
        return (Max if largest else Mean)(axes, keepdims=True)(x)
    return _spatial_operator("global_max_pool{}d" if largest else "global_avg_pool{}d", x).build(x)


@converts("MaxUnpool", since=9)
def max_unpool(
    node: Node,
    x: Expr,
    places: Expr,
    shape: Expr | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    require_shape("I", places.tensor_type, x.tensor_type.shape)
    window = window_over(spatial := x.tensor_type.shape[2:], kernel_shape, pads, strides, ())
    sizes = [full - a - b for full, a, b in zip(window.reach(spatial), window.before, window.after, strict=True)]
    result = shaped([*x.tensor_type.shape[:2], *sizes] if shape is None else node.entries(shape, "output shape"))
    places = required(places, places >= 0, "index {} is negative")
    flat = Reshape((-1,))
    return reshape_like(ScatterElements()(flat(broadcast_like(like(0, x), result)), flat(places), flat(x)), result)


@converts("Col2Im", since=18)
def col2im(
    node: Node, x: Expr, image: Expr, block: Expr, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Expr:
    require_rank("input", x.tensor_type, 3, exactly=True)
    spatial, dtype = node.sizes(image, "image shape"), x.tensor_type.dtype
    window = window_over(spatial, node.sizes(block, "block shape"), pads, strides, dilations)
    counts, taps, plane = window.output_shape(spatial), dims.product(window.size), dims.product(spatial)
    images, channels = x.tensor_type.shape[0], x.tensor_type.shape[1] // taps
    require_shape("input", x.tensor_type, (images, channels * taps, dims.product(counts)))
    coordinates, rows = tap_coordinates(window, counts), (images, channels, taps * dims.product(counts))
    # What falls on the padding goes to one spare element.
    targets = binary.Where()(_inside(coordinates, spatial), _flattened(coordinates, spatial), size_value(plane))
    wide = "int32" if dtype == "bool" else dtypes.accumulator(dtype)
    blank = BroadcastTo((images, channels, plane + 1))(const(0, wide))
    sums = ScatterElements(2, "add")(
        blank, BroadcastTo(rows)(reshape(targets, rows[2:])), reshape(as_type(x, wide), rows)
    )
    return as_type(reshape(slice_axis(sums, 2, 0, plane), (images, channels, *spatial)), dtype)
