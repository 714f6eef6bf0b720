"""Sums of products of quantized tensors, less their zero points. They are exact, and wrap if `out_dtype` overflows.

The scales take no part: they say that the result has the scale `input_scale * weight_scale`, and the zero point 0.
"""

from typing import Any, ClassVar

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.base import Operator
from baton.ops.convolution import Conv1D, Conv2D, Conv3D, Filtering
from baton.ops.layouts import Layout, convert, convert_shape
from baton.ops.matmul import BatchMatmul, Dense, DensePack
from baton.ops.qnn.parameters import centered, converted, is_zero, require_dtype, require_parameters
from baton.ops.shape import BroadcastTo, reshape, swap_last_axes
from baton.ops.transposed import Conv1DTranspose, Conv2DTranspose


class QuantizedProduct(Operator):
    """The weight's parameters may be vectors, with an element for each channel of the result."""

    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    unquantized: ClassVar[type[Operator]]

    def plain(self) -> Any:
        """The operator that gives the result from operands whose zero points are 0."""
        return self.unquantized.adopt(self)

    def normalize(self) -> dict[str, Any]:
        return {**self.plain(), "out_dtype": self["out_dtype"] or "int32"}

    def channel_counts(self, data: TensorType, weight: TensorType, result: TensorType) -> Shape:
        """How long a vector of parameters is for the data, and then how long it may be for the weight."""
        return 1, result.shape[-1]

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        return list(self.plain().parameter_types(data))

    def infer(
        self,
        data: TensorType,
        weight: TensorType,
        input_zero_point: TensorType,
        weight_zero_point: TensorType,
        input_scale: TensorType,
        weight_scale: TensorType,
    ) -> TensorType:
        require_dtype("data", data.dtype)
        require_dtype("weight", weight.dtype)
        require_dtype("out_dtype", self["out_dtype"], ("int16", "int32", "int64"))
        result: TensorType = self.plain().infer(data, weight)
        inputs, *outputs = self.channel_counts(data, weight, result)
        require_parameters("data", input_scale, input_zero_point, inputs)
        require_parameters("weight", weight_scale, weight_zero_point, *outputs)
        return result

    def less(self, operand: Expr, zero_point: Expr, axis: int) -> Expr:
        return operand if is_zero(zero_point) else centered(operand, zero_point, axis, self["out_dtype"])

    def flops(self, result: TensorType, data: TensorType, weight: TensorType, *parameters: TensorType) -> Size:
        count: Size = self.plain().flops(result, data, weight)
        return count


class QuantizedFiltering(QuantizedProduct):
    """Padding stands for the real number 0. The data's parameters may be vectors too."""

    strides: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    dilation: Any = (1, 1)
    groups: int = 1
    channels: Size | None = None
    kernel_size: Any = None
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"
    out_layout: str = ""
    out_dtype: str = "int32"

    def channel_counts(self, data: TensorType, weight: TensorType, result: TensorType) -> Shape:
        plain: Filtering = self.plain()
        inputs = convert_shape(data.shape, self.data_layout, plain.plain_data)[-1]
        return inputs, convert_shape(result.shape, plain.result_layout, plain.plain_data)[-1]

    def per_output(self, vector: Expr, weight: TensorType) -> Expr:
        """A vector of the weight's parameters, shaped to broadcast to its axes I and O."""
        raise NotImplementedError

    def expand(self, data: Expr, weight: Expr, zero_point: Expr, weight_zero_point: Expr, *scales: Expr) -> Expr:
        plain: Filtering = self.plain()
        if zero_point.tensor_type.size != 1 and Layout(self.data_layout).is_split:
            data = convert(data, self.data_layout, plain.plain_data)
            plain = plain.replace(data_layout=plain.plain_data, out_layout=plain.result_layout)
        data = self.less(data, zero_point, Layout(plain.data_layout).index("C"))
        if weight_zero_point.tensor_type.size == 1 or is_zero(weight_zero_point):
            return plain(data, self.less(weight, weight_zero_point, 0))
        offsets = self.per_output(converted(weight_zero_point, self.out_dtype), weight.tensor_type)
        weight = plain.plain_weight(weight, plain.plain_weight_shape(weight.tensor_type.shape))
        return plain.replace(kernel_layout=plain.plain_kernel)(data, converted(weight, self.out_dtype) - offsets)

    def layouts(self) -> tuple[str, ...]:
        return self.data_layout, self.kernel_layout, "", "", "", "", self.out_layout or self.data_layout


