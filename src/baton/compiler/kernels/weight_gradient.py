"""A convolution's gradient for its weight: a matrix product whose rows are the window and whose depth is the pixels."""

from collections.abc import Iterator

from baton.base import dims, dtypes
from baton.base.dims import Shape, Size
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.blocking import blocked
from baton.compiler.kernels.product.microkernels.fma import FMA
from baton.compiler.kernels.product.tile import Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.registry import template
from baton.compiler.kernels.work import Work
from baton.ir import Call, loops, te
from baton.ir.te.autoschedule import materialize
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.indexing import read_padded
from baton.ops.packed import PackPanels
from baton.ops.weight_gradient import WeightGradient
from baton.ops.window import Window

_BAND_PIXELS = 128


def _is_not_depthwise(call: Call) -> bool:
    return bool(call.attrs.groups == 1 or call.args[0].tensor_type.shape[-1] != call.attrs.groups)


@template(WeightGradient, when=_is_not_depthwise)
def weight_gradient(
    k: KernelBuilder, attrs: WeightGradient, sink: Sink, data: te.Tensor, grad: te.Tensor
) -> Iterator[Work]:
    geometry = _Geometry(attrs, data.shape, grad.shape)
    tile = Tile.choose(k.target, FMA, grad.dtype, geometry.rows, geometry.columns)
    padded, panels = _in_planes(k, data, attrs.window, grad.shape[1:-1]), _panels(k, grad, attrs.groups, tile.nr)
    yield blocked(TileLoop(k, tile, geometry.depth), geometry, padded, PANELS, [panels], sink)


class _Geometry:
    def __init__(self, attrs: WeightGradient, data: Shape, grad: Shape) -> None:
        self._attrs, self._inputs, (*images, lines, length) = attrs, data[-1] // attrs.groups, grad[:-1]
        self._band = _band(lines, length)
        self.batch: Shape = (attrs.groups,)
        self.rows, self.columns = dims.product(attrs.window.size) * self._inputs, grad[-1] // attrs.groups
        self.depth: Shape = (*images, lines // self._band, self._band, length)
        self.fresh = dims.product(grad[:-1])

    def _place(self, row: Size) -> tuple[Shape, Size]:
        """The tap and the channel. Rows go in the order in which they are stored."""
        size = self._attrs.window.size
        if self._attrs.outputs_first:
            return dims.unflatten(row, (self._inputs, *size))[1:], row // dims.product(size)
        return dims.unflatten(row, (*size, self._inputs))[:-1], row % self._inputs

    def source(self, index: Shape, row: Size, step: Shape) -> Shape:
        (tap, channel), pixel = self._place(row), (*step[:-3], step[-3] * self._band + step[-2], step[-1])
        return (pixel[0], *self._attrs.window.padded_position(pixel[1:], tap), index[0] * self._inputs + channel)

    def weights(self, index: Shape) -> Shape:
        return index

    def result(self, index: Shape, row: Size, column: Size) -> Shape:
        return self._attrs.arranged(*self._place(row), index[0] * self.columns + column)


def _band(lines: Size, length: Size) -> int:
    """How many lines of pixels a tile takes before it stores its accumulators."""
    counts = range(1, _BAND_PIXELS // estimate(length) + 1)
    return max((count for count in counts if lines % count == 0), default=1)


def _in_planes(k: KernelBuilder, data: te.Tensor, window: Window, output: Shape) -> te.Tensor:
    """A padded copy with a plane for each cache line of channels, so that a tile's steps read neighbouring lines."""
    images, channels, reach = data.shape[0], data.shape[-1], window.reach(output)
    line = k.target.line_bytes // dtypes.itemsize(data.dtype)
    line = line if estimate(channels) >= line else 1

    def element(image: Size, plane: Size, *rest: Size) -> loops.Expr:
        inside = [index - before for index, before in zip(rest[:-1], window.before, strict=True)]
        return read_padded(data, (image, *inside, plane * line + rest[-1]), 0)

    planes = materialize(k, te.compute((images, dims.ceildiv(channels, line), *reach, line), element))
    return te.compute((images, *reach, channels), lambda n, *i: planes[(n, i[-1] // line, *i[:-1], i[-1] % line)])


def _panels(k: KernelBuilder, grad: te.Tensor, groups: int, width: int) -> te.Tensor:
    pixels, outputs = grad.shape[:-1], grad.shape[-1] // groups
    if groups == 1 and outputs == width and k.is_stored(grad):  # It is one panel as it lies.
        return k.view(k.address(grad, [0] * grad.ndim)[0], (1, 1, dims.product(pixels), width))
    shape = groups, dims.product(pixels), outputs
    matrices = te.compute(shape, lambda group, i, j: grad[(*dims.unflatten(i, pixels), group * outputs + j)])
    return materialize(k, PackPanels(width).compute(matrices))
