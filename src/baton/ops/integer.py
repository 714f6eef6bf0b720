"""What the compiler makes of quantized graphs: products of 8-bit integers, laid out for dot-product instructions.

Such an instruction takes several steps along the depth at once, so the weights of those steps lie together in a word.
"""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from baton import dims, dtypes, loops, te
from baton.dims import Shape, Size
from baton.dtypes import Array
from baton.ir import Fusion, TensorType, operator
from baton.ops.base import Operator, broadcast, common_dtype, require_rank, type_of
from baton.ops.convolution import convolve
from baton.ops.elementwise import Elementwise
from baton.ops.indexing import read_padded
from baton.ops.matmul import BatchMatmul, exact
from baton.ops.packed import PreparedConv, unpack
from baton.ops.qnn.rounding import RoundToInteger

DEEPEST_SUM = 2**31 // 255**2  # More products of bytes than this could overflow int32.
_ROUNDER = 1.5 * 2**23  # Adding it leaves a float32 no bits for a fraction.


@operator("baton.scale_steps", Fusion.BROADCAST)
class ScaleSteps(Elementwise):
    """`(data - zero_point) * scale` in float32: `qnn.dequantize`, with parameters that broadcast."""

    def infer(self, data: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        common_dtype(data, accepted=dtypes.INTEGERS)
        common_dtype(zero_point, accepted=("int32",))
        shape = broadcast(data.shape, scale.shape, zero_point.shape)
        return TensorType(shape, common_dtype(scale, accepted=("float32",)))

    def scalar(self, x: loops.Expr, scale: loops.Expr, zero_point: loops.Expr) -> loops.Expr:
        return (x.astype("int32") - zero_point).astype("float32") * scale

    def array(self, x: Array, scale: Array, zero_point: Array) -> Any:
        return (x.astype(np.int32) - zero_point).astype(np.float32) * scale


@operator("baton.snap_steps", Fusion.ELEMWISE)
class SnapSteps(Elementwise):
    """The nearest whole number from `low` to `high`, still as a float. Ties go to even, and a NaN gives `low`."""

    low: int
    high: int

    def infer(self, steps: TensorType) -> TensorType:
        return TensorType(steps.shape, common_dtype(steps, accepted=("float32",)))

    def scalar(self, steps: loops.Expr) -> loops.Expr:
        steps = loops.select(steps > self.low, steps, self.low)
        return loops.select(steps < self.high, steps, self.high) + _ROUNDER - _ROUNDER

    def array(self, steps: Array) -> Any:
        whole = RoundToInteger("int32", "TOEVEN").array(steps, np.zeros((), np.int32))
        return np.clip(whole, self.low, self.high)


@operator("baton.look_up", Fusion.BROADCAST)
class LookUp(Operator):
    """`table[keys - low]`, for whole keys that are in range. Unlike `take`, it can follow a product."""

    low: int

    def infer(self, keys: TensorType, table: TensorType) -> TensorType:
        require_rank("table", table, 1, exactly=True)
        return TensorType(keys.shape, table.dtype)

    def compute(self, keys: te.Tensor, table: te.Tensor) -> te.Tensor:
        return te.compute(keys.shape, lambda *i: table[keys[i].astype("int32") - self.low])

    def reference(self, keys: Array, table: Array) -> Array:
        return np.asarray(table[keys.astype(np.int32) - self.low])


@operator("baton.pack_words", Fusion.INJECTIVE)
class PackWords(Operator):
    """int8 [..., depth, columns] to words of `group` rows each, the first in the lowest bits. Zeros fill the last."""

    group: int

    def infer(self, data: TensorType) -> TensorType:
        common_dtype(data, accepted=("int8",))
        *batch, depth, columns = data.shape
        return TensorType((*batch, dims.ceildiv(depth, self.group), columns), f"int{8 * self.group}")

    def compute(self, x: te.Tensor) -> te.Tensor:
        result = self.infer(type_of(x))

        def word(*i: Size) -> loops.Expr:
            parts = (read_padded(x, (*i[:-2], i[-2] * self.group + n, i[-1]), 0) for n in range(self.group))
            return reduce(or_, (part.astype("uint8").astype(result.dtype) << 8 * n for n, part in enumerate(parts)))

        return te.compute(result.shape, word)

    def reference(self, x: Array) -> Array:
        *batch, words, columns = self.infer(type_of(x)).concrete_shape
        x = np.pad(x, [*[(0, 0)] * len(batch), (0, -x.shape[-2] % self.group), (0, 0)])
        grouped = x.reshape(*batch, words, self.group, columns).swapaxes(-1, -2)
        return np.ascontiguousarray(grouped).view(f"<i{self.group}")[..., 0]


def _unpack_words(words: Array, depth: int) -> Array:
    *batch, count, columns = words.shape
    parts = words.astype(words.dtype.newbyteorder("<"), order="C").view(np.int8)
    parts = parts.reshape(*batch, count, columns, words.itemsize).swapaxes(-1, -2)
    return parts.reshape(*batch, count * words.itemsize, columns)[..., :depth, :]


@operator("baton.dot_matmul", Fusion.OUT_ELEMWISE_FUSABLE)
class DotMatmul(Operator):
    """`data` times panels of words. It is 8-bit for words of four, and int16 for words of two.

    `small_weights` promises that the first two of a word, and the last two, add up to at most 128 either way.
    """

    units: Size
    small_weights: bool = False

    def infer(self, data: TensorType, panels: TensorType) -> TensorType:
        matrix = TensorType((*panels.shape[:-3], data.shape[-1], self.units), "int8")
        return BatchMatmul("int32", transpose_b=False).infer(data, matrix)

    def reference(self, x: Array, panels: Array) -> Array:
        return BatchMatmul(transpose_b=False).reference(x, _unpack_words(unpack(panels, self.units), x.shape[-1]))

    def flops(self, result: TensorType, data: TensorType, panels: TensorType) -> Size:
        return 2 * result.size * data.shape[-1]


class _IntegerConv(PreparedConv):
    """The scalar `zero_point`, of the data's type, is what the padding holds."""

    def infer(self, data: TensorType, weight: TensorType, zero_point: TensorType) -> TensorType:  # type: ignore[override]
        common_dtype(data, zero_point)
        return TensorType(super().infer(data, weight).shape, "int32")


@operator("baton.dot_conv")
class DotConv(_IntegerConv):
    """`weight` holds the panels of words of each group. The zero point is not subtracted."""

    small_weights: bool = False

    def depth(self, inputs: Size, group: int) -> Shape:
        """The window and the inputs of a group, as runs of neighbours in memory. Each run starts a word."""
        if inputs % group != 0 and self.groups == self.dilation[-1] == 1:
            return (*self.kernel_size[:-1], 1, self.kernel_size[-1] * inputs)
        return (*self.kernel_size, inputs)

    def reference(self, x: Array, panels: Array, zero_point: Array) -> Array:
        inputs, words = (
            x.shape[-1] // self.groups,
            np.concatenate(list(unpack(panels, self.channels // self.groups)), -1),
        )
        *taps, run = TensorType(self.depth(inputs, panels.itemsize)).concrete_shape
        runs = _unpack_words(words.reshape(*taps, -(-run // panels.itemsize), words.shape[-1]), run)
        weight = exact(runs).reshape(*self.kernel_size, inputs, words.shape[-1])
        centered = convolve(exact(x) - zero_point, weight, self.window, self.groups)
        return np.asarray(centered + zero_point * weight.sum(tuple(range(weight.ndim - 1))))


@operator("baton.dot_winograd_conv")
class DotWinogradConv(DotConv):
    """For 8-bit data and words of two, a 3 x 3 window, one group, no stride or dilation, and results below 2**25."""


@operator("baton.integer_depthwise_conv")
class IntegerDepthwiseConv(_IntegerConv):
    """`baton.depthwise_conv` of the 8-bit `data` less its zero point. No weight may be larger than 255."""

    def reference(self, x: Array, weight: Array, zero_point: Array) -> Array:
        return convolve(exact(x) - zero_point, weight, self.window, self.groups)
