"""Weights that are quantized by blocks along K. The tensors are panels of words, of scales, and of zero points.

A word holds the codes of several steps of one column. A shift and a mask leave a quad: four neighbours in four bytes.

    bit     0    4    8    12   16   20   24   28
    step    0    4    1    5    2    6    3    7

Codes of 5 bits lie in two planes: four such words, and then one with the highest bit of each of their 32 steps.
One zero point that serves all the blocks is a scalar.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any, ClassVar

import numpy as np

from baton.base import dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.narrowing import narrowed
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.parts import WEIGHT_FORMATS, MicroKernel, Panel, WeightFormat
from baton.ir import Constant, Expr, loops, te
from baton.ops.packed import PackPanels, unpack
from baton.ops.quantized_blocks import BlockMatrix, collapsed, unpack_bits

_QUAD, _WORD_BITS = 4, 32


def _mask(bits: int) -> int:
    """The lowest `bits` of each byte."""
    return ((1 << bits) - 1) * 0x01010101


class Blocks(WeightFormat):
    planes: ClassVar[tuple[int, ...]]  # The bits of a code that each holds, from the lowest on.
    decoding = 5
    unroll = 8  # So that the shifts within a word are constants.

    @staticmethod
    def of(matrix: BlockMatrix) -> "Blocks":
        """Files have no 5 bits, so such codes come as bytes."""
        may_shrink = matrix.bits == 8 and matrix.block_size % 32 == 0 and matrix.zero_points.dtype.kind in "iu"
        has_five = may_shrink and np.ptp(matrix.codes[0]) < 32 and np.ptp(matrix.codes) < 32
        found = WEIGHT_FORMATS[f"blocks{5 if has_five else matrix.bits}"]
        assert isinstance(found, Blocks)
        return found

    @property
    def bits(self) -> int:
        return sum(self.planes)

    @property
    def _period(self) -> tuple[int, int]:
        """The steps, and the words, after which the layout repeats."""
        return _WORD_BITS // self.planes[-1], self.bits // self.planes[-1]

    def suits(self, layer: Layer, microkernel: MicroKernel) -> bool:
        return microkernel.group == 1 and layer.blocks is not None and Blocks.of(layer.blocks) is self

    def bytes_per_weight(self, layer: Layer) -> float:
        assert layer.blocks
        return self.bits / 8 + 2 / layer.blocks.block_size

    def pack(self, matrices: Expr, nr: int, microkernel: MicroKernel) -> Sequence[Expr]:
        matrix = BlockMatrix.of_transpose(matrices)
        assert matrix
        codes, zero_points = matrix.codes.reshape(len(matrix.codes), -1), collapsed(matrix.zero_points)
        if self.bits < matrix.bits:
            codes, zero_points = codes - codes.min(), np.asarray(zero_points.astype(np.float32) - codes.min())
        scales = narrowed(matrix.scales, ("bfloat16", "float16"))
        tensors = self._words(unpack_bits(codes, matrix.bits)), scales, narrowed(zero_points, ("uint8", *dtypes.HALVES))
        return [PackPanels(nr)(Constant(each.T)) if each.ndim else Constant(each) for each in tensors]

    def _words(self, codes: Array) -> Array:
        """For a row of bytes for each column."""
        quads, words = np.ascontiguousarray(codes).view("<u4").reshape(len(codes), -1, self._period[0] // _QUAD), []
        for plane, width in enumerate(self.planes):
            parts, count = quads >> sum(self.planes[:plane]) & _mask(width), 8 // width
            words.append(reduce(or_, (parts[..., number::count] << number * width for number in range(count))))
        return np.concatenate(words, -1).reshape(len(codes), -1)

    def _quad(self, shifted: Callable[[Size, Size], Any], step: Size) -> Any:
        """`shifted(row, bits)` is a word of the period, shifted right. `step` counts within the period."""
        parts = []
        for plane, width in enumerate(self.planes):
            below, per_word = sum(self.planes[:plane]), _WORD_BITS // width
            word = shifted(below // self.planes[-1] + step // per_word, step % per_word // _QUAD * width)
            parts.append((word & _mask(width)) << below)
        return reduce(or_, parts)

    def unpack(self, arrays: Sequence[Array], columns: Size) -> Array:
        words, (steps, rows) = unpack(arrays[0], columns), self._period
        quads = [self._quad(lambda row, bits: words[row::rows] >> bits, step) for step in range(0, steps, _QUAD)]
        codes = np.stack([quad >> 8 * byte & 0xFF for quad in quads for byte in range(_QUAD)], 1).astype(np.float32)
        scales, zero_points = (np.float32(unpack(each, columns)[:, None] if each.ndim else each) for each in arrays[1:])
        values = (codes.reshape(len(np.atleast_1d(scales)), -1, words.shape[1]) - zero_points) * scales
        return np.asarray(values).reshape(-1, words.shape[1])

    def row(self, step: Size) -> Size:
        """The first of its period."""
        steps, rows = self._period
        return step // steps * rows

    def block_size(self, tensors: Sequence[te.Tensor]) -> int:
        return estimate(tensors[0].shape[-2]) * _WORD_BITS // self.bits // estimate(tensors[1].shape[-2])

    def scale(self, panel: Panel, step: Size, column: Size) -> loops.Expr:
        return self._parameter(panel, 1, step, column)

    def zero_point(self, panel: Panel, step: Size, column: Size) -> loops.Expr:
        return self._parameter(panel, 2, step, column)

    def _parameter(self, panel: Panel, number: int, step: Size, column: Size) -> loops.Expr:
        tensor = panel.tensors[number]
        indices = (*panel.index, step // self.block_size(panel.tensors), column) if tensor.ndim else ()
        return tensor[indices].astype("float32")

    def quad(self, panel: Panel, step: Size, column: Size) -> loops.Expr:
        """The one that holds `step`."""

        def shifted(row: Size, bits: Size) -> loops.Expr:
            return panel.tensors[0][*panel.index, self.row(step) + row, column] >> loops.const(bits, "uint32")

        codes: loops.Expr = self._quad(shifted, step % self._period[0])
        return codes

    def load(self, panel: Panel, step: Size, column: Size) -> loops.Expr:
        code = self.quad(panel, step, column) >> loops.const(step % _QUAD * 8, "uint32") & 0xFF
        steps = code.bitcast("int32").astype("float32") - self.zero_point(panel, step, column)
        return steps * self.scale(panel, step, column)


class Blocks2(Blocks):
    name, planes = "blocks2", (2,)


class Blocks4(Blocks):
    name, planes = "blocks4", (4,)


class Blocks5(Blocks):
    name, planes = "blocks5", (4, 1)


class Blocks8(Blocks):
    name, planes = "blocks8", (8,)
