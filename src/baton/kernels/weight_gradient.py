"""A convolution's gradient for its weight: a matrix product whose rows are the window and whose depth is the pixels."""

from baton import dims, loops, te
from baton.dims import Shape, Size
from baton.ir import Call
from baton.kernels.direct_conv import _padded
from baton.kernels.matmul import blocked_product
from baton.kernels.registry import template
from baton.kernels.tile import Tile
from baton.ops.packed import PackPanels
from baton.ops.weight_gradient import WeightGradient
from baton.te.autoschedule import materialize
from baton.te.kernel import Kernel, Sink


def _is_not_depthwise(call: Call) -> bool:
    return bool(call.attrs.groups == 1 or call.tensor_type.shape[-2] != 1)


@template(WeightGradient, when=_is_not_depthwise)
def weight_gradient(k: Kernel, attrs: WeightGradient, sink: Sink, data: te.Tensor, grad: te.Tensor) -> None:
    window, groups, pixels = attrs.window, attrs.groups, grad.shape[:-1]
    inputs, outputs, depth = data.shape[-1] // groups, grad.shape[-1] // groups, dims.product(pixels)
    rows, padded = (*window.size, inputs), _padded(k, data, window, pixels[1:])
    width = Tile.choose(k.target, grad.dtype, dims.product(rows), outputs).width
    if groups == 1 and outputs == width and k.is_stored(grad):  # It is one panel as it lies.
        panels: te.Tensor = k.view(k.address(grad, [0] * grad.ndim)[0], (1, 1, depth, width))
    else:
        matrices = te.compute(
            (groups, depth, outputs), lambda g, i, j: grad[(*dims.unflatten(i, pixels), g * outputs + j)]
        )
        panels = materialize(k, PackPanels(width).compute(matrices))

    def left(group: Shape, row: Size, pixel: Shape) -> loops.Expr:
        *tap, channel = dims.unflatten(row, rows)
        return padded[(pixel[0], *window.padded_position(pixel[1:], tap), group[0] * inputs + channel)]

    def finish(group: Shape, row: Size, column: Size, total: loops.Expr) -> None:
        sink((*dims.unflatten(row, rows), group[0] * outputs + column), total)

    blocked_product(k, grad.dtype, (groups,), dims.product(rows), pixels, outputs, left, panels, finish, depth)
