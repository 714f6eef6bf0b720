"""How the templates for C read their data, and the rows of an int8 product as bytes in memory."""

import math
from dataclasses import replace

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.algorithms.unrolling import unrolled
from baton.compiler.kernels.product.operator import Product
from baton.ir import loops, te
from baton.ir.loops import dsp
from baton.ir.te.autoschedule import lanes_along, materialize
from baton.ir.te.kernel import KernelBuilder
from baton.ir.te.rewriting import walk
from baton.ops.window import Window

_MOST_MOVES = 12  # That are written out.
_CHEAP_OPERATIONS = 3


def readable(k: KernelBuilder, data: te.Tensor, window: Window) -> te.Tensor:
    """`data`, in memory if it is costly to compute and the windows overlap."""
    if all(stride >= span for stride, span in zip(window.strides, window.span, strict=True)):
        return data
    element = k.inline(data[[dims.Symbol.fresh("probe", size) for size in data.shape]], {})
    steps = [node.operation for node in walk(element) if isinstance(node, loops.Apply) and node.operation != "cast"]
    is_cheap = len(steps) <= _CHEAP_OPERATIONS and {*steps} <= {"add", "sub", "mul", "min", "max", "and", "xor"}
    return data if is_cheap else materialize(k, data)


def element(k: KernelBuilder, tensor: te.Tensor, indices: Shape) -> loops.Load:
    load = k.inline(tensor[indices], {})
    assert isinstance(load, loops.Load)
    return load


def _probed(k: KernelBuilder, data: te.Tensor) -> tuple[list[dims.Symbol], loops.Expr]:
    axes = [dims.Symbol.fresh("probe", size) for size in data.shape]
    return axes, k.inline(data[[0 if axis.extent == 1 else axis for axis in axes]], {})


def channel_lanes(k: KernelBuilder, data: te.Tensor) -> int:
    """How many neighbouring channels to compute at once."""
    axes, sample = _probed(k, data)
    return lanes_along(k, sample, axes[-1])


def strides(k: KernelBuilder, data: te.Tensor) -> list[Size | None]:
    """How far apart in memory the neighbours along each axis are, where they are evenly spaced."""
    axes, load = _probed(k, data)
    if not isinstance(load, loops.Load):
        return [None] * len(axes)
    dense = [dims.product(data.shape[i + 1 :]) for i in range(len(axes))]
    return [dense[i] if axis.extent == 1 else dims.coefficient(load.offset, axis) for i, axis in enumerate(axes)]


class Rows:
    """Rows where they lie, or else gathered from their windows.

    A row is read `step` bytes at a time, and `slots` rows at once. What follows its end may be anything.
    """

    def __init__(self, k: KernelBuilder, attrs: Product, data: te.Tensor, fill: te.Tensor, step: int, slots: int):
        self._k, self._window, self._fill = k, attrs.window, k.inline(fill[()], {})
        self._data = readable(k, data, self._window) if attrs.kernel_size else data
        self._pixels, self._inputs = attrs.result_shape(data.shape)[:-1], estimate(data.shape[-1]) // attrs.groups
        depth = self._inputs * math.prod(attrs.kernel_size)
        *_, across, along = [None, *strides(k, self._data)]
        self._is_dense = along == 1
        self._merges = self._is_dense and across == self._inputs and attrs.dilation[-1:] == (1,)
        self._widths = [width for width in (16, 4, 1) if width <= max(step, 4)]
        in_place = self._is_dense and depth == self._inputs and not any(attrs.padding) and depth % step == 0
        self._patches = None if in_place else k.scratch([slots, -(-depth // step) * step], "int8")

    def _place(self, row: Size) -> tuple[Shape, Shape]:
        """The leading indices, and the position of the window."""
        indices, split = dims.unflatten(row, self._pixels), len(self._pixels) - len(self._window.size)
        return indices[:split], indices[split:]

    def at(self, group: Size, row: Size, slot: Size, byte: Size) -> loops.Load:
        """An element of a row that has been fetched."""
        if self._patches is not None:
            return element(self._k, self._patches, (slot, byte))
        image, output = self._place(row)
        position = self._window.position(output, [0] * len(output))
        return element(self._k, self._data, (*image, *position, group * self._inputs + byte))

    def fetch(self, group: Size, row: Size, slot: Size) -> None:
        if self._patches is None:
            return
        k, window = self._k, self._window
        image, output = self._place(row)
        inside, firsts, counts = loops.const(True, "bool"), [], []
        corner, sizes = window.position(output, [0] * len(output)), self._data.shape[len(image) : -1]
        for start, size, taps, gap in zip(corner, sizes, window.size, window.dilation, strict=True):
            inside &= loops.less(-1, start) & loops.less(start + (taps - 1) * gap, size)
            firsts.append(dims.maximum(dims.ceildiv(-start, gap), 0))
            counts.append(dims.minimum(dims.ceildiv(size - start, gap), taps) - firsts[-1])

        def copy(tap: Shape, count: int) -> None:
            source = (*image, *window.position(output, tap), group * self._inputs)
            self._copy((slot, dims.flatten(tap, window.size) * self._inputs), source, count)

        for is_inside in k.either(inside if any(window.padding) else loops.const(True, "bool")):
            if is_inside:
                merged = window.size[-1] if self._merges else 1
                starts, run = (*window.size[:-1], 1) if self._merges else window.size, merged * self._inputs
                for tap in k.grid(starts, _MOST_MOVES // (-(-run // self._widths[0]) if self._is_dense else run)):
                    copy(tap, run)
            else:
                self._copy((slot, 0), None, estimate(self._patches.shape[-1]))
                for tap in k.grid([dims.maximum(count, 0) for count in counts]):
                    copy(tuple(first + i for first, i in zip(firsts, tap, strict=True)), self._inputs)

    def _copy(self, target: Shape, source: Shape | None, count: int) -> None:
        """With no `source`, it pads."""
        k, done = self._k, 0
        assert self._patches is not None
        buffer, start = k.address(self._patches, target)
        if source is not None and not self._is_dense:
            lanes = channel_lanes(k, self._data) if count % dsp.LANES == 0 else 1
            for i in k.vectors(count, lanes, 3):
                k.store(buffer, start + i, self._data[(*source[:-1], source[-1] + i)])
            return
        first = None if source is None else element(k, self._data, source)
        for width in self._widths:
            moves = (count - done) // width
            for move in unrolled(k, moves, _MOST_MOVES):
                offset = done + move * width
                value = replace(first, lanes=width, offset=first.offset + offset) if first else self._fill
                if width == 4:
                    word = value.bitcast("int32") if first else value.astype("uint8").astype("int32") * 0x01010101
                    value = word.bitcast("int8")
                k.emit(loops.Store(buffer, start + offset, value, width))
            done += moves * width
