"""Resizing and upsampling, in one to three dimensions."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar

from baton.base import dims
from baton.base.dims import ANY, Shape, Size
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops import resampling
from baton.ops.base import AnyLayout, Operator, as_tuple, as_type, require_choice
from baton.ops.binary import Where
from baton.ops.resampling import SLACK, Taps, blend, image_axes, ramp, resized, scalar
from baton.ops.unary import Floor

_METHODS = ("nearest_neighbor", "linear", "cubic")
_TRANSFORMATIONS = (
    "half_pixel",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "asymmetric",
    "align_corners",
    "tf_crop_and_resize",
)
# What to add to a coordinate before taking its floor.
_ROUNDING = {
    "floor": SLACK,
    "ceil": 1 - SLACK,
    "round": 0.5 + SLACK,
    "round_prefer_ceil": 0.5 + SLACK,
    "round_prefer_floor": 0.5 - SLACK,
}


def spread(steps: Expr, count: Size, size: Size, start: Expr, end: Expr) -> Expr:
    """`count` evenly spaced coordinates between two fractions of an axis of `size`. A lone one lies halfway."""
    gaps = scalar(count - 1, steps)
    fraction = Where()(gaps > 0, steps / gaps, scalar(0.5, steps))
    return (start + (end - start) * fraction) * scalar(size - 1, steps)


def nearest(coordinates: Expr, rounding: str, dtype: str) -> Taps:
    return resampling.exactly(Floor()(coordinates + _ROUNDING[rounding]), dtype)


def plain_method(method: str) -> str:
    """Bilinear and trilinear are linear."""
    return method.lower().removeprefix("bi").removeprefix("tri")


class Resizing(Operator):
    """The attributes of every resize. Where `size` and `roi` are inputs, they are None here.

    `coordinate_transformation_mode` says where each pixel of the result lies in `data`, as in ONNX's Resize. Only
    "tf_crop_and_resize" reads `roi`, the starts and then the ends of a box as fractions of the image, and gives
    `extrapolation_value` outside the image. `rounding_method=""` rounds with "align_corners", and otherwise floors.
    """

    fusion = Fusion.INJECTIVE
    size: Any = None
    roi: Any = None
    layout: str = "NCHW"
    method: str = "linear"
    coordinate_transformation_mode: str = "half_pixel"
    rounding_method: str = "round"
    cubic_alpha: float = -0.5
    cubic_exclude: int = 0
    extrapolation_value: float = 0.0
    out_dtype: str = ""


class Resize(Resizing, AnyLayout):
    """The spatial axes, resampled to `size`."""

    rank: ClassVar[int]

    def normalize(self) -> dict[str, Any]:
        size = [int(n) if isinstance(n, float) else n for n in as_tuple(self.size, self.rank) or ()]
        return {"size": size, "roi": [float(x) for x in self.roi or [0] * 2 * self.rank]}

    def infer(self, data: TensorType) -> TensorType:
        require_choice("method", plain_method(self.method), _METHODS)
        require_choice("coordinate_transformation_mode", self.coordinate_transformation_mode, _TRANSFORMATIONS)
        require_choice("rounding_method", self.rounding_method, ["", *_ROUNDING])
        if self._crops and len(self.roi) != 2 * self.rank:
            raise OpError(f"roi has {len(self.roi)} numbers, and needs a start and an end for {self.rank} axes")
        return resized(data, image_axes(data, self.layout, self.rank), self.size, self.out_dtype)

    @property
    def _crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def _coordinates(self, steps: Expr, old: Size, new: Size, box: Sequence[Expr]) -> Expr:
        mode = self.coordinate_transformation_mode
        if self._crops:
            return spread(steps, new, old, *box)
        if mode == "align_corners":
            return steps * scalar(old - 1, steps) / scalar(dims.maximum(new - 1, 1), steps)
        scaled = (steps if mode == "asymmetric" else steps + 0.5) * scalar(old, steps) / scalar(new, steps)
        if mode == "pytorch_half_pixel":
            return Where()(scalar(new, steps) > 1, scaled - 0.5, scalar(0, steps))
        return scaled - 0.5 if mode == "half_pixel" else scaled

    def _taps(self, coordinates: Expr, size: Size, dtype: str) -> Taps:
        method = plain_method(self.method)
        if method == "nearest_neighbor":
            usual = "round" if self.coordinate_transformation_mode == "align_corners" else "floor"
            return nearest(coordinates, self.rounding_method or usual, dtype)
        if method == "linear":
            return resampling.linear(coordinates, resampling.working_dtype(dtype))
        taps = resampling.cubic(coordinates, resampling.working_dtype(dtype), self.cubic_alpha)
        return taps.inside(size).normalized() if self.cubic_exclude else taps

    def expand(self, data: Expr) -> Expr:
        return self.within(data, [const(x, "float64") for x in self.roi])

    def within(self, data: Expr, roi: Sequence[Expr]) -> Expr:
        """The expansion, with float64 scalars in place of the attribute `roi`."""
        type_ = data.tensor_type
        axes, dtype = image_axes(type_, self.layout, self.rank), self.out_dtype or type_.dtype
        olds = [type_.shape[axis] for axis in axes]
        moves = self._crops or self.coordinate_transformation_mode == "tf_half_pixel_for_nn"
        changed = [i for i in range(self.rank) if moves or olds[i] != self.size[i] or olds[i] is ANY]

        def coordinates(i: int, axis: int, rank: int) -> Expr:
            return self._coordinates(ramp(self.size[i], axis, rank), olds[i], self.size[i], roi[i :: self.rank])

        def cost(i: int) -> tuple[bool, int]:
            return resampling.pass_order(axes[i], olds[i], self.size[i])

        # A pass for each axis needs fewer taps. With one tap, there is nothing to save.
        one_tap = plain_method(self.method) == "nearest_neighbor"
        for group in [changed] if one_tap and changed else [[i] for i in sorted(changed, key=cost)]:
            taps = {
                axes[i]: self._taps(coordinates(i, n, len(group)), olds[i], type_.dtype) for n, i in enumerate(group)
            }
            data = blend(data, taps)
        result = as_type(data, dtype) if one_tap else resampling.narrowed(data, dtype)
        outside = [resampling.beyond(coordinates(i, i, self.rank), olds[i]) for i in changed if self._crops]
        return resampling.extrapolated(result, axes, outside, self.extrapolation_value)


@operator("image.resize1d")
class Resize1D(Resize):
    rank = 1
    layout: str = "NCW"


@operator("image.resize2d")
class Resize2D(Resize):
    rank = 2


@operator("image.resize3d")
class Resize3D(Resize):
    rank = 3
    layout: str = "NCDHW"


RESIZES = {resize.rank: resize for resize in (Resize1D, Resize2D, Resize3D)}


def _scaled(size: Size, scale: float) -> Size:
    """Rounded to the nearest whole number."""
    if not 0 < scale < math.inf:
        raise OpError(f"a scale is {scale}, and must be positive")
    ratio = Fraction(scale).limit_denominator(1 << 30)  # So that the same sum serves for symbolic sizes.
    return (2 * size * ratio.numerator + ratio.denominator) // (2 * ratio.denominator)


class Scaling(AnyLayout):
    """A resize by a factor for each axis."""

    fusion = Fusion.INJECTIVE

    def normalize(self) -> dict[str, Any]:
        return {name: float(self[name]) for name in self._scales}

    @property
    def _scales(self) -> list[str]:
        return [name for name in vars(self) if name.startswith("scale_")]

    def resize(self, size: Shape) -> Resize:
        raise NotImplementedError

    def _resize(self, data: TensorType) -> Resize:
        pairs = zip(image_axes(data, self["layout"], len(self._scales)), self._scales, strict=True)
        return self.resize(tuple(_scaled(data.shape[axis], self[name]) for axis, name in pairs))

    def infer(self, data: TensorType) -> TensorType:
        return self._resize(data).infer(data)

    def expand(self, data: Expr) -> Expr:
        return self._resize(data.tensor_type)(data)


@operator("nn.upsampling")
class Upsampling(Scaling):
    scale_h: float
    scale_w: float
    layout: str = "NCHW"
    method: str = "nearest_neighbor"
    align_corners: bool = False

    def resize(self, size: Shape) -> Resize:
        return Resize2D(
            size, None, self.layout, self.method, "align_corners" if self.align_corners else "asymmetric", ""
        )


@operator("nn.upsampling3d")
class Upsampling3D(Scaling):
    scale_d: float
    scale_h: float
    scale_w: float
    layout: str = "NCDHW"
    method: str = "nearest_neighbor"
    coordinate_transformation_mode: str = "half_pixel"

    def resize(self, size: Shape) -> Resize:
        return Resize3D(size, None, self.layout, self.method, self.coordinate_transformation_mode, "")
