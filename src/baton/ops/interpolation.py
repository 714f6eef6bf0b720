"""ONNX's Resize: along any axes, by scales that need not be the ratios of the sizes, and with antialiasing."""

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops import resampling
from baton.ops.base import Operator, as_type, axes_of, cast_to, common_dtype, require_choice, require_shape
from baton.ops.binary import Minimum, Where, masked
from baton.ops.dynamic import entry
from baton.ops.indexing import Take
from baton.ops.reduction import Sum
from baton.ops.resampling import SLACK, Taps, blend, exactly, ramp, resized, scalar
from baton.ops.shape import reshape
from baton.ops.unary import Abs, Ceil, Floor, LogicalNot, RoundEven

SHIFTING = ("tf_crop_and_resize", "tf_half_pixel_for_nn")  # These move the pixels even at a scale of 1.
_TRANSFORMATIONS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
_BY_SCALE_ALONE = ("half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "by_scale")
_HALVES_IN_FLOAT32 = 2**23  # From here on, float32 cannot hold the middle of a pixel.
_NEAR_TIE = 1e-6  # onnxruntime takes a coordinate that is this near to halfway for a tie.


@operator("baton.interpolate", Fusion.INJECTIVE)
class Interpolate(Operator):
    """`data`, with the sizes of `like` on `axes`. `scales` has a float64 for each, and `roi` a start and then an end.

    The attributes are ONNX's. The rounding "by_scale" goes up where an axis shrinks, and otherwise down.
    """

    axes: tuple[int, ...]
    mode: str = "nearest"
    transformation: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_alpha: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    antialias: bool = False
    simple: bool = False  # Whether every scale is a whole number, or 1 over a power of 2.

    def infer(self, data: TensorType, like: TensorType, scales: TensorType, roi: TensorType) -> TensorType:
        require_choice("mode", self.mode, ["nearest", "linear", "cubic"])
        require_choice("coordinate transformation", self.transformation, _TRANSFORMATIONS + SHIFTING)
        require_choice("rounding", self.rounding, _ROUNDINGS)
        if self.antialias and self.mode == "nearest":
            raise OpError("antialiasing needs the mode linear or cubic")
        require_shape("scales", scales, [len(self.axes)])
        require_shape("roi", roi, [2 * len(self.axes)])
        common_dtype(scales, roi, accepted=["float64"])
        return resized(data, axes_of(self.axes, data.rank), like.shape)

    def _coordinates(self, steps: Expr, old: Size, new: Size, scale: Expr, start: Expr, end: Expr) -> Expr:
        """In the type of `steps`, and in the specification's order of operations, which decides how float32 rounds."""
        last, gaps = scalar(old - 1, steps), scalar(dims.maximum(new - 1, 1), steps)
        match self.transformation:
            case "tf_crop_and_resize":
                spread = start * last + steps * (end - start) * last / gaps
                return Where()(scalar(new, steps) > 1, spread, 0.5 * (start + end) * last)
            case "align_corners":
                return steps * last / gaps
            case "asymmetric":
                return steps / scale
            case "tf_half_pixel_for_nn":
                return (steps + 0.5) / scale
            case "half_pixel_symmetric":
                offset = scalar(old, steps) / 2 * (1 - scalar(new, steps) / (scale * scalar(old, steps)))
                shifted = offset.astype("float64") + (steps.astype("float64") + 0.5) / scale.astype("float64")
                return cast_to(shifted - 0.5, steps)
            case "pytorch_half_pixel":
                return Where()(scalar(new, steps) > 1, (steps + 0.5) / scale - 0.5, scalar(0, steps))
        return (steps + 0.5) / scale - 0.5

    def _nearest(self, narrow: Expr, wide: Expr, longest: Size, scale: Expr) -> Expr:
        """Rounding can decide the pixel, so it goes by the float32 coordinates, as in onnxruntime, where they can."""
        if self.simple and self.transformation in _BY_SCALE_ALONE:  # Ties are exact in either type.
            x, slack = wide, scalar(0, wide)
        else:
            is_short = scalar(longest, wide) < _HALVES_IN_FLOAT32
            x = Where()(is_short, cast_to(narrow, wide), wide)
            slack = masked(LogicalNot()(is_short), scalar(SLACK, wide))
        down, up = Floor()(x + slack), Ceil()(x - slack)
        return {
            "floor": down,
            "ceil": up,
            "by_scale": Where()(scale < 1, up, down),
            "round_prefer_floor": Ceil()(x - (0.5 + _NEAR_TIE)),
            "round_prefer_ceil": Floor()(x + (0.5 + _NEAR_TIE)),
        }[self.rounding]

    def _filtered(self, data: Expr, axis: int, coordinates: Expr, scale: Expr) -> Expr:
        old, dtype = data.tensor_type.shape[axis], resampling.working_dtype(data.tensor_type.dtype)
        if self.antialias:
            taps = self._stretched(coordinates, old, scale)
            weights = (taps.inside(old) if self.exclude_outside else taps).normalized().weights.astype(dtype)
            weights = reshape(weights, (*weights.tensor_type.shape, *[1] * (data.tensor_type.rank - 1 - axis)))
            terms = weights * Take(axis)(data, taps.positions).astype(dtype)  # The number of taps may be symbolic.
            return Sum((axis,))(Where()(Abs()(weights) > 0, terms, scalar(0, terms)))
        if self.mode == "linear":
            return blend(data, {axis: resampling.linear(coordinates, dtype)})
        taps = resampling.cubic(coordinates, dtype, self.cubic_alpha)
        return blend(data, {axis: taps.inside(old).normalized() if self.exclude_outside else taps})

    def _stretched(self, coordinates: Expr, old: Size, scale: Expr) -> Taps:
        """The filter, widened as much as the axis shrinks."""
        radius, [new] = 1 if self.mode == "linear" else 2, coordinates.tensor_type.shape
        # The new size is at most half a pixel above `old * scale`, which bounds how far the filter reaches.
        reach = dims.maximum(dims.ceildiv(2 * radius * old, dims.maximum(2 * new - 1, 1)), radius)
        positions = Floor()(coordinates) + ramp(2 * reach, 0, 2) - scalar(reach - 1, coordinates)
        d = Minimum()(Abs()(positions - coordinates) * Minimum()(scale, scalar(1, scale)), scalar(radius, scale))
        return Taps(positions.astype("int64"), 1 - d if radius == 1 else resampling.keys(d, self.cubic_alpha))

    def expand(self, data: Expr, like: Expr, scales: Expr, roi: Expr) -> Expr:
        dtype, count, news = data.tensor_type.dtype, len(self.axes), like.tensor_type.shape
        axes = axes_of(self.axes, data.tensor_type.rank)
        olds, factors = [data.tensor_type.shape[axis] for axis in axes], [entry(scales, i) for i in range(count)]

        def coordinates(i: int, floats: str = "float64", *, alone: bool = False) -> Expr:
            steps = ramp(news[i], 0, 1, floats) if alone else ramp(news[i], i, count, floats)
            numbers = (as_type(number, floats) for number in (factors[i], entry(roi, i), entry(roi, count + i)))
            return self._coordinates(steps, olds[i], news[i], *numbers)

        def nearest(i: int) -> Taps:
            longest = dims.maximum(olds[i], news[i])
            return exactly(self._nearest(coordinates(i, "float32"), coordinates(i), longest, factors[i]), dtype)

        if self.mode == "nearest":
            data = blend(data, {axis: nearest(i) for i, axis in enumerate(axes)})
        else:
            for i in sorted(range(count), key=lambda i: resampling.pass_order(axes[i], olds[i], news[i])):
                data = self._filtered(data, axes[i], coordinates(i, alone=True), factors[i])
            # As in onnxruntime, plain linear interpolation truncates integers.
            rounds = dtype in dtypes.INTEGERS and (self.antialias or self.mode == "cubic")
            data = resampling.narrowed(RoundEven()(data) if rounds else data, dtype)
        cropped = range(count if self.transformation == "tf_crop_and_resize" else 0)
        outside = [resampling.beyond(coordinates(i), olds[i]) for i in cropped]
        return resampling.extrapolated(data, axes, outside, self.extrapolation_value)
