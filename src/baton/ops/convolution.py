"""Convolutions in one to three dimensions."""

from typing import Any, ClassVar

import numpy as np

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.activation import PerChannel
from baton.ops.base import Gradients, Operator, as_tuple, build, cast_to
from baton.ops.layouts import Layout, convert, convert_shape
from baton.ops.matmul import exact, product_dtype
from baton.ops.shape import along, reshape, swap_last_axes
from baton.ops.window import Window, both_sides, channels_last, relayout, spatial_letters


def convolve(x: Array, weight: Array, window: Window, groups: int) -> Array:
    """The reference for channels-last `x`, and a `weight` laid out [*window, inputs of a group, outputs]."""
    inputs, outputs = weight.shape[-2:]
    total: Any = 0
    for tap, seen in window.taps(exact(x), 0):
        rows = seen.reshape(np.prod(seen.shape[:-1]), groups, inputs).swapaxes(0, 1)
        products = rows @ exact(weight[tap]).reshape(inputs, groups, outputs // groups).swapaxes(0, 1)
        total = total + products.swapaxes(0, 1).reshape(*seen.shape[:-1], outputs)
    return np.asarray(total)


class Filtering(Operator):
    """What convolutions and their transposes share. `padding` lists the sides before, then those after.

    One channel axis of the weight covers all the groups, unless the layout counts them on an axis G of their own.
    """

    grouped: ClassVar[str]  # That channel axis.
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

    @property
    def _whole_kernel(self) -> str:
        """`plain_kernel`, with the axis G if the weight has one."""
        has_groups = "G" in self.kernel_layout
        return self.plain_kernel.replace(self.grouped, f"G{self.grouped}") if has_groups else self.plain_kernel

    def plain_weight_shape(self, weight: Shape) -> Shape:
        """[*window, I, O]."""
        sizes = dict(
            zip(self._whole_kernel, convert_shape(weight, self.kernel_layout, self._whole_kernel), strict=True)
        )
        sizes[self.grouped] *= sizes.pop("G", 1)
        *size, inputs, outputs = sizes.values()
        declared = self.kernel_size or size
        if len(declared) != self.rank or not all(map(dims.same, size, declared)):
            raise OpError(
                f"kernel_size is {dims.format_shape(declared)}, "
                f"and weight has shape {dims.format_shape(weight)} in the layout {self.kernel_layout}"
            )
        return (*declared, inputs, outputs)

    def plain_weight(self, weight: Expr, shape: Shape) -> Expr:
        return reshape(convert(weight, self.kernel_layout, self._whole_kernel), shape)

    def window(self, weight: Shape) -> Window:
        size = TensorType(self.plain_weight_shape(weight)[:-2]).concrete_shape
        return Window(size, self.strides, self.dilation, self.padding)

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        if self.channels is None or len(self.kernel_size or ()) != self.rank or self.groups < 1:
            return []
        inputs = convert_shape(data.shape, self.data_layout, self.plain_data)[-1]
        sizes = dict(zip(spatial_letters(self.rank), self.kernel_size, strict=True))
        sizes |= {"G": self.groups, "I": inputs // self.groups, "O": self.channels // self.groups}
        if "G" not in self.kernel_layout:
            sizes[self.grouped] = self.channels if self.grouped == "O" else inputs
        shape = convert_shape(Layout(self._whole_kernel).shape(sizes), self._whole_kernel, self.kernel_layout)
        return [TensorType(shape, data.dtype)]

    def channels_of(self, data: Shape, weight: Shape) -> tuple[Size, Size]:
        """The input and the output channels of all groups together, according to the weight."""
        raise NotImplementedError

    def spatial_shape(self, window: Window, spatial: Shape) -> Shape:
        raise NotImplementedError

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        batch, *spatial, channels = convert_shape(data.shape, self.data_layout, self.plain_data)
        inputs, outputs = self.channels_of(data.shape, weight.shape)
        for count, side in (outputs, "output"), (inputs, "input"):
            if self.groups < 1 or not dims.same(count % self.groups, 0):
                raise OpError(f"the {count} {side} channels do not divide into {self.groups} groups")
        layouts = f"data is laid out {self.data_layout}, and weight {self.kernel_layout}"
        if not dims.same(channels, inputs):
            raise OpError(
                f"the shapes do not match: data has {channels} channels, "
                f"and weight expects {inputs} ({self.groups} groups of {inputs // self.groups})",
                fix=layouts,
            )
        if self.channels is not None and not dims.same(self.channels, outputs):
            raise OpError(
                f"channels is {self.channels}, and weight has shape {dims.format_shape(weight.shape)}, "
                f"which gives {outputs}",
                fix=layouts,
            )
        spatial_shape = self.spatial_shape(self.window(weight.shape), tuple(spatial))
        shape = (batch, *spatial_shape, outputs if self.channels is None else self.channels)
        return TensorType(
            convert_shape(shape, self.plain_data, self.result_layout), product_dtype(data, weight, self.out_dtype)
        )


class Convolution(Filtering):
    """Cross-correlation, as in every deep-learning framework.

    The weight of a depthwise convolution may also have the channels on its axis O, and their multiplier on I.
    """

    grouped = "O"

    def channels_of(self, data: Shape, weight: Shape) -> tuple[Size, Size]:
        *_, inputs, outputs = self.plain_weight_shape(weight)
        channels = convert_shape(data, self.data_layout, self.plain_data)[-1]
        depthwise = channels == self.groups if isinstance(channels, int) else self.channels == inputs * outputs
        if depthwise and outputs == self.groups > 1:
            return outputs, outputs * inputs
        return inputs * self.groups, outputs

    def spatial_shape(self, window: Window, spatial: Shape) -> Shape:
        return window.output_shape(spatial)

    def expand(self, data: Expr, weight: Expr) -> Expr | None:
        """What remains has no split axes, and a weight with the output channels on its axis O."""
        shapes = data.tensor_type.shape, weight.tensor_type.shape
        *size, _, given_outputs = shape = self.plain_weight_shape(shapes[1])
        inputs, outputs = self.channels_of(*shapes)
        wanted = (*size, inputs // self.groups, outputs if self.channels is None else self.channels)
        attrs = CONVOLUTIONS[self.rank].adopt(self)
        is_split = any(Layout(name).is_split for name in (self.data_layout, self.kernel_layout, self.out_layout))
        if (
            attrs == self
            and not is_split
            and wanted == convert_shape(shapes[1], self.kernel_layout, self._whole_kernel)
        ):
            return None
        weight = self.plain_weight(weight, shape)
        if outputs != given_outputs:  # The multiplier is the inner part of the output channels.
            weight = swap_last_axes(weight)
        plain = attrs.replace(data_layout=self.plain_data, kernel_layout=self.plain_kernel, out_layout="")
        result = plain(convert(data, self.data_layout, self.plain_data), reshape(weight, wanted))
        return convert(result, self.plain_data, self.result_layout)

    def reference(self, x: Array, weight: Array) -> Array:
        window = self.window(weight.shape)
        x = x.transpose(relayout(self.data_layout, self.plain_data))
        weight = weight.transpose(relayout(self.kernel_layout, self.plain_kernel))
        return convolve(x, weight, window, self.groups).transpose(relayout(self.plain_data, self.result_layout))

    def flops(self, result: TensorType, data: TensorType, weight: TensorType) -> Size:
        inputs, _ = self.channels_of(data.shape, weight.shape)
        return 2 * result.size * dims.product(self.window(weight.shape).size) * (inputs // self.groups)

    def data_gradient(self, grad: Expr, weight: Expr, shape: Shape) -> Expr:
        """For data of `shape`, whose last elements a stride may have skipped."""
        window, (_, *spatial, _) = (
            self.window(weight.tensor_type.shape),
            convert_shape(shape, self.data_layout, self.plain_data),
        )
        sizes = zip(window.before, spatial, window.after, window.span, self.strides, strict=True)
        return build(
            f"nn.conv{self.rank}d_transpose",
            grad,
            weight,
            *(self.strides, self.padding, self.dilation, self.groups),
            data_layout=self.result_layout,
            kernel_layout=self.kernel_layout.translate(str.maketrans("IO", "OI")),
            out_layout=self.data_layout,
            output_padding=[(before + size + after - span) % stride for before, size, after, span, stride in sizes],
        )

    def gradient(self, data: Expr, weight: Expr, *, out: Expr, grad: Expr) -> Gradients:
        data, weight, first = cast_to(data, grad), cast_to(weight, grad), self.kernel_layout.startswith("O")
        plain = convert(data, self.data_layout, self.plain_data), convert(grad, self.result_layout, self.plain_data)
        window = self.window(weight.tensor_type.shape).size, self.strides, self.dilation, self.padding
        sums = build("baton.weight_gradient", *plain, *window, self.groups, first)
        for_weight = convert(
            sums, f"OI{spatial_letters(self.rank)}" if first else self.plain_kernel, self.kernel_layout
        )
        return self.data_gradient(grad, weight, data.tensor_type.shape), for_weight


@operator("nn.conv1d")
class Conv1D(Convolution):
    rank = 1
    strides: Any = (1,)
    padding: Any = (0, 0)
    dilation: Any = (1,)
    data_layout: str = "NCW"
    kernel_layout: str = "OIW"


class _ImageConvolution(Convolution):
    rank = 2
    strides: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    dilation: Any = (1, 1)
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"


@operator("nn.conv2d")
class Conv2D(_ImageConvolution):
    """A convolution of images."""


@operator("nn.conv3d")
class Conv3D(Convolution):
    rank = 3
    strides: Any = (1, 1, 1)
    padding: Any = (0, 0, 0, 0, 0, 0)
    dilation: Any = (1, 1, 1)
    data_layout: str = "NCDHW"
    kernel_layout: str = "OIDHW"


CONVOLUTIONS: dict[int, type[Convolution]] = {1: Conv1D, 2: Conv2D, 3: Conv3D}


@operator("nn.contrib_conv2d_NCHWc")
class Conv2DNCHWc(_ImageConvolution):
    """Relay's name for a convolution of data in a layout such as NCHW8c, which `nn.conv2d` takes too."""


@operator("nn.contrib_depthwise_conv2d_NCHWc")
class DepthwiseConv2DNCHWc(_ImageConvolution):
    """A depthwise convolution of data in a layout such as NCHW8c."""


@operator("nn.bias_add")
class BiasAdd(PerChannel):
    """Add the vector `bias` along `axis`."""

    def infer(self, data: TensorType, bias: TensorType) -> TensorType:
        return self.result_type(data, "bias", bias)

    def expand(self, data: Expr, bias: Expr) -> Expr:
        return data + along(bias, self.axis, data)

    def flops(self, result: TensorType, *types: TensorType) -> Size:
        return result.size
