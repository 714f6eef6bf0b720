"""Matrix products and convolutions for a core without vectors. Only the compiler makes these.

The weights of each output lie together, unpadded and in their own type, since they have to fit a small flash memory.
"""

import numpy as np

from baton.dims import Size
from baton.dtypes import Array
from baton.ir import Fusion, TensorType, operator
from baton.ops.base import Operator, common_dtype
from baton.ops.convolution import convolve
from baton.ops.matmul import BatchMatmul, exact
from baton.ops.packed import PreparedConv


class ScalarProduct(Operator):
    """Its template hands over each element of the result once, so the result may replace what is added to it."""


@operator("baton.scalar_matmul", Fusion.OUT_ELEMWISE_FUSABLE)
class ScalarMatmul(ScalarProduct):
    """`weight` is [..., columns, depth]."""

    out_dtype: str = ""

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        return BatchMatmul(self.out_dtype).infer(data, weight)

    def reference(self, x: Array, weight: Array) -> Array:
        return BatchMatmul(transpose_b=False).reference(x, weight.swapaxes(-1, -2))

    def flops(self, result: TensorType, data: TensorType, weight: TensorType) -> Size:
        return 2 * result.size * data.shape[-1]


class FilledConv(PreparedConv, ScalarProduct):
    """The scalar `fill`, of the data's type, is what the padding holds."""

    def infer(self, data: TensorType, weight: TensorType, fill: TensorType) -> TensorType:  # type: ignore[override]
        common_dtype(data, fill)
        return super().infer(data, weight)

    def reference(self, x: Array, weight: Array, fill: Array) -> Array:
        widths = np.array([(0, 0), *zip(self.window.before, self.window.after, strict=True), (0, 0)])
        padded = np.pad(exact(x), widths, constant_values=exact(fill))
        return convolve(padded, weight, self.replace(padding=(0,) * len(self.padding)).window, self.groups)


@operator("baton.scalar_conv")
class ScalarConv(FilledConv):
    """`weight` is [outputs, *window, inputs of a group]."""

    def reference(self, x: Array, weight: Array, fill: Array) -> Array:
        return super().reference(x, np.moveaxis(weight, 0, -1), fill)


@operator("baton.scalar_depthwise_conv")
class ScalarDepthwiseConv(FilledConv):
    """Each group has one input channel; `weight` is [*window, 1, outputs]."""
