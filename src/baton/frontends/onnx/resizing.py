"""Converters for the ONNX operators that change the resolution of an image."""

from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from baton.base import dims
from baton.base.dims import ANY, Size
from baton.base.errors import OpError
from baton.frontends.onnx.registry import Ints, Node, converts, like
from baton.ir import Expr, const
from baton.ops.base import axes_of, require_choice, require_rank, require_shape
from baton.ops.binary import Maximum, Minimum
from baton.ops.dynamic import entry, shaped, size_of
from baton.ops.interpolation import SHIFTING, Interpolate
from baton.ops.padding import Pad
from baton.ops.shape import reshape, transpose
from baton.ops.slicing import stack

_WHOLE_IN_FLOAT32 = 2**24
_TRIED_SIZES = 2**20
_TRIED_MULTIPLES = 32


class _Change(NamedTuple):
    """What becomes of one axis."""

    size: Size | Expr
    scale: Expr  # A float64.
    is_kept: bool = False
    is_simple: bool = False  # Whether the scale is a whole number, or 1 over a power of 2.


def _ratio(scale: float) -> Fraction:
    """The fraction that a float32 stands for: 0.7 is a little below 7/10, yet takes 10 pixels to 7."""
    if not 0 < scale < np.inf:
        raise OpError(f"a scale is {scale}, and must be positive")
    simple = Fraction(scale).limit_denominator(4096)
    return simple if np.float32(float(simple)) == scale else Fraction(scale)


def _is_simple(ratio: Fraction) -> bool:
    return ratio.denominator == 1 or (ratio.numerator == 1 and ratio.denominator.bit_count() == 1)


def _is_simple_step(old: Size, new: Size | Expr) -> bool:
    if isinstance(new, Expr) or ANY in (old, new):
        return False
    return any(new == old * n or (n.bit_count() == 1 and old == new * n) for n in range(1, _TRIED_MULTIPLES + 1))


