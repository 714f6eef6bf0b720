"""Depthwise convolutions of int8 on a Cortex-M. A copy of a few channels, padded, makes all windows alike.

for each strip of rows:
    plane[:] = padding
    for each channel, or vector of them:
        plane[inside] = data[strip, :, channel]
        load the channel's weights           # They stay in registers, as do those of the epilogue.
        for each two neighbouring pixels:
            finish(window(pixel) . weights)  # written out
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.algorithms.unrolling import unrolled
from baton.compiler.kernels.product.algorithms.windows import channel_lanes, element, strides
from baton.compiler.kernels.product.layer import Candidate, Knobs, Layer
from baton.compiler.kernels.product.microkernels.cortex_m import CORTEX_M, CortexM
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.parts import Algorithm
from baton.ir import Constant, Expr, loops, te
from baton.ir.loops import dsp
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.window import Window

_PLANE_BYTES = 1536  # Unless a single row of outputs needs more.
_MOST_TAPS, _VECTOR_TAPS = 128, 16  # That are written out.
_PLANE_OVERHEAD = 10  # Its loops, and the epilogue's constants, cost as much as copying so many elements.

Tap = tuple[int, ...]
# The sums of one or two windows, from the first element of the first on.
Slide = Callable[[Shape, int], list[loops.Var]]


class Planes(Algorithm):
    """The weights are [outputs / lanes, taps, lanes]. `tile` holds the height of a strip of outputs."""

    name, knobs, is_scalar = "planes", (), True

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        if not layer.window or layer.groups == 1 or layer.weight.tensor_type.shape[-2] != 1:
            return
        for microkernel in (each for each in CORTEX_M.values() if each.suits(layer)):
            lanes, taps, (images, *spatial, _) = microkernel.lanes, estimate(layer.depth), layer.result.concrete_shape
            if taps > _MOST_TAPS or (lanes > 1 and (layer.columns != 1 or layer.groups % lanes)):
                continue
            axes, window = _squeezed(layer.window, layer.data.tensor_type.shape[1:-1])
            rows, *others = (spatial[axis] for axis in axes)
            heights = [height for height in range(1, rows + 1) if rows % height == 0]
            sizes = {height: estimate(dims.product(_plane_shape(window, (height, *others)))) for height in heights}
            height = max((n for n in heights if sizes[n] * max(lanes, 2) <= _PLANE_BYTES), default=1)
            preparing = 3 * (sizes[height] + taps + _PLANE_OVERHEAD) * images * rows // height * layer.groups
            cycles = (preparing + estimate(layer.result.size) * taps * (3 if lanes > 1 else 1)) / lanes
            yield Candidate(self.name, cycles, partial(self._build, layer, microkernel, height), microkernel.name)

    def _build(self, layer: Layer, microkernel: CortexM, height: int, _: Knobs) -> Expr | None:
        def build(layer: Layer) -> Expr:
            assert layer.values is not None
            weight = Constant(layer.values.reshape(estimate(layer.depth), -1, microkernel.lanes).swapaxes(0, 1).copy())
            return layer.call(layer.attrs(self.name, microkernel=microkernel.name, tile=(height,)), [weight])

        return microkernel.adapt(layer, build)

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        return arrays[0].swapaxes(0, 1).reshape(depth, attrs.groups, -1).swapaxes(0, 1)

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> None:
        axes, window = _squeezed(attrs.window, data.shape[1:-1])
        kept = (0, *(axis + 1 for axis in axes), data.ndim - 1)

        def whole(indices: Shape) -> Shape:
            return tuple(indices[kept.index(axis)] if axis in kept else 0 for axis in range(data.ndim))

        squeezed = te.compute([data.shape[axis] for axis in kept], lambda *i: data[whole(i)])
        _convolve(k, attrs, window, lambda indices, total: sink(whole(indices), total), squeezed, fill, weights[0])


def _squeezed(window: Window, sizes: Shape) -> tuple[list[int], Window]:
    """The spatial axes that are longer than 1, and the window on those. Models write a signal as a thin image."""
    axes = [i for i, size in enumerate(sizes) if size + window.before[i] + window.after[i] != 1] or [0]
    size, steps, dilation = (tuple(each[i] for i in axes) for each in (window.size, window.strides, window.dilation))
    return axes, Window(size, steps, dilation, tuple(side[i] for side in (window.before, window.after) for i in axes))


def _convolve(
    k: KernelBuilder, attrs: Product, window: Window, sink: Sink, data: te.Tensor, fill: te.Tensor, weight: te.Tensor
) -> None:
    lanes, [height], multiplier = CORTEX_M[attrs.microkernel].lanes, attrs.tile, attrs.channels // attrs.groups
    rows, *others = map(estimate, window.output_shape(data.shape[1:-1]))
    shape, origin = _plane_shape(window, (height, *others)), [0] * len(window.size)
    plane = k.scratch([*shape, lanes], "int8" if lanes > 1 else "int16")
    for image, strip in k.grid([data.shape[0], rows // height]):
        for i in unrolled(k, estimate(dims.product(shape)), 8) if any(window.padding) else ():
            for lane in k.vector(lanes):
                plane[*dims.unflatten(i, shape), lane] = fill[()]
        for group in k.loop(attrs.groups // lanes):
            _copy(k, plane, data, image, window.position((strip * height, *origin[1:]), origin), group * lanes)
            for number in k.between(group * multiplier, (group + 1) * multiplier):
                slide = (_with_vectors if lanes > 1 else _with_pairs)(k, window, plane, weight, number)
                for (row, *rest), total in _sums(k, window, slide, (height, *others)):
                    for lane in k.vector(lanes):
                        sink((image, strip * height + row, *rest, number * lanes + lane), total)


def _sums(k: KernelBuilder, window: Window, slide: Slide, outputs: Sequence[int]) -> Iterator[tuple[Shape, loops.Var]]:
    """Each position in a strip, with its sum."""
    *lines, width = outputs
    for line in k.grid(lines):
        for start, count in ((0, 2), (width - width % 2, 1)):
            for pair in k.loop((width - start) // count):
                x = start + count * pair
                sums = slide(window.padded_position((*line, x), [0] * len(outputs)), count)
                yield from (((*line, x + i), total) for i, total in enumerate(sums))


def _plane_shape(window: Window, outputs: Sequence[int]) -> Shape:
    """Each line is a whole number of words."""
    *lines, width = window.reach(outputs)
    return (*lines, width + width % 2)


def _copy(k: KernelBuilder, plane: te.Tensor, data: te.Tensor, image: Size, corner: Shape, channel: Size) -> None:
    """`corner` is the position in `data` of the plane's first element."""
    *shape, lanes = map(estimate, plane.shape)
    starts = [dims.maximum(-first, 0) for first in corner]
    stops = [dims.minimum(n, size - first) for n, size, first in zip(shape, data.shape[1:-1], corner, strict=True)]
    *lines, width = (dims.maximum(stop - start, 0) for start, stop in zip(starts, stops, strict=True))
    is_dense, is_vector = strides(k, data)[-1] == 1, channel_lanes(k, data) == lanes
    for line in k.grid(lines):
        for x in unrolled(k, width, 8) if isinstance(width, int) and is_dense else k.loop(width):
            place = [start + i for start, i in zip(starts, (*line, x), strict=True)]
            position = [first + i for first, i in zip(corner, place, strict=True)]
            for lane in k.vector(lanes) if is_vector else k.loop(lanes):
                k.write(plane, (*place, lane), data[(image, *position, channel + lane)])


