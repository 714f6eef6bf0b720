"""A convolution with so few channels that they would leave half a vector idle. The vector lies along a line instead.

for each line of the result, and stretch of it:
    copy what its windows see of each channel, with the padding
    for each NR pixels:
        acc[output, 0:NR] += W[output, channel, tap] * copy[channel, tap : tap + NR]
"""

from collections.abc import Iterator

import numpy as np

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.target import Target
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.operands import copy_line, readable
from baton.compiler.kernels.product.microkernels.fma import FMA
from baton.compiler.kernels.product.parts import Panel
from baton.compiler.kernels.product.tile import Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.work import Range, Work
from baton.ir import Call, Expr, Fusion, TensorType, loops, operator, te
from baton.ir.te.autoschedule import in_memory
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.base import Operator, type_of
from baton.ops.convolution import Convolution, convolve
from baton.ops.window import Window, spatial_letters

_FEWEST_VECTORS = 4  # In a line.
_MOST_PANELS = 16  # In a stretch.


@operator("baton.planar_conv", Fusion.OUT_ELEMWISE_FUSABLE)
class PlanarConvolution(Operator):
    """`data` is [images, channels, *size], and `weight` is [outputs, inputs of a group, *window]."""

    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Shape
    groups: int

    def window(self, weight: Shape) -> Window:
        return Window(tuple(map(estimate, weight[2:])), self.strides, self.dilation, self.padding)

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        size = self.window(weight.shape).output_shape(data.shape[2:])
        return TensorType((data.shape[0], weight.shape[0], *size), data.dtype)

    def flops(self, result: TensorType, data: TensorType, weight: TensorType) -> Size:
        return 2 * result.size * dims.product(weight.shape[1:])

    def reference(self, x: Array, weight: Array) -> Array:
        filters = np.moveaxis(weight, (1, 0), (-2, -1))
        return np.moveaxis(convolve(np.moveaxis(x, 1, -1), filters, self.window(weight.shape), self.groups), -1, 1)


def choose(call: Call, target: Target) -> Expr | None:
    conv: Convolution = call.attrs
    letters, lanes = spatial_letters(conv.rank), target.lanes("float32")
    (data, weight), result = (x.tensor_type for x in call.args), call.tensor_type
    if (conv.data_layout, conv.result_layout, conv.kernel_layout) != (f"NC{letters}", f"NC{letters}", f"OI{letters}"):
        return None
    is_float = {data.dtype, weight.dtype, result.dtype} == {"float32"} and dims.is_fixed(weight.shape)
    is_narrow = all(size in range(1, lanes // 2 + 1) for size in (data.shape[1], result.shape[1]))
    window = conv.window(weight.shape)
    is_long = window.strides[-1] == 1 and estimate(result.shape[-1]) >= _FEWEST_VECTORS * lanes
    attrs = PlanarConvolution(window.strides, window.dilation, window.padding, conv.groups)
    return attrs(*call.args) if is_float and is_narrow and is_long else None


@template(PlanarConvolution)
def planar_convolution(
    k: KernelBuilder, attrs: PlanarConvolution, sink: Sink, data: te.Tensor, weight: te.Tensor
) -> Iterator[Work]:
    window, (images, channels, *size, width) = (
        attrs.window(weight.shape),
        attrs.infer(type_of(data), type_of(weight)).shape,
    )
    outputs, (inputs, *taps) = channels // attrs.groups, weight.shape[1:-1]
    data, weight = readable(k, data, estimate(dims.product(taps))), in_memory(k, weight)
    tile = Tile.choose(k.target, FMA, "float32", outputs, width)
    fitting = k.target.l1_bytes // 2 // (4 * tile.nr * estimate(inputs * dims.product(taps)))

    def compute(panels: Range, image: Size, group: Size, *line: Size) -> None:
        length = dims.ceildiv(panels.most * tile.nr + window.span[-1] - 1, tile.lanes) * tile.lanes
        copy, zero = k.scratch((inputs, *taps, length), "float32"), loops.const(0, "float32")
        for channel, *tap in k.grid((inputs, *taps)):
            *row, left = window.position((*line, panels.first * tile.nr), (*tap, 0))
            copy_line(k, copy, (channel, *tap), data, (image, group * inputs + channel, *row), left, zero)

        def seen(panel: Size, step: Size, column: Size) -> loops.Expr:
            *row, x = dims.unflatten(step, weight.shape[1:])
            return copy[*row, (panel - panels.first) * tile.nr + column + x * window.dilation[-1]]

        windows = te.compute((dims.ceildiv(width, tile.nr), dims.product(weight.shape[1:]), tile.nr), seen)
        for panel in panels.each(k):
            TileLoop(k, tile, weight.shape[1:], resident=True).multiply_into(
                Range.upto(outputs),
                lambda output, step: weight[group * outputs + output, *step],
                Panel(PANELS, [windows], (panel,)),
                width,
                lambda output, x, total: sink((image, group * outputs + output, *line, x), total),
            )

    yield Work(dims.ceildiv(width, tile.nr), min(max(fitting, 1), _MOST_PANELS), compute, (images, attrs.groups, *size))
