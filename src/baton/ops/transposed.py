"""Transposed convolutions, which are the gradient of a convolution for its data.

They are ordinary convolutions of rearranged operands. With a stride of `s`, the taps whose numbers agree modulo `s`
form a phase: they all write to the same every `s`-th output. So each phase is a convolution of stride 1, and the
results are interleaved. Nothing is multiplied by the zeros that the textbook inserts between the inputs.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.base import dims
from baton.base.dims import Shape, Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ops.base import Gradients, Operator, as_tuple, replaced, require_rank, type_of
from baton.ops.convolution import CONVOLUTIONS, Filtering
from baton.ops.indexing import Take, read_padded
from baton.ops.layouts import convert
from baton.ops.padding import Pad
from baton.ops.shape import reshape, transpose
from baton.ops.slicing import concatenate, windows
from baton.ops.window import Window

_ORDER = """data weight strides padding dilation groups channels kernel_size
    data_layout kernel_layout out_layout output_padding out_dtype"""


@operator("baton.interleave", Fusion.INJECTIVE)
class Interleave(Operator):
    """[images, *positions, groups, *phases, channels] to [images, *size, groups, channels].

    On each axis, an element goes to `position * stride + phase * dilation - before`. Zeros fill the rest.
    """

    size: Shape
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    before: Shape

    def infer(self, data: TensorType) -> TensorType:
        rank = len(self.size)
        require_rank("data", data, 2 * rank + 3, exactly=True)
        return TensorType((data.shape[0], *self.size, data.shape[rank + 1], data.shape[-1]), data.dtype)

    def compute(self, x: te.Tensor) -> te.Tensor:
        def element(image: Size, *rest: Size) -> loops.Expr:
            *spatial, group, channel = rest
            positions, phases, reached = [], [], loops.const(True, "bool")
            for index, stride, step, before in zip(spatial, self.strides, self.dilation, self.before, strict=True):
                common = math.gcd(stride, step)
                period = stride // common
                phases.append((index + before) // common * pow(step // common, -1, period) % period)
                positions.append((index + before - phases[-1] * step) // stride)
                reached &= loops.less((index + before) % common, 1)
            return te.if_then_else(reached, read_padded(x, (image, *positions, group, *phases, channel), 0), 0)

        return te.compute(self.infer(type_of(x)).shape, element)

    def reference(self, x: Array) -> Array:
        result, rank = np.zeros(self.infer(type_of(x)).concrete_shape, x.dtype), len(self.size)
        for phase in np.ndindex(*x.shape[rank + 2 : -1]):
            part, targets = x[(..., *phase, slice(None))], []
            for axis, start in enumerate(np.multiply(phase, self.dilation) - np.array(self.before), 1):
                target = start + self.strides[axis - 1] * np.arange(x.shape[axis])
                kept = (target >= 0) & (target < result.shape[axis])
                part = part.compress(kept, axis)
                targets.append(target[kept])
            result[(slice(None), *np.ix_(*targets))] = part
        return result

    def gradient(self, x: Expr, *, out: Expr, grad: Expr) -> Gradients:
        shape, rank = x.tensor_type.shape, len(self.size)
        for i in reversed(range(rank)):  # A position outside the result reads the zero at either end.
            widths = replaced([(0, 0)] * grad.tensor_type.rank, 1 + i, (1, 1))
            padded, counts = Pad(widths)(grad, const(0, x.tensor_type.dtype)), (shape[1 + i], shape[rank + 2 + i])
            grad = windows(padded, 1 + i, *counts, self.strides[i], self.dilation[i], 1 - self.before[i])
        groups = 2 * rank + 1
        return [transpose(grad, (0, *range(1, groups, 2), groups, *range(2, groups, 2), groups + 1))]


def _phases(taps: int, period: int) -> list[Array]:
    """The tap numbers as [window, phases] tables, last tap first: one table for each length that a phase can have."""
    whole, longer = divmod(taps, period)
    tables = [
        np.arange(length)[::-1, None] * period + np.arange(first, stop)
        for length, first, stop in [(whole + 1, 0, longer), (whole, longer, period)]
    ]
    return [table for table in tables if table.size]


class TransposedConvolution(Filtering):
    """The gradient of a convolution for its data. `output_padding` adds to the end of each spatial axis."""

    grouped = "I"
    output_padding: Any = 0

    def normalize(self) -> dict[str, Any]:
        extra = as_tuple(self.output_padding, self.rank)
        return super().normalize() | {"output_padding": extra[: self.rank] if len(set(extra)) == 1 else extra}

    def channels_of(self, data: Shape, weight: Shape) -> tuple[Size, Size]:
        *_, inputs, outputs = self.plain_weight_shape(weight)
        return inputs, outputs * self.groups

    def spatial_shape(self, window: Window, spatial: Shape) -> Shape:
        if len(self.output_padding) != self.rank:
            raise OpError(f"output_padding has {len(self.output_padding)} entries, and needs {self.rank}")
        if not all(dims.at_least(size, 1) for size in spatial):
            raise OpError("a spatial axis of data is empty")
        parts = zip(window.reach(spatial), self.output_padding, window.before, window.after, strict=True)
        shape = tuple(size + extra - before - after for size, extra, before, after in parts)
        if not all(dims.at_least(size, 0) for size in shape):
            raise OpError(f"the padding removes more than there is, and leaves {dims.format_shape(shape)}")
        return shape

    def expand(self, data: Expr, weight: Expr) -> Expr:
        window, shape = self.window(weight.tensor_type.shape), self.plain_weight_shape(weight.tensor_type.shape)
        x = convert(data, self.data_layout, self.plain_data)
        size = self.spatial_shape(window, x.tensor_type.shape[1:-1])
        taps = reshape(
            self.plain_weight(weight, shape), (math.prod(window.size), self.groups, shape[-2] // self.groups, shape[-1])
        )
        periods = [s // math.gcd(s, d) for s, d in zip(self.strides, self.dilation, strict=True)]
        tables = list(map(_phases, window.size, periods))
        steps = [d // math.gcd(s, d) for s, d in zip(self.strides, self.dilation, strict=True)]
        reach = [(len(axis[0]) - 1) * step for axis, step in zip(tables, steps, strict=True)]

        def phases(chosen: list[Array], trimmed: Sequence[Size]) -> Expr:
            """All the phases whose tables start with `chosen`, less `trimmed` positions at each side."""
            if (axis := len(chosen)) < self.rank:
                return concatenate([phases([*chosen, table], trimmed) for table in tables[axis]], self.rank + 2 + axis)
            before = [(len(table) - 1) * step for table, step in zip(chosen, steps, strict=True)]
            padding = [full - cut for full, cut in zip([*before, *reach], trimmed, strict=True)]
            return self._convolve(x, taps, window.size, chosen, steps, padding)

        cuts = [
            *window.before,
            *(after - extra for after, extra in zip(window.after, self.output_padding, strict=True)),
        ]
        if set(self.strides) == {1} and all(dims.nonnegative(r - cut) for r, cut in zip(reach * 2, cuts, strict=True)):
            result = phases([], cuts)
        else:
            result = Interleave(size, self.strides, self.dilation, window.before)(phases([], [0] * len(cuts)))
        result = reshape(result, (x.tensor_type.shape[0], *size, shape[-1] * self.groups))
        return convert(result, self.plain_data, self.result_layout)

    def _convolve(
        self, x: Expr, taps: Expr, size: Sequence[int], tables: list[Array], steps: list[int], padding: list[Size]
    ) -> Expr:
        """The phases in `tables` as one convolution, with the result laid out as `Interleave` takes it."""
        rank, (_, groups, inputs, outputs) = self.rank, taps.tensor_type.shape
        window, phases = zip(*(table.shape for table in tables), strict=True)
        numbers = np.zeros((), np.int64)  # [window, phases] for each axis in turn.
        for table, extent in zip(tables, size, strict=True):
            numbers = np.add.outer(numbers * extent, table)
        axes = (*range(0, 2 * rank, 2), 2 * rank + 1, 2 * rank, *range(1, 2 * rank, 2), 2 * rank + 2)
        weight = transpose(Take(0)(taps, const(numbers, "int64")), axes)
        conv = CONVOLUTIONS[rank](
            padding=padding,
            dilation=steps,
            groups=self.groups,
            data_layout=self.plain_data,
            kernel_layout=self.plain_kernel,
            out_dtype=self.out_dtype,
        )
        result = conv(x, reshape(weight, (*window, inputs, groups * math.prod(phases) * outputs)))
        return reshape(result, (*result.tensor_type.shape[:-1], groups, *phases, outputs))

    def flops(self, result: TensorType, data: TensorType, weight: TensorType) -> Size:
        *size, _, outputs = self.plain_weight_shape(weight.shape)
        return 2 * data.size * dims.product(size) * outputs


@operator("nn.conv1d_transpose", order=_ORDER)
class Conv1DTranspose(TransposedConvolution):
    rank = 1
    strides: Any = (1,)
    padding: Any = (0, 0)
    dilation: Any = (1,)
    output_padding: Any = (0,)
    data_layout: str = "NCW"
    kernel_layout: str = "IOW"


@operator("nn.conv2d_transpose", order=_ORDER)
class Conv2DTranspose(TransposedConvolution):
    rank = 2
    strides: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    dilation: Any = (1, 1)
    output_padding: Any = (0, 0)
    data_layout: str = "NCHW"
    kernel_layout: str = "IOHW"


@operator("nn.conv3d_transpose", order=_ORDER)
class Conv3DTranspose(TransposedConvolution):
    rank = 3
    strides: Any = (1, 1, 1)
    padding: Any = (0, 0, 0, 0, 0, 0)
    dilation: Any = (1, 1, 1)
    output_padding: Any = (0, 0, 0)
    data_layout: str = "NCDHW"
    kernel_layout: str = "IODHW"
