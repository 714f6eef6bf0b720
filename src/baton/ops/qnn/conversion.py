"""From floats to quantized integers, back, and from one scale to another."""

from typing import NamedTuple, Self

import numpy as np

from baton.base import dtypes
from baton.base.errors import OpError
from baton.ir import Constant, Expr, Fusion, TensorType, operator
from baton.ops.activation import Clip
from baton.ops.base import Operator, require_choice
from baton.ops.qnn.parameters import (
    QUANTIZED,
    centered,
    converted,
    is_zero,
    known,
    require_along,
    require_dtype,
    spread,
)
from baton.ops.qnn.rounding import ROUNDINGS, TIE_RULES, RoundToInteger, rescale
from baton.ops.relayout import Relayout

COMPUTE_DTYPES = ("int64", "float32", "float64")
UNSET = "None"


class Requantization(NamedTuple):
    rounding: str = "UPWARD"
    compute_dtype: str = "int64"


def saturate(data: Expr, dtype: str) -> Expr:
    if data.tensor_type.dtype == dtype:
        return data
    return Clip(dtypes.lowest(dtype), dtypes.highest(dtype))(data).astype(dtype)


class Conversion(Operator):
    """Its vectors of parameters run along the attribute `axis`."""

    fusion = Fusion.BROADCAST

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.axis(self["axis"]))


@operator("qnn.quantize", order="data output_scale output_zero_point axis")
class Quantize(Conversion):
    """`data / output_scale`, rounded, plus `output_zero_point`, saturated.

    Ties go away from zero; with `rounding="TOEVEN"` to the even neighbour, as in ONNX, and with "UPWARD" up.
    """

    out_dtype: str = "int8"
    axis: int = -1
    rounding: str = "TONEAREST"

    def infer(self, data: TensorType, output_scale: TensorType, output_zero_point: TensorType) -> TensorType:
        require_choice("rounding", self.rounding, TIE_RULES)
        require_dtype("data", data.dtype, dtypes.FLOATS)
        require_dtype("out_dtype", self.out_dtype)
        require_along("the result", data, self.axis, output_scale, output_zero_point)
        return TensorType(data.shape, self.out_dtype)

    def expand(self, data: Expr, scale: Expr, zero_point: Expr) -> Expr:
        floats = dtypes.accumulator(data.tensor_type.dtype)
        steps = converted(data, floats) / spread(scale, data, self.axis, floats)
        return RoundToInteger(self.out_dtype, self.rounding)(steps, spread(zero_point, data, self.axis, "int32"))


@operator("qnn.dequantize", order="data input_scale input_zero_point axis")
class Dequantize(Conversion):
    """`(data - input_zero_point) * input_scale`."""

    out_dtype: str = "float32"
    axis: int = -1

    def normalize(self) -> dict[str, str]:
        return {"out_dtype": self.out_dtype or "float32"}

    def infer(self, data: TensorType, input_scale: TensorType, input_zero_point: TensorType) -> TensorType:
        require_dtype("data", data.dtype)
        require_dtype("out_dtype", self.out_dtype, dtypes.FLOATS)
        require_along("data", data, self.axis, input_scale, input_zero_point)
        return TensorType(data.shape, self.out_dtype)

    def expand(self, data: Expr, scale: Expr, zero_point: Expr) -> Expr:
        floats = dtypes.accumulator(self.out_dtype)
        value = centered(data, zero_point, self.axis).astype(floats) * spread(scale, data, self.axis, floats)
        return converted(value, self.out_dtype)


