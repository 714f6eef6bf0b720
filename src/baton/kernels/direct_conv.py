"""Direct convolution: a matrix product whose rows are output pixels and whose depth is the window."""

from baton import dims, loops, te
from baton.dims import Shape, Size
from baton.kernels.matmul import blocked_product, in_memory
from baton.kernels.registry import template
from baton.kernels.tile import estimate
from baton.ops.base import type_of
from baton.ops.indexing import read_padded
from baton.ops.packed import DirectConv
from baton.ops.window import Window
from baton.te.autoschedule import materialize, with_plain_rows
from baton.te.kernel import Kernel, Sink


@template(DirectConv)
def direct_conv(k: Kernel, attrs: DirectConv, sink: Sink, data: te.Tensor, panels: te.Tensor) -> None:
    result, window = attrs.infer(type_of(data), type_of(panels)), attrs.window
    pixels = result.shape[:-1]
    inputs, outputs = data.shape[-1] // attrs.groups, attrs.channels // attrs.groups
    padded, panels = _padded(k, data, window, pixels[1:]), in_memory(k, panels)

    def left(group: Shape, row: Size, step: Shape) -> loops.Expr:
        image, *position = dims.unflatten(row, pixels)
        return padded[(image, *window.padded_position(position, step[:-1]), group[0] * inputs + step[-1])]

    def finish(group: Shape, row: Size, column: Size, total: loops.Expr) -> None:
        sink((*dims.unflatten(row, pixels), group[0] * outputs + column), total)

    new_inputs = inputs * dims.product(map(min, window.size, window.strides))
    groups, rows, depth = (attrs.groups,), dims.product(pixels), (*window.size, inputs)
    blocked_product(k, result.dtype, groups, rows, depth, outputs, left, panels, finish, new_inputs, tuned=attrs)


def _padded(k: Kernel, data: te.Tensor, window: Window, output: Shape) -> te.Tensor:
    """The input with its zeros around it, so that the inner loop tests nothing."""
    images, channels, reach = data.shape[0], data.shape[-1], window.reach(output)

    def element(image: Size, *rest: Size) -> loops.Expr:
        inside = [index - before for index, before in zip(rest[:-1], window.before, strict=True)]
        return read_padded(data, (image, *inside, rest[-1]), 0)

    if estimate(channels) < k.target.lanes(data.dtype) and not k.is_stored(data):
        # Too few channels to copy as vectors, and probably a channels-first image: copy it plane by plane.
        planes = materialize(k, te.compute((images, channels, *reach), lambda n, c, *i: element(n, *i, c)))
        return te.compute((images, *reach, channels), lambda n, *i: planes[(n, i[-1], *i[:-1])])
    if not any(window.padding):
        return with_plain_rows(k, data)
    return materialize(k, te.compute((images, *reach, channels), element))