class QuantizedConvolution(QuantizedFiltering):
    def channel_counts(self, data: TensorType, weight: TensorType, result: TensorType) -> Shape:
        """The channels that a depthwise convolution makes of one may share their parameters."""
        return *super().channel_counts(data, weight, result), self.plain().plain_weight_shape(weight.shape)[-1]

    def per_output(self, vector: Expr, weight: TensorType) -> Expr:
        *_, inputs, outputs = self.plain().plain_weight_shape(weight.shape)
        if dims.same(vector.tensor_type.size, outputs):
            return vector
        return swap_last_axes(reshape(vector, (outputs, inputs)))  # Depthwise, with the multiplier on the axis I.


@operator("qnn.conv1d")
class QuantizedConv1D(QuantizedConvolution):
    """`nn.conv1d` of `data - input_zero_point` and `weight - weight_zero_point`."""

    unquantized = Conv1D
    strides: Any = (1,)
    padding: Any = (0, 0)
    dilation: Any = (1,)
    data_layout: str = "NCW"
    kernel_layout: str = "OIW"


@operator("qnn.conv2d")
class QuantizedConv2D(QuantizedConvolution):
    """`nn.conv2d` of `data - input_zero_point` and `weight - weight_zero_point`."""

    unquantized = Conv2D


@operator("qnn.conv3d")
class QuantizedConv3D(QuantizedConvolution):
    """`nn.conv3d` of `data - input_zero_point` and `weight - weight_zero_point`."""

    unquantized = Conv3D
    strides: Any = (1, 1, 1)
    padding: Any = (0, 0, 0, 0, 0, 0)
    dilation: Any = (1, 1, 1)
    data_layout: str = "NCDHW"
    kernel_layout: str = "OIDHW"


class QuantizedTransposedConvolution(QuantizedFiltering):
    def per_output(self, vector: Expr, weight: TensorType) -> Expr:
        *_, inputs, outputs = self.plain().plain_weight_shape(weight.shape)
        groups = reshape(vector, (self.groups, 1, outputs))
        return reshape(BroadcastTo((self.groups, inputs // self.groups, outputs))(groups), (inputs, outputs))


@operator("qnn.conv1d_transpose")
class QuantizedConv1DTranspose(QuantizedTransposedConvolution):
    """`nn.conv1d_transpose` of `data - input_zero_point` and `weight - weight_zero_point`."""

    unquantized = Conv1DTranspose
    strides: Any = (1,)
    padding: Any = (0, 0)
    dilation: Any = (1,)
    data_layout: str = "NCW"
    kernel_layout: str = "IOW"
    output_padding: Any = (0,)


@operator("qnn.conv2d_transpose")
class QuantizedConv2DTranspose(QuantizedTransposedConvolution):
    """`nn.conv2d_transpose` of `data - input_zero_point` and `weight - weight_zero_point`."""

    unquantized = Conv2DTranspose
    kernel_layout: str = "IOHW"
    output_padding: Any = (0, 0)


@operator("qnn.dense")
class QuantizedDense(QuantizedProduct):
    """`nn.dense` of `data - input_zero_point` and `weight - weight_zero_point`."""

    unquantized = Dense
    units: Size | None = None
    out_dtype: str = "int32"

    def expand(self, data: Expr, weight: Expr, zero_point: Expr, weight_zero_point: Expr, *scales: Expr) -> Expr:
        return Dense.adopt(self)(self.less(data, zero_point, -1), self.less(weight, weight_zero_point, 0))


@operator("qnn.contrib_dense_pack")
class QuantizedDensePack(QuantizedProduct):
    """`qnn.dense` with a weight in a layout such as NC8n."""

    unquantized = DensePack
    units: Size | None = None
    out_dtype: str = "int32"
    weight_layout: str = "NC"

    def expand(self, data: Expr, weight: Expr, *parameters: Expr) -> Expr:
        dense = self.plain().expand(data, weight)
        return QuantizedDense.adopt(self)(*dense.args, *parameters)


@operator("qnn.batch_matmul")
class QuantizedBatchMatmul(QuantizedProduct):
    """`nn.batch_matmul` of `data - input_zero_point` and `weight - weight_zero_point`."""

    unquantized = BatchMatmul
    out_dtype: str = "int32"
    transpose_a: bool = False
    transpose_b: bool = True

    def expand(self, data: Expr, weight: Expr, zero_point: Expr, weight_zero_point: Expr, *scales: Expr) -> Expr:
        columns = -2 if self.transpose_b else -1
        return BatchMatmul.adopt(self)(self.less(data, zero_point, -1), self.less(weight, weight_zero_point, columns))