@operator("qnn.requantize")
class Requantize(Conversion):
    """`(data - input_zero_point) * input_scale / output_scale`, rounded, plus `output_zero_point`, saturated.

    With `compute_dtype="int64"` the ratio of the scales is a 31-bit fraction and a shift, and the product is exact;
    with "float32" or "float64" both are of that type. int64 data is computed in float64. Ties go up ("UPWARD"), away
    from zero ("TONEAREST") or to even ("TOEVEN"); "TFLITE" rounds twice, in integers, as TensorFlow Lite's reference
    kernels do. "None" leaves a choice to `requantize_config`, whose defaults are "UPWARD" and "int64".
    """

    axis: int = -1
    rounding: str = UNSET
    compute_dtype: str = UNSET
    out_dtype: str = "int8"

    def infer(
        self,
        data: TensorType,
        input_scale: TensorType,
        input_zero_point: TensorType,
        output_scale: TensorType,
        output_zero_point: TensorType,
    ) -> TensorType:
        require_choice("rounding", self.rounding, (*ROUNDINGS, UNSET))
        require_choice("compute_dtype", self.compute_dtype, (*COMPUTE_DTYPES, UNSET))
        require_dtype("data", data.dtype, QUANTIZED if self.rounding == "TFLITE" else (*QUANTIZED, "int64"))
        require_dtype("out_dtype", self.out_dtype)
        require_along("data", data, self.axis, input_scale, input_zero_point)
        require_along("the result", data, self.axis, output_scale, output_zero_point)
        return TensorType(data.shape, self.out_dtype)

    def resolved(self, defaults: Requantization) -> "Requantize":
        """With the choices that are left open made."""
        return self.replace(**{name: value for name, value in defaults._asdict().items() if self[name] == UNSET})

    def expand(self, data: Expr, scale: Expr, zero_point: Expr, new_scale: Expr, new_zero_point: Expr) -> Expr:
        steps = centered(data, zero_point, self.axis, "int64" if data.tensor_type.dtype == "int64" else "int32")
        return self._from_steps(steps, spread(scale, data, self.axis, "float64"), new_scale, new_zero_point)

    def _from_steps(self, steps: Expr, scale: Expr, new_scale: Expr, new_zero_point: Expr) -> Expr:
        """The expansion for int32 or int64 `steps` of `scale`, which may have any shape that broadcasts to theirs."""
        attrs, is_wide = self.resolved(Requantization()), steps.tensor_type.dtype == "int64"
        ratio = _ratio(converted(scale, "float64"), spread(new_scale, steps, self.axis, "float64"))
        offset = spread(new_zero_point, steps, self.axis, "int32")
        if is_wide or (attrs.compute_dtype != "int64" and attrs.rounding != "TFLITE"):
            floats = "float32" if attrs.compute_dtype == "float32" else "float64"
            ties = attrs.rounding if attrs.rounding in TIE_RULES else "TONEAREST"
            return RoundToInteger(self.out_dtype, ties)(steps.astype(floats) * converted(ratio, floats), offset)
        if is_zero(offset) and isinstance(ratio, Constant) and (ratio.value == 1).all():
            return saturate(steps, self.out_dtype)
        return rescale(steps, ratio, offset, attrs.rounding, self.out_dtype)


@operator("qnn.requantize_steps")
class RequantizeSteps(Requantize):
    """`qnn.requantize` of int32 or int64 `steps` with no zero point, whose `scale` broadcasts."""

    def infer(  # type: ignore[override]
        self, steps: TensorType, scale: TensorType, new_scale: TensorType, new_zero_point: TensorType
    ) -> TensorType:
        return TensorType(steps.shape, self.out_dtype)

    def expand(self, steps: Expr, scale: Expr, new_scale: Expr, new_zero_point: Expr) -> Expr:  # type: ignore[override]
        return self._from_steps(steps, scale, new_scale, new_zero_point)


def _ratio(scale: Expr, new_scale: Expr) -> Expr:
    old, new = known(scale), known(new_scale)
    if new is not None and not (np.isfinite(new) & (new != 0)).all():
        raise OpError("a quantized result cannot have a scale that is zero, infinite or NaN")
    return scale / new_scale if old is None or new is None else Constant(np.asarray(old / new))
