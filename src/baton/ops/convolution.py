"""Convolutions in one to three dimensions."""

from typing import Any, ClassVar

import numpy as np

from baton import dims
from baton.dims import Shape, Size
from baton.dtypes import Array
from baton.errors import OpError
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.base import Operator, as_tuple, axis_of, common_dtype, require_shape
from baton.ops.matmul import exact, product_dtype
from baton.ops.shape import along
from baton.ops.window import Window, both_sides, channels_last, relayout, reorder, spatial_letters


def convolve(x: Array, weight: Array, window: Window, groups: int) -> Array:
    """The reference for channels-last `x`, and a `weight` laid out [*window, inputs of a group, outputs]."""
    inputs, outputs = weight.shape[-2:]
    total: Any = 0
    for tap, seen in window.taps(exact(x), 0):
        rows = seen.reshape(np.prod(seen.shape[:-1]), groups, inputs).swapaxes(0, 1)
        products = rows @ exact(weight[tap]).reshape(inputs, groups, outputs // groups).swapaxes(0, 1)
        total = total + products.swapaxes(0, 1).reshape(*seen.shape[:-1], outputs)
    return np.asarray(total)


class Convolution(Operator):
    """Cross-correlation, as in every deep-learning framework. `padding` lists the sides before, then those after."""

    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    rank: ClassVar[int]
    strides: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    channels: Size | None = None
    kernel_size: Any = None
    data_layout: str = ""
    kernel_layout: str = ""
    out_layout: str = ""
    out_dtype: str = ""

    def normalize(self) -> dict[str, Any]:
        spread = {name: as_tuple(self[name], self.rank) for name in ("strides", "dilation", "kernel_size")}
        return spread | {"padding": both_sides(self.padding, self.rank)}

    @property
    def plain_data(self) -> str:
        return channels_last(self.rank)

    @property
    def plain_kernel(self) -> str:
        return f"{spatial_letters(self.rank)}IO"

    @property
    def result_layout(self) -> str:
        return self.out_layout or self.data_layout

    def window(self, weight: Shape) -> Window:
        size = TensorType(reorder(weight, self.kernel_layout, self.plain_kernel)[:-2]).concrete_shape
        return Window(size, self.strides, self.dilation, self.padding)

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        if self.channels is None or self.kernel_size is None:
            return []
        inputs = reorder(data.shape, self.data_layout, self.plain_data)[-1] // self.groups
        shape = reorder((*self.kernel_size, inputs, self.channels), self.plain_kernel, self.kernel_layout)
        return [TensorType(shape, data.dtype)]

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        batch, *spatial, channels = reorder(data.shape, self.data_layout, self.plain_data)
        *size, inputs, outputs = reorder(weight.shape, self.kernel_layout, self.plain_kernel)
        if self.groups < 1 or not dims.same(outputs % self.groups, 0):
            raise OpError(f"the {outputs} output channels do not divide into {self.groups} groups")
        if not dims.same(channels, inputs * self.groups):
            raise OpError(
                f"the shapes do not match: data has {channels} channels, "
                f"and weight expects {inputs * self.groups} ({self.groups} groups of {inputs})",
                fix=f"data is laid out {self.data_layout}, and weight {self.kernel_layout}",
            )
        declared = (*(self.kernel_size or size), inputs, outputs if self.channels is None else self.channels)
        require_shape("weight", weight, reorder(declared, self.plain_kernel, self.kernel_layout))
        shape = (batch, *self.window(weight.shape).output_shape(spatial), outputs)
        return TensorType(
            reorder(shape, self.plain_data, self.result_layout), product_dtype(data, weight, self.out_dtype)
        )

    def reference(self, x: Array, weight: Array) -> Array:
        window = self.window(weight.shape)
        x = x.transpose(relayout(self.data_layout, self.plain_data))
        weight = weight.transpose(relayout(self.kernel_layout, self.plain_kernel))
        return convolve(x, weight, window, self.groups).transpose(relayout(self.plain_data, self.result_layout))

    def flops(self, result: TensorType, data: TensorType, weight: TensorType) -> Size:
        return 2 * result.size * dims.product(reorder(weight.shape, self.kernel_layout, self.plain_kernel)[:-1])


@operator("nn.conv1d")
class Conv1D(Convolution):
    rank = 1
    strides: Any = (1,)
    padding: Any = (0, 0)
    dilation: Any = (1,)
    data_layout: str = "NCW"
    kernel_layout: str = "OIW"


@operator("nn.conv2d")
class Conv2D(Convolution):
    rank = 2
    strides: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    dilation: Any = (1, 1)
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"


@operator("nn.conv3d")
class Conv3D(Convolution):
    rank = 3
    strides: Any = (1, 1, 1)
    padding: Any = (0, 0, 0, 0, 0, 0)
    dilation: Any = (1, 1, 1)
    data_layout: str = "NCDHW"
    kernel_layout: str = "OIDHW"


@operator("nn.bias_add", Fusion.BROADCAST)
class BiasAdd(Operator):
    """Add the vector `bias` along `axis`."""

    axis: int = 1

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        return [TensorType([data.shape[axis_of(self.axis, data.rank)]], data.dtype)]

    def infer(self, data: TensorType, bias: TensorType) -> TensorType:
        require_shape("bias", bias, self.parameter_types(data)[0].shape)
        return TensorType(data.shape, common_dtype(data, bias))

    def expand(self, data: Expr, bias: Expr) -> Expr:
        return data + along(bias, self.axis, data)

    def flops(self, result: TensorType, *types: TensorType) -> Size:
        return result.size
