"""Quantization that is only simulated: the values are rounded and saturated, and stay floats."""

from typing import Self

import numpy as np

from baton.base import dtypes
from baton.base.errors import OpError
from baton.ir import Constant, Expr, Fusion, TensorType, const, operator
from baton.ops.activation import Clip
from baton.ops.base import Operator, axes_of, common_dtype, require_choice, require_scalars
from baton.ops.binary import Equal, Maximum, Minimum, Where
from baton.ops.indexing import Take
from baton.ops.qnn.parameters import require_along, require_dtype, spread
from baton.ops.reduction import Max, Min
from baton.ops.relayout import Relayout
from baton.ops.shape import reshape
from baton.ops.unary import Round

DTYPE_CODES = {"disable": 0, "int8": 1, "uint8": 2, "int32": 3}


class Simulation(Operator):
    """The integer type is an input, one of `DTYPE_CODES`, so that one compiled model can try them all."""

    fusion = Fusion.BROADCAST
    axis: int = -1

    def infer(self, data: TensorType, dtype: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        require_dtype("data", data.dtype, dtypes.FLOATS)
        require_dtype("the code of the element type", dtype.dtype, dtypes.INTEGERS)
        require_scalars(dtype=dtype)
        require_along("data", data, self.axis, scale, zero_point)
        return data

    def simulate(self, data: Expr, code: Expr, scale: Expr, zero_point: Expr) -> Expr:
        raise NotImplementedError

    def expand(self, data: Expr, code: Expr, *parameters: Expr) -> Expr:
        code = reshape(code, ()).astype("int32")
        scale, zero_point = (spread(each, data, self.axis, data.tensor_type.dtype) for each in parameters)
        return Where()(Equal()(code, const(0, "int32")), data, self.simulate(data, code, scale, zero_point))


@operator("qnn.simulated_quantize")
class SimulatedQuantize(Simulation):
    """The values that `qnn.quantize` gives, as floats."""

    def simulate(self, data: Expr, code: Expr, scale: Expr, zero_point: Expr) -> Expr:
        names = ["float32", *list(DTYPE_CODES)[1:]]
        low, high = (
            Take(0)(Constant(np.array([bound(name) for name in names], np.float64)), code).astype(
                data.tensor_type.dtype
            )
            for bound in (dtypes.lowest, dtypes.highest)
        )
        return Maximum()(Minimum()(Round()(data / scale) + zero_point, high), low)


@operator("qnn.simulated_dequantize")
class SimulatedDequantize(Simulation):
    """`qnn.dequantize` of whole numbers that are held as floats."""

    def simulate(self, data: Expr, code: Expr, scale: Expr, zero_point: Expr) -> Expr:
        return (data - zero_point) * scale


@operator("relay.op.annotation.simulated_quantize", Fusion.ELEMWISE)
class SimulatedRounding(Operator):
    """The nearest multiple of `dom_scale`, from `clip_min` to `clip_max` times it. `relay.quantize` puts these in.

    `kind` says what the tensor is: 1 for an input, 2 for a weight, 3 for an activation. With 0 it passes unchanged.
    """

    kind: int
    sign: bool = True
    rounding: str = "round"

    def infer(self, data: TensorType, dom_scale: TensorType, clip_min: TensorType, clip_max: TensorType) -> TensorType:
        require_choice("rounding", self.rounding, ["round"])
        if self.kind not in range(4):
            raise OpError(f"kind is {self.kind}, and must be from 0 to 3")
        require_scalars(dom_scale=dom_scale, clip_min=clip_min, clip_max=clip_max)
        common_dtype(data, dom_scale, clip_min, clip_max, accepted=dtypes.FLOATS)
        return data

    def expand(self, data: Expr, *parameters: Expr) -> Expr:
        scale, low, high = (reshape(each, ()) for each in parameters)
        return Round()(Maximum()(Minimum()(data / scale, high), low)) * scale if self.kind else data

    def with_layout(self, move: Relayout) -> Self:
        return self


@operator("baton.coarsen")
class Coarsen(Operator):
    """The nearest of 8-bit steps, whose range is that of the data over `axes`, and of 0."""

    axes: tuple[int, ...]
    asymmetric: bool = False

    def infer(self, data: TensorType) -> TensorType:
        axes_of(self.axes, data.rank)
        require_dtype("data", data.dtype, ("float32",))
        return data

    def expand(self, x: Expr) -> Expr:
        zero = const(0, "float32")
        low, high = Minimum()(Min(self.axes, True)(x), zero), Maximum()(Max(self.axes, True)(x), zero)
        if not self.asymmetric:
            reach = _or_one(Maximum()(high, -low))
            return Clip(-127, 127)(Round()(x * (127 / reach))) * (reach / 127)
        # In double precision, as in TFLite: the zero point of a range such as [-1, 1] is at a tie.
        step = _or_one((high - low).astype("float64") / 255)
        below, above = -low.astype("float64") / step, high.astype("float64") / step
        offset = Round()(Where()(below + 1 < above, below - 128, 127 - above)).astype("float32")
        scale = step.astype("float32")
        return (Clip(-128, 127)(Round()(x * (1 / scale)) + offset) - offset) * scale


def _or_one(size: Expr) -> Expr:
    return Where()(size > 0, size, const(1, size.tensor_type.dtype))
