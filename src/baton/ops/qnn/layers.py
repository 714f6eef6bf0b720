"""Averaging and joining quantized tensors."""

from typing import Any, Self

from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, TupleType, const, operator
from baton.ops.base import AnyLayout, Operator, fields_of, tensor_types
from baton.ops.pooling import AvgPool2D
from baton.ops.qnn.conversion import Requantize
from baton.ops.qnn.functions import QuantizedUnary
from baton.ops.qnn.parameters import centered, is_same, require_dtype, require_parameters, times
from baton.ops.relayout import Relayout
from baton.ops.slicing import Concatenate, concatenate

_SUBDIVISION = 2**14  # As fine as 16-bit data can get in an int32.


def subdivided(data: Expr, scale: Expr, zero_point: Expr, axis: int = -1) -> tuple[Expr, Expr]:
    """The same values as int32 around 0, with a scale so fine that an integer mean loses next to nothing."""
    steps = centered(data, zero_point, axis)
    if data.tensor_type.dtype == "int32":
        return steps, scale
    return steps * _SUBDIVISION, times(scale, const(1 / _SUBDIVISION, scale.tensor_type.dtype))


@operator("qnn.avg_pool2d", Fusion.OUT_ELEMWISE_FUSABLE)
class QuantizedAvgPool2D(QuantizedUnary, AnyLayout):
    """The mean in each window, requantized. Padding stands for the real number 0."""

    pool_size: Any = (1, 1)
    strides: Any = (1, 1)
    dilation: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    layout: str = "NCHW"
    out_layout: str = ""
    ceil_mode: bool = False
    count_include_pad: bool = False
    overhang: bool = False

    def normalize(self) -> dict[str, Any]:
        return dict(AvgPool2D.adopt(self))

    def result_type(self, data: TensorType) -> TensorType:
        return AvgPool2D.adopt(self).infer(data)

    def expand(self, data: Expr, scale: Expr, zero_point: Expr, *result: Expr) -> Expr:
        steps, scale = subdivided(data, scale, zero_point)
        means = AvgPool2D.adopt(self)(steps)
        return Requantize(out_dtype=data.tensor_type.dtype)(means, scale, const(0, "int32"), *result)


@operator("qnn.concatenate", Fusion.INJECTIVE)
class QuantizedConcatenate(Operator):
    """Joins tensors of one element type, each requantized from its own scale and zero point."""

    axis: int = 0

    def infer(
        self,
        data: TupleType,
        input_scales: TupleType,
        input_zero_points: TupleType,
        output_scale: TensorType,
        output_zero_point: TensorType,
    ) -> TensorType:
        result = Concatenate(self.axis).infer(data)
        require_dtype("data", result.dtype)
        counts = [len(each.fields) for each in (data, input_scales, input_zero_points)]
        if len(set(counts)) > 1:
            raise OpError("there are {} tensors, {} scales and {} zero points".format(*counts))
        for number, pair in enumerate(zip(tensor_types(input_scales), tensor_types(input_zero_points), strict=True)):
            require_parameters(f"tensor {number}", *pair)
        require_parameters("the result", output_scale, output_zero_point)
        return result

    def expand(self, data: Expr, scales: Expr, zero_points: Expr, *result: Expr) -> Expr:
        parts = [
            part
            if all(map(is_same, own, result))
            else Requantize(out_dtype=part.tensor_type.dtype)(part, *own, *result)
            for part, *own in zip(*map(fields_of, (data, scales, zero_points)), strict=True)
        ]
        return concatenate(parts, self.axis)

    def with_layout(self, move: Relayout) -> Self:
        return self.replace(axis=move.outer(self.axis))
