"""A convolution's gradient for its weight: a matrix product whose rows are the window and whose depth is the pixels."""

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.ir import Call
from baton.kernels.matmul import blocked_product
from baton.kernels.registry import template
from baton.kernels.tile import Tile, estimate
from baton.ops.indexing import read_padded
from baton.ops.packed import PackPanels
from baton.ops.weight_gradient import WeightGradient
from baton.ops.window import Window
from baton.te.autoschedule import materialize
from baton.te.kernel import Kernel, Sink

_BAND_PIXELS = 128


def _is_not_depthwise(call: Call) -> bool:
    return bool(call.attrs.groups == 1 or call.args[0].tensor_type.shape[-1] != call.attrs.groups)


@template(WeightGradient, when=_is_not_depthwise)
def weight_gradient(k: Kernel, attrs: WeightGradient, sink: Sink, data: te.Tensor, grad: te.Tensor) -> None:
    window, groups, pixels = attrs.window, attrs.groups, grad.shape[:-1]
    inputs, outputs = data.shape[-1] // groups, grad.shape[-1] // groups
    rows, padded = dims.product(window.size) * inputs, _in_planes(k, data, window, pixels[1:])
    panels = _panels(k, grad, groups, Tile.choose(k.target, grad.dtype, rows, outputs).width)

    def place(row: Size) -> tuple[Shape, Size]:
        """The tap and the channel. Rows go in the order in which they are stored."""
        if attrs.outputs_first:
            return dims.unflatten(row, (inputs, *window.size))[1:], row // dims.product(window.size)
        return dims.unflatten(row, (*window.size, inputs))[:-1], row % inputs

    lines, length = pixels[-2:]
    band = _band(lines, length)

    def left(group: Shape, row: Size, step: Shape) -> loops.Expr:
        (tap, channel), pixel = place(row), (*step[:-3], step[-3] * band + step[-2], step[-1])
        return padded[(pixel[0], *window.padded_position(pixel[1:], tap), group[0] * inputs + channel)]

    def finish(group: Shape, row: Size, column: Size, total: loops.Expr) -> None:
        sink(attrs.arranged(*place(row), group[0] * outputs + column), total)

    depth = (*pixels[:-2], lines // band, band, length)
    blocked_product(k, grad.dtype, (groups,), rows, depth, outputs, left, panels, finish, dims.product(pixels))


def _band(lines: Size, length: Size) -> int:
    """How many lines of pixels a tile takes before it stores its totals."""
    counts = range(1, _BAND_PIXELS // estimate(length) + 1)
    return max((count for count in counts if lines % count == 0), default=1)


def _in_planes(k: Kernel, data: te.Tensor, window: Window, output: Shape) -> te.Tensor:
    """A padded copy with a plane for each cache line of channels, so that a tile's steps read neighbouring lines."""
    images, channels, reach = data.shape[0], data.shape[-1], window.reach(output)
    line = k.target.line_bytes // dtypes.itemsize(data.dtype)
    line = line if estimate(channels) >= line else 1

    def element(image: Size, plane: Size, *rest: Size) -> loops.Expr:
        inside = [index - before for index, before in zip(rest[:-1], window.before, strict=True)]
        return read_padded(data, (image, *inside, plane * line + rest[-1]), 0)

    planes = materialize(k, te.compute((images, dims.ceildiv(channels, line), *reach, line), element))
    return te.compute((images, *reach, channels), lambda n, *i: planes[(n, i[-1] // line, *i[:-1], i[-1] % line)])


def _panels(k: Kernel, grad: te.Tensor, groups: int, width: int) -> te.Tensor:
    pixels, outputs = grad.shape[:-1], grad.shape[-1] // groups
    if groups == 1 and outputs == width and k.is_stored(grad):  # It is one panel as it lies.
        return k.view(k.address(grad, [0] * grad.ndim)[0], (1, 1, dims.product(pixels), width))
    shape = groups, dims.product(pixels), outputs
    matrices = te.compute(shape, lambda group, i, j: grad[(*dims.unflatten(i, pixels), group * outputs + j)])
    return materialize(k, PackPanels(width).compute(matrices))
