"""The gradient of a convolution for its weight."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, loops, operator, te
from baton.ops.base import Gradients, Operator, common_dtype, require_rank, require_shape, widened
from baton.ops.convolution import CONVOLUTIONS, Conv2D
from baton.ops.indexing import read_padded
from baton.ops.layouts import convert, convert_shape
from baton.ops.matmul import exact, product_dtype
from baton.ops.window import Window, channels_last, relayout, reorder, spatial_letters


@operator("baton.weight_gradient", Fusion.OUT_ELEMWISE_FUSABLE)
class WeightGradient(Operator):
    """[*window, inputs of a group, outputs], given a convolution's `data` and its result's `grad`, channels last.

    With `outputs_first`, it is [outputs, inputs of a group, *window].
    """

    kernel_size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Shape
    groups: int = 1
    outputs_first: bool = False

    @property
    def window(self) -> Window:
        return Window(self.kernel_size, self.strides, self.dilation, self.padding)

    @property
    def layout(self) -> str:
        letters = spatial_letters(len(self.kernel_size))
        return f"OI{letters}" if self.outputs_first else f"{letters}IO"

    def arranged(self, tap: Sequence[Size], channel: Size, output: Size) -> Shape:
        """A position in the result, or its shape."""
        return (output, channel, *tap) if self.outputs_first else (*tap, channel, output)

    def infer(self, data: TensorType, grad: TensorType) -> TensorType:
        for name, type_ in ("data", data), ("grad", grad):
            require_rank(name, type_, len(self.kernel_size) + 2, exactly=True)
            if self.groups < 1 or not dims.same(type_.shape[-1] % self.groups, 0):
                raise OpError(f"the {type_.shape[-1]} channels of {name} do not divide into {self.groups} groups")
        require_shape("grad", grad, (data.shape[0], *self.window.output_shape(data.shape[1:-1]), grad.shape[-1]))
        return TensorType(
            self.arranged(self.kernel_size, data.shape[-1] // self.groups, grad.shape[-1]), common_dtype(data, grad)
        )

    def compute(self, x: te.Tensor, grad: te.Tensor) -> te.Tensor:
        """For narrow groups, whose channels lie side by side in a vector. Wide ones have a template."""
        inputs, outputs = x.shape[-1] // self.groups, grad.shape[-1]
        image, *position = over = [te.reduce_axis((0, size)) for size in grad.shape[:-1]]

        def total(*i: Size) -> loops.Expr:
            channel = i[-1] // (outputs // self.groups) * inputs + i[-2]
            seen = read_padded(x, (image, *self.window.position(position, i[:-2]), channel), 0)
            return te.sum(widened(seen) * widened(grad[(*over, i[-1])]), over)

        totals, plain = te.compute((*self.kernel_size, inputs, outputs), total), self.replace(outputs_first=False)
        shape = self.arranged(self.kernel_size, inputs, outputs)
        return te.compute(shape, lambda *i: totals[reorder(i, self.layout, plain.layout)].astype(x.dtype))

    def reference(self, x: Array, grad: Array) -> Array:
        def by_group(image: Array) -> Array:
            return image.reshape(np.prod(image.shape[:-1]), self.groups, image.shape[-1] // self.groups).swapaxes(0, 1)

        columns = by_group(exact(grad))
        taps = [(by_group(seen).swapaxes(1, 2) @ columns).swapaxes(0, 1) for _, seen in self.window.taps(exact(x), 0)]
        sums = np.stack(taps).reshape(*self.kernel_size, x.shape[-1] // self.groups, grad.shape[-1])
        return sums.transpose(relayout(self.replace(outputs_first=False).layout, self.layout))

    def gradient(self, data: Expr, given: Expr, *, out: Expr, grad: Expr) -> Gradients:
        rank = len(self.kernel_size)
        layouts = {"data_layout": channels_last(rank), "kernel_layout": self.layout}
        conv = CONVOLUTIONS[rank].adopt(vars(self) | layouts)
        return conv.data_gradient(given, grad, data.tensor_type.shape), conv(data, grad)

    def flops(self, result: TensorType, data: TensorType, grad: TensorType) -> Size:
        return 2 * result.size * dims.product(grad.shape[:-1])


@operator("nn.conv2d_backward_weight", Fusion.OUT_ELEMWISE_FUSABLE)
class Conv2DBackwardWeight(Operator):
    """The gradient of a convolution for its weight, given `grad`, the gradient for its result.

    Relay stores this operator with a convolution's attributes, which go by position: `data_layout` is that of `grad`,
    `kernel_layout` that of `data`, and `out_layout` that of the weight.
    """

    strides: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    dilation: Any = (1, 1)
    groups: int = 1
    channels: Size | None = None
    kernel_size: Any = None
    data_layout: str = "NCHW"
    kernel_layout: str = "NCHW"
    out_layout: str = "OIHW"
    out_dtype: str = ""

    def normalize(self) -> dict[str, Any]:
        return {name: Conv2D.adopt(self)[name] for name in ("strides", "padding", "dilation", "kernel_size")}

    def infer(self, grad: TensorType, data: TensorType) -> TensorType:
        if not self.kernel_size:
            raise OpError("it needs kernel_size, which the shapes do not decide")
        forward = Conv2D.adopt(self).replace(data_layout=self.kernel_layout, out_layout=self.data_layout)
        inputs = convert_shape(data.shape, self.kernel_layout, "NHWC")[-1]
        outputs = convert_shape(grad.shape, self.data_layout, "NHWC")[-1]
        shape = (*self.kernel_size, inputs // max(self.groups, 1), outputs)
        result = forward.replace(kernel_layout="HWIO", channels=None).infer(data, TensorType(shape, data.dtype))
        require_shape("grad", grad, result.shape)
        return TensorType(convert_shape(shape, "HWIO", self.out_layout), product_dtype(grad, data, self.out_dtype))

    def expand(self, grad: Expr, data: Expr) -> Expr:
        dtype = product_dtype(grad.tensor_type, data.tensor_type, self.out_dtype)
        operands = convert(data, self.kernel_layout, "NHWC"), convert(grad, self.data_layout, "NHWC")
        sums = WeightGradient.adopt(self).replace(outputs_first=self.out_layout.startswith("O"))
        return convert(sums(*(x.astype(dtype) for x in operands)), sums.layout, self.out_layout)
