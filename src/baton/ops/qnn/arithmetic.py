"""Sums, differences and products of quantized tensors, which broadcast."""

from typing import Self

from baton.base.dims import broadcast_shapes
from baton.base.dtypes import BYTES
from baton.ir import Expr, Fusion, TensorType, const, operator
from baton.ops.base import Alignment, Operator, common_dtype
from baton.ops.binary import RightShift
from baton.ops.qnn.conversion import Requantize, RequantizeSteps, saturate
from baton.ops.qnn.parameters import QUANTIZED, centered, require_along, require_parameters, spread, times
from baton.ops.relayout import Relayout
from baton.ops.unary import Round

_FRACTION_BITS = 16
COARSEST_SUMMAND = 60  # For `rounds_once`: an operand's scale over the result's.


class QuantizedBinary(Operator):
    """An operand's parameters may be vectors, along its own axis. The result has the operands' type, and saturates."""

    fusion = Fusion.BROADCAST
    alignment = Alignment.BROADCAST
    lhs_axis: int = -1
    rhs_axis: int = -1

    def infer(
        self,
        lhs: TensorType,
        rhs: TensorType,
        lhs_scale: TensorType,
        lhs_zero_point: TensorType,
        rhs_scale: TensorType,
        rhs_zero_point: TensorType,
        output_scale: TensorType,
        output_zero_point: TensorType,
    ) -> TensorType:
        require_along("lhs", lhs, self.lhs_axis if lhs.rank > 1 else 0, lhs_scale, lhs_zero_point)
        require_along("rhs", rhs, self.rhs_axis if rhs.rank > 1 else 0, rhs_scale, rhs_zero_point)
        require_parameters("the result", output_scale, output_zero_point)
        return TensorType(broadcast_shapes(lhs.shape, rhs.shape), common_dtype(lhs, rhs, accepted=QUANTIZED))

    def with_layout(self, move: Relayout) -> Self:
        """A vector of parameters gains axes on the way, which the type rule refuses: such a call keeps its layout."""
        return self


class QuantizedSum(QuantizedBinary):
    """Each operand is first rounded to the result's scale, as by `qnn.requantize`.

    With `rounds_once`, only the sum is. That takes bytes, with one scale each, at most 60 times the result's.
    """

    rounds_once: bool = False

    def combine(self, lhs: Expr, rhs: Expr) -> Expr:
        raise NotImplementedError

    def expand(self, lhs: Expr, rhs: Expr, *parameters: Expr) -> Expr:
        if self.rounds_once:
            return self._rounded_once(lhs, rhs, *parameters)
        *given, scale, zero_point = parameters
        origin = const(0, "int32")
        left = Requantize(self.lhs_axis if lhs.tensor_type.rank > 1 else 0, out_dtype="int32")(
            lhs, *given[:2], scale, origin
        )
        right = Requantize(self.rhs_axis if rhs.tensor_type.rank > 1 else 0, out_dtype="int32")(
            rhs, *given[2:], scale, origin
        )
        return saturate(self.combine(left, right) + spread(zero_point, lhs, 0, "int32"), lhs.tensor_type.dtype)

    def _rounded_once(self, lhs: Expr, rhs: Expr, *parameters: Expr) -> Expr:
        """`(lhs * m + rhs * n + offset) >> 16`, with multipliers so short that it all fits an int32."""
        scales, zero_points = (
            [spread(each, lhs, 0, dtype) for each in parameters[start::2]]
            for start, dtype in enumerate(("float64", "int32"))
        )
        m, n = (Round()(scale / scales[2] * 2**_FRACTION_BITS).astype("int32") for scale in scales[:2])
        offset = 2 ** (_FRACTION_BITS - 1) - self.combine(zero_points[0] * m, zero_points[1] * n)
        total = self.combine(lhs.astype("int32") * m, rhs.astype("int32") * n) + offset
        return saturate(RightShift()(total, const(_FRACTION_BITS, "int32")) + zero_points[2], lhs.tensor_type.dtype)


@operator("qnn.add")
class QuantizedAdd(QuantizedSum):
    """`lhs + rhs`."""

    def combine(self, lhs: Expr, rhs: Expr) -> Expr:
        return lhs + rhs


@operator("qnn.subtract")
class QuantizedSubtract(QuantizedSum):
    """`lhs - rhs`."""

    def combine(self, lhs: Expr, rhs: Expr) -> Expr:
        return lhs - rhs


@operator("qnn.mul")
class QuantizedMultiply(QuantizedBinary):
    """`lhs * rhs`: the exact product of the integers, requantized."""

    def expand(self, lhs: Expr, rhs: Expr, *parameters: Expr) -> Expr:
        lhs_scale, lhs_zero_point, rhs_scale, rhs_zero_point, scale, zero_point = parameters
        dtype = lhs.tensor_type.dtype
        wide = "int32" if dtype in BYTES else "int64"
        product = centered(lhs, lhs_zero_point, self.lhs_axis, wide) * centered(
            rhs, rhs_zero_point, self.rhs_axis, wide
        )
        left, right = spread(lhs_scale, lhs, self.lhs_axis, "float32"), spread(rhs_scale, rhs, self.rhs_axis, "float32")
        return RequantizeSteps(out_dtype=dtype)(product, times(left, right), scale, zero_point)