def _scaled(old: Size, scale: np.float32) -> Size | None:
    """The floor of the product in float32, as onnxruntime has it. None if no formula in a symbolic `old` gives that."""
    ratio = _ratio(float(scale))
    exact = old * ratio.numerator // ratio.denominator
    if isinstance(old, int):
        return int(np.float32(old) * scale) if old * max(float(ratio), 1) < _WHOLE_IN_FLOAT32 else exact
    if ratio.denominator == 1:
        return exact
    sizes = np.arange(_TRIED_SIZES)
    products = (sizes.astype(np.float32) * scale).astype(np.int64)
    return exact if np.array_equal(products, sizes * ratio.numerator // ratio.denominator) else None


def _by_scales(node: Node, x: Expr, axes: Ints, scales: Expr) -> list[_Change]:
    require_shape("scales", scales.tensor_type, [len(axes)])
    known, changes = node.known(scales), []
    for i, axis in enumerate(axes):
        new = None if known is None else _scaled(x.tensor_type.shape[axis], np.float32(known[i]))
        if known is None or new is None:
            size = size_of(x, axis).astype("float32") * entry(scales, i)
            changes.append(_Change(size.astype("int64"), entry(scales, i).astype("float64")))
        else:
            ratio = _ratio(float(known[i]))
            changes.append(_Change(new, const(float(ratio), "float64"), ratio == 1, _is_simple(ratio)))
    return changes


def _by_sizes(node: Node, x: Expr, axes: Ints, sizes: Expr, policy: str) -> list[_Change]:
    require_shape("sizes", sizes.tensor_type, [len(axes)])
    require_choice("keep_aspect_ratio_policy", policy, ["stretch", "not_larger", "not_smaller"])
    olds = [size_of(x, axis).astype("float64") for axis in axes]
    scales = [entry(sizes, i).astype("float64") / old for i, old in enumerate(olds)]
    if policy == "stretch":
        kept = [x.tensor_type.shape[axis] for axis in axes]
        news = node.entries(sizes, "sizes")
        steps = zip(kept, news, scales, strict=True)
        return [_Change(new, s, new == old, _is_simple_step(old, new)) for old, new, s in steps]
    scale = reduce(Minimum() if policy == "not_larger" else Maximum(), scales)
    products = [scale.astype("float32") * old.astype("float32") for old in olds]  # As in onnxruntime.
    news = node.entries(stack([(product.astype("float64") + 0.5).astype("int64") for product in products]), "sizes")
    return [_Change(new, scale) for new in news]


def _interpolated(x: Expr, axes: Ints, changes: list[_Change], roi: Expr | None = None, **how: Any) -> Expr:
    moved = [i for i, change in enumerate(changes) if not change.is_kept or how["transformation"] in SHIFTING]
    box = [const(0, "float64") if roi is None else entry(roi, i + end) for end in (0, len(axes)) for i in moved]
    if not moved:
        return x
    size, scales = shaped([changes[i].size for i in moved]), stack([changes[i].scale for i in moved])
    interpolate = Interpolate(tuple(axes[i] for i in moved), simple=all(changes[i].is_simple for i in moved), **how)
    return interpolate(x, size, scales, stack(box).astype("float64"))


@converts("Upsample")
def upsample_by_attribute(node: Node, x: Expr, *, scales: tuple[float, ...], mode: str = "nearest") -> Expr:
    return upsample(node, x, const(scales, "float32"), mode=mode)


@converts("Upsample", since=9)
@converts("Resize", since=10)
def upsample(node: Node, x: Expr, scales: Expr, *, mode: str = "nearest") -> Expr:
    axes, mode = tuple(range(x.tensor_type.rank)), "linear" if mode == "bilinear" else mode
    changes = _by_scales(node, x, axes, scales)
    return _interpolated(x, axes, changes, mode=mode, transformation="asymmetric", rounding="by_scale")


@converts("Resize", since=11)
def resize(
    node: Node,
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | None = None,
    sizes: Expr | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Expr:
    axes = axes_of(axes or range(x.tensor_type.rank), x.tensor_type.rank)
    roi, scales, sizes = (None if v is None or v.tensor_type.size == 0 else v for v in (roi, scales, sizes))
    if scales is not None and sizes is None:
        changes = _by_scales(node, x, axes, scales)
    elif sizes is not None and scales is None:
        changes = _by_sizes(node, x, axes, sizes, keep_aspect_ratio_policy)
    else:
        raise OpError("it must have either scales or sizes")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        roi = const([0] * len(axes) + [1] * len(axes), "float64") if roi is None else roi
        require_shape("roi", roi.tensor_type, [2 * len(axes)])
    else:
        roi = None
    return _interpolated(
        x,
        axes,
        changes,
        roi,
        mode=mode,
        transformation=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic_alpha=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        extrapolation_value=extrapolation_value,
        antialias=bool(antialias),
    )


@converts("CenterCropPad", since=18)
def center_crop_pad(node: Node, x: Expr, shape: Expr, *, axes: Ints = ()) -> Expr:
    axes = axes_of(axes or range(x.tensor_type.rank), x.tensor_type.rank)
    require_shape("shape", shape.tensor_type, [len(axes)])
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.tensor_type.rank
    for axis, size in zip(axes, node.sizes(shape, "shape"), strict=True):
        gain = size - x.tensor_type.shape[axis]
        before = dims.maximum(gain, 0) // 2 - dims.maximum(-gain, 0) // 2
        widths[axis] = before, gain - before
    return Pad(tuple(widths))(x, like(0, x))


@converts("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node, x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    require_rank("input", x.tensor_type, 4, exactly=True)
    require_choice("mode", mode, ["DCR", "CRD"])
    if blocksize < 1:
        raise OpError(f"blocksize is {blocksize}, and must be positive")
    (images, channels, height, width), k = x.tensor_type.shape, blocksize
    deep, wide = "nyxchw" if mode == "DCR" else "ncyxhw", "nchywx"
    if node.op_type == "DepthToSpace":
        source, target, inner = deep, wide, (channels // k**2, height, width)
        shape = images, channels // k**2, height * k, width * k
    else:
        source, target, inner = wide, deep, (channels, height // k, width // k)
        shape = images, channels * k**2, height // k, width // k
    sizes = dict(zip("nchwyx", (images, *inner, k, k), strict=True))
    return reshape(transpose(reshape(x, [sizes[axis] for axis in source]), list(map(source.index, target))), shape)
