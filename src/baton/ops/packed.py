"""Matrix products and convolutions whose weights are laid out for the machine. Only the compiler makes these.

A matrix is cut into panels, each as wide as a register tile, and each panel is stored whole, so that a kernel reads
it from start to end. For constant weights the packing is folded away.
"""

import numpy as np

from baton import dims, te
from baton.dims import Shape, Size
from baton.dtypes import Array
from baton.ir import Fusion, TensorType, operator
from baton.ops.base import Operator, type_of
from baton.ops.convolution import convolve
from baton.ops.indexing import read_padded
from baton.ops.matmul import BatchMatmul, product_dtype
from baton.ops.window import Window


@operator("baton.pack_panels", Fusion.INJECTIVE)
class PackPanels(Operator):
    """[..., depth, columns] to [..., panels, depth, width], with zeros to fill the last panel."""

    width: int

    def infer(self, data: TensorType) -> TensorType:
        *batch, depth, columns = data.shape
        return TensorType((*batch, dims.ceildiv(columns, self.width), depth, self.width), data.dtype)

    def compute(self, x: te.Tensor) -> te.Tensor:
        shape = self.infer(type_of(x)).shape
        return te.compute(shape, lambda *i: read_padded(x, (*i[:-3], i[-2], i[-3] * self.width + i[-1]), 0))

    def reference(self, x: Array) -> Array:
        if missing := -x.shape[-1] % self.width:
            x = np.concatenate([x, np.zeros((*x.shape[:-1], missing), x.dtype)], -1)
        return x.reshape(*x.shape[:-1], x.shape[-1] // self.width, self.width).swapaxes(-2, -3)


def unpack(panels: Array, columns: Size) -> Array:
    *batch, count, depth, width = panels.shape
    return panels.swapaxes(-2, -3).reshape(*batch, depth, count * width)[..., : dims.evaluate(columns, {})]


@operator("baton.packed_matmul", Fusion.OUT_ELEMWISE_FUSABLE)
class PackedMatmul(Operator):
    units: Size
    out_dtype: str = ""
    block_rows: int = 0  # Here and below, a tuned size. Zero leaves it to the template.
    chunk: int = 0

    def infer(self, data: TensorType, panels: TensorType) -> TensorType:
        matrix = TensorType((*panels.shape[:-3], panels.shape[-2], self.units), panels.dtype)
        return BatchMatmul(self.out_dtype, transpose_b=False).infer(data, matrix)

    def reference(self, x: Array, panels: Array) -> Array:
        return BatchMatmul(transpose_b=False).reference(x, unpack(panels, self.units))

    def flops(self, result: TensorType, data: TensorType, panels: TensorType) -> Size:
        return 2 * result.size * data.shape[-1]


class PreparedConv(Operator):
    """A convolution of channels-last data."""

    fusion = Fusion.OUT_ELEMWISE_FUSABLE
    kernel_size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Shape
    channels: Size
    groups: int = 1
    out_dtype: str = ""

    @property
    def window(self) -> Window:
        return Window(self.kernel_size, self.strides, self.dilation, self.padding)

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        shape = (data.shape[0], *self.window.output_shape(data.shape[1:-1]), self.channels)
        return TensorType(shape, product_dtype(data, weight, self.out_dtype))

    def flops(self, result: TensorType, data: TensorType, *weights: TensorType) -> Size:
        return 2 * result.size * dims.product(self.kernel_size) * (data.shape[-1] // self.groups)


@operator("baton.direct_conv")
class DirectConv(PreparedConv):
    """`weight` holds the panels of a [window * inputs, outputs] matrix for each group."""

    block_rows: int = 0
    chunk: int = 0

    def reference(self, x: Array, panels: Array) -> Array:
        matrix = np.concatenate(list(unpack(panels, self.channels // self.groups)), -1)
        weight = matrix.reshape(*self.kernel_size, x.shape[-1] // self.groups, matrix.shape[-1])
        return convolve(x, weight, self.window, self.groups)


@operator("baton.depthwise_conv")
class DepthwiseConv(PreparedConv):
    """Each channel of an image with its own filter; `weight` is [height, width, 1, channels]."""

    def reference(self, x: Array, weight: Array) -> Array:
        return convolve(x, weight, self.window, self.groups)
