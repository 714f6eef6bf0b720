"""The operator that every matrix product and convolution becomes, once its parts are chosen."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from baton.base import dims
from baton.base.dims import Shape, Size, broadcast_shapes
from baton.base.dtypes import Array
from baton.compiler.kernels.product.parts import (
    ALGORITHMS,
    MICROKERNELS,
    WEIGHT_FORMATS,
    Algorithm,
    MicroKernel,
    WeightFormat,
)
from baton.compiler.kernels.registry import Rowwise, template
from baton.compiler.kernels.work import Work
from baton.ir import Call, Fusion, TensorType, TupleType, operator, te
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.base import Operator, common_dtype
from baton.ops.convolution import convolve
from baton.ops.matmul import exact
from baton.ops.window import Window


@operator("baton.product", Fusion.OUT_ELEMWISE_FUSABLE)
class Product(Operator):
    """A convolution of channels-last `data`, padded with the scalar `fill`; with no window, a matrix product."""

    channels: Size
    out_dtype: str
    algorithm: str
    microkernel: str = "fma"
    weight_format: str = "panels"
    kernel_size: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    padding: Shape = ()
    groups: int = 1
    batch: Shape = ()  # The leading axes of a matrix product's weights. They broadcast against those of the data.
    tile: tuple[int, ...] = ()  # The outputs that Winograd's algorithm makes at once.
    shares_rows: bool = False  # Whether the rows are prepared in a phase of their own, for several tasks to use.
    block_rows: int = 0  # These two are tuned. Zero leaves them to the template.
    chunk: int = 0

    @property
    def window(self) -> Window:
        return Window(self.kernel_size, self.strides, self.dilation, self.padding)

    @property
    def parts(self) -> tuple[Algorithm, WeightFormat, MicroKernel]:
        return ALGORITHMS[self.algorithm], WEIGHT_FORMATS[self.weight_format], MICROKERNELS[self.microkernel]

    @property
    def label(self) -> str:
        kind = "conv" if self.kernel_size else "matmul"
        instruction = "" if self.microkernel == "fma" else f"_{self.microkernel}"
        return f"baton.{self.algorithm}_{kind}{instruction}"

    def result_shape(self, data: Shape) -> Shape:
        if self.kernel_size:
            return (data[0], *self.window.output_shape(data[1:-1]), self.channels)
        return (*broadcast_shapes(data[:-2], self.batch), data[-2], self.channels)

    def infer(self, data: TensorType, fill: TensorType, weights: TupleType) -> TensorType:
        common_dtype(data, fill)
        return TensorType(self.result_shape(data.shape), self.out_dtype)

    def flops(self, result: TensorType, data: TensorType, *rest: object) -> Size:
        return 2 * result.size * dims.product(self.kernel_size) * (data.shape[-1] // self.groups)

    def reference(self, x: Array, fill: Array, weights: Sequence[Array]) -> Array:
        inputs = x.shape[-1] // self.groups
        matrices = exact(ALGORITHMS[self.algorithm].plain_weights(self, math.prod(self.kernel_size) * inputs, weights))
        if not self.kernel_size:
            return np.asarray(exact(x) @ matrices)
        filters = np.concatenate(list(matrices), -1)
        widths = np.array([(0, 0), *zip(self.window.before, self.window.after, strict=True), (0, 0)])
        padded, window = (
            np.pad(exact(x), widths, constant_values=exact(fill)),
            self.replace(padding=(0,) * len(self.padding)).window,
        )
        return convolve(padded, filters.reshape(*self.kernel_size, inputs, filters.shape[-1]), window, self.groups)


def _rowwise(call: Call) -> Rowwise | None:
    return ALGORITHMS[call.attrs.algorithm].rowwise(call)


@template(Product, rowwise=_rowwise)
def product(
    k: KernelBuilder, attrs: Product, sink: Sink, data: te.Tensor, fill: te.Tensor, weights: Sequence[te.Tensor]
) -> Iterator[Work] | None:
    return ALGORITHMS[attrs.algorithm].emit(k, attrs, sink, data, fill, weights)
