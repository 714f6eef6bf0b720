"""The plain sum, on the register tile. A convolution reads its windows where they lie, in a padded copy of the data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.operands import copy_line, operations, rows_in_memory
from baton.compiler.kernels.product import geometry
from baton.compiler.kernels.product.blocking import blocked
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import MICROKERNELS, WEIGHT_FORMATS, Algorithm, MicroKernel, WeightFormat
from baton.compiler.kernels.product.tile import Tile, TileLoop
from baton.compiler.kernels.product.weight_formats.panels import PANELS
from baton.compiler.kernels.registry import Rowwise
from baton.compiler.kernels.work import Range, Work
from baton.ir import Call, Expr, const, loops, te
from baton.ir.te.autoschedule import in_memory, store, with_plain_rows
from baton.ir.te.kernel import KernelBuilder, Memory, Sink
from baton.ops.indexing import read_padded
from baton.ops.padding import Pad
from baton.ops.shape import reshape, transpose

_NARROW_COLUMNS = 192  # Up to these, a thin tile was measured to be the faster.
_FEW_CHANNELS = 4


class Direct(Algorithm):
    name, keeps_weights = "direct", True

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        for microkernel in (each for each in MICROKERNELS.values() if each.suits(layer)):
            for weight_format in (each for each in WEIGHT_FORMATS.values() if each.suits(layer, microkernel)):
                weight_bytes = estimate(layer.depth * layer.columns) * weight_format.bytes_per_weight(layer)
                cycles = layer.groups * layer.cycles(microkernel, layer.rows, microkernel.steps(layer), weight_bytes)
                build = partial(self._build, layer, microkernel, weight_format)
                yield Candidate(self.name, cycles, build, microkernel.name, weight_format.name)

    def _build(self, given: Layer, microkernel: MicroKernel, weight_format: WeightFormat, knobs: Knobs) -> Expr | None:
        is_thin = given.may_be_thin(given.rows) and estimate(given.columns) <= _NARROW_COLUMNS and not given.batch
        tile = given.tile(microkernel, given.rows, knobs.vectors or (1 if is_thin else 0))
        parts = {"microkernel": microkernel.name, "weight_format": weight_format.name}

        def product(layer: Layer) -> Expr:
            attrs = layer.attrs(self.name, **parts, block_rows=knobs.block_rows, chunk=knobs.chunk)
            if weight_format is PANELS and (view := _as_panels(layer, tile)):
                return layer.call(attrs, [view])
            return layer.call(attrs, weight_format.pack(matrices(layer, microkernel.group), tile.nr, microkernel))

        return microkernel.adapt(given, product)

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        _, weight_format, microkernel = attrs.parts
        found = weight_format.unpack(arrays, attrs.channels // attrs.groups)
        if not attrs.kernel_size or not depth:
            return found[..., :depth, :]
        shape = geometry.runs(attrs.window, attrs.groups, depth // dims.product(attrs.kernel_size), microkernel.group)
        run, (groups, _, columns) = dims.evaluate(shape[-1], {}), found.shape
        whole = -(-run // microkernel.group) * microkernel.group
        return found.reshape(groups, depth // run, whole, columns)[:, :, :run].reshape(groups, depth, columns)

    def rowwise(self, call: Call) -> Rowwise | None:
        attrs, (data, _, weights) = call.attrs, call.args
        if attrs.groups != 1 or attrs.block_rows or any(size != 1 for size in attrs.batch):
            return None
        is_local = not attrs.kernel_size and data.tensor_type.shape[-1] % attrs.parts[2].group == 0
        weight_bytes = sum(estimate(each.tensor_type.bytes) for each in weights.children)
        return Rowwise(dims.product(call.tensor_type.shape[:-1]), is_local, weight_bytes)

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> Iterator[Work]:
        _, weight_format, microkernel = attrs.parts
        shape, in_place = geometry_of(attrs, data), not k.is_stored(weights[0]) and operations(k, weights[0]) == 0
        weights = [in_memory(k, each) if each.ndim and not in_place else each for each in weights]
        tile = Tile.of_width(k.target, microkernel, attrs.out_dtype, weights[0].shape[-1])

        def work(left: te.Tensor) -> Work:
            loop = TileLoop(k, tile, shape.depth, attrs.chunk, in_place, unroll=weight_format.unroll)
            return blocked(loop, shape, left, weight_format, weights, sink, attrs.block_rows)

        def computing_rows(rows: Range, *index: Size) -> None:
            work(rows_in_memory(k, data, rows)).compute(rows, *index)

        has_own_rows = not shape.batch and work(data).parts == (1,) and _has_whole_steps(attrs, data)
        if has_own_rows and operations(k, data):
            yield replace(work(data), compute=computing_rows)
        else:
            yield work(left_operand(k, attrs, data, fill))


def _as_panels(layer: Layer, tile: Tile) -> Expr | None:
    """A computed matrix that only one tile reads is not worth packing."""
    *outer, columns = layer.weight.tensor_type.shape
    if layer.window or layer.values is not None or layer.blocks or layer.rows > tile.mr or columns % tile.nr != 0:
        return None
    *batch, depth, panel, column = range(len(outer) + 2)
    return transpose(reshape(layer.weight, (*outer, columns // tile.nr, tile.nr)), (*batch, panel, depth, column))


def geometry_of(attrs: Product, data: te.Tensor) -> geometry.Geometry:
    result, group = attrs.result_shape(data.shape), attrs.parts[2].group
    if attrs.kernel_size:
        return geometry.Convolution(attrs.window, attrs.groups, data.shape[-1], result, group)
    return geometry.Matmul(data.shape, attrs.batch, result, group)


def _has_whole_steps(attrs: Product, data: te.Tensor) -> bool:
    return data.shape[-1] // attrs.groups % attrs.parts[2].group == 0


def left_operand(k: KernelBuilder, attrs: Product, data: te.Tensor, fill: te.Tensor) -> te.Tensor:
    """The data in memory, as the layer's geometry reads it."""
    if not attrs.kernel_size:
        return _readable(k, data, _has_whole_steps(attrs, data))
    reach = attrs.window.reach(attrs.result_shape(data.shape)[1:-1])
    return _padded(k, attrs, data, fill, reach, _has_whole_steps(attrs, data))