def _offset(window: Window, output: int, tap: Shape) -> Shape:
    """From the first element of a window to a tap of the one that is `output` further along the line."""
    return window.padded_position((*[0] * (len(tap) - 1), output), tap)


def _shifted(first: Shape, offset: Shape) -> Shape:
    return tuple(a + b for a, b in zip(first, offset, strict=True))


def _with_vectors(k: KernelBuilder, window: Window, plane: te.Tensor, weight: te.Tensor, number: Size) -> Slide:
    """A large window keeps its loops. Written out, a compiler would copy all its weights to the stack."""
    lanes = estimate(plane.shape[-1])

    def slide(first: Shape, count: int) -> list[loops.Var]:
        sums, seen = [k.variable(loops.const(0, "int32"), lanes) for _ in range(count)], {}
        for tap in k.grid(window.size, _VECTOR_TAPS):
            for lane in k.vector(lanes):
                factor = k.variable(weight[number, dims.flatten(tap, window.size), lane].astype("int32"))
                for i, total in enumerate(sums):
                    if (offset := _offset(window, i, tap)) not in seen:
                        seen[offset] = k.variable(plane[(*_shifted(first, offset), lane)].astype("int32"))
                    k.assign(total, total + seen[offset] * factor)
        return sums

    return slide


def _with_pairs(k: KernelBuilder, window: Window, plane: te.Tensor, weight: te.Tensor, number: Size) -> Slide:
    """Each aligned word of the plane meets a word of two weights, or half of one."""
    words: defaultdict[Tap, defaultdict[int, dict[int, Tap]]] = defaultdict(lambda: defaultdict(dict))
    for tap, output in product(product(*map(range, window.size)), range(2)):
        *line, x = (dims.evaluate(size, {}) for size in _offset(window, output, tap))
        words[*line, x - x % 2][output][x % 2] = tap
    uses = [halves for outputs in words.values() for halves in outputs.values()]
    pairs = list(dict.fromkeys((halves[0], halves[1]) for halves in uses if len(halves) == 2))
    paired = {tap for pair in pairs for tap in pair}
    singles = list(dict.fromkeys(tap for halves in uses for tap in halves.values() if tap not in paired))
    pairs += zip(singles[::2], [*singles[1::2], *singles[-1:]], strict=False)
    weights = {tap: weight[number, dims.flatten(tap, window.size), 0] for pair in pairs for tap in pair}
    registers = {(a, b): k.variable(dsp.join_halves(weights[a], weights[b])) for a, b in pairs}
    homes = {tap: (register, half) for pair, register in registers.items() for half, tap in enumerate(pair)}

    def slide(first: Shape, count: int) -> list[loops.Var]:
        sums = [k.variable(loops.const(0, "int32")) for _ in range(count)]
        for offset, outputs in words.items():
            if min(outputs) >= count:
                continue
            seen = k.variable(replace(element(k, plane, (*_shifted(first, offset), 0)), lanes=2).bitcast("int32"))
            for output, total in enumerate(sums):
                if len(halves := outputs.get(output, {})) == 2:
                    k.assign(total, dsp.dot_halves(seen, registers[halves[0], halves[1]], total))
                elif halves:
                    [(half, tap)] = halves.items()
                    k.assign(total, dsp.fma_halves(seen, half, *homes[tap], total))
        return sums

    return slide