def matrices(layer: Layer, group: int) -> Expr:
    """The weights as [..., K, N]. A convolution has a matrix for each group, and zeros to make its runs whole steps."""
    if not layer.window:
        return layer.weight
    *_, inputs, outputs = layer.weight.tensor_type.shape
    *taps, run = geometry.runs(layer.window, layer.groups, inputs, group)
    weight, spare = reshape(layer.weight, (dims.product(taps), run, outputs)), -run % group
    if spare != 0:
        weight = Pad(((0, 0), (0, spare), (0, 0)))(weight, const(0, weight.tensor_type.dtype))
    return transpose(reshape(weight, (dims.product(taps) * (run + spare), layer.groups, layer.columns)), (1, 0, 2))


def _with_slack(k: KernelBuilder, shape: Shape, dtype: str) -> Memory:
    """Memory whose last step may be read whole. Whatever follows a run meets weights of zero."""
    return k.view(k.allocate(dtype, dims.product(shape) + (8 if "i8mm" in k.target.features else 4)), shape)


def _readable(k: KernelBuilder, data: te.Tensor, whole_steps: bool) -> te.Tensor:
    if whole_steps:
        return with_plain_rows(k, data)
    copy = _with_slack(k, data.shape, data.dtype)
    store(k, data, copy)
    return copy


def _padded(
    k: KernelBuilder, attrs: Product, data: te.Tensor, fill: te.Tensor, reach: Shape, whole_steps: bool
) -> te.Tensor:
    """The data with `fill` around it, so that the inner loop tests nothing."""
    images, channels, is_grouped = data.shape[0], data.shape[-1], attrs.parts[2].group > 1

    def element(image: Size, *rest: Size) -> loops.Expr:
        inside = [index - before for index, before in zip(rest[:-1], attrs.window.before, strict=True)]
        return read_padded(data, (image, *inside, rest[-1]), fill[()])

    if k.is_stored(data) or estimate(channels) > (_FEW_CHANNELS if is_grouped else k.target.lanes(data.dtype) - 1):
        return _readable(
            k, te.compute((images, *reach, channels), element) if any(attrs.padding) else data, whole_steps
        )
    # Too few channels to copy as vectors, and probably a channels-first image: it is copied plane by plane.
    source = te.compute((images, channels, *data.shape[1:-1]), lambda n, c, *i: data[n, *i, c])
    planes, (*above, left) = k.scratch((images, channels, *reach), data.dtype), attrs.window.before
    for place in k.parallel(planes.shape[:-1], reach[-1] // 4):
        line = (*place[:2], *(index - before for index, before in zip(place[2:], above, strict=True)))
        copy_line(k, planes, place, source, line, -left, fill[()])
    if not is_grouped:
        return te.compute((images, *reach, channels), lambda n, *i: planes[(n, i[-1], *i[:-1])])
    copy = _with_slack(k, (images, *reach, channels), data.dtype)
    for image, *outer in k.parallel((images, *reach[:-1]), reach[-1] * channels):
        for x, channel in k.grid((reach[-1], channels), _FEW_CHANNELS):
            copy[image, *outer, x, channel] = planes[(image, channel, *outer, x)]
    return copy
