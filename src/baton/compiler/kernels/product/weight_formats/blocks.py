"""Weights that are quantized by blocks along K. The tensors are panels of words, of scales, and of zero points.

A word holds the codes of 4, 8 or 16 steps of one column. A shift and a mask leave four neighbours in its four bytes:

    bits    0    4    8    12   16   20   24   28
    step    0    4    1    5    2    6    3    7

One zero point that serves all the blocks is a scalar.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from baton.base import dims
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.parts import WEIGHT_FORMATS, MicroKernel, Panel, WeightFormat
from baton.ir import Constant, Expr, loops, te
from baton.ops.packed import PackPanels, unpack
from baton.ops.quantized_blocks import BlockMatrix

_QUAD = 4  # The steps that one shift and mask give.


class Blocks(WeightFormat):
    bits: ClassVar[int]
    decoding = 5
    unroll = 8  # So that the shifts within a word are constants.

    @staticmethod
    def of(matrix: BlockMatrix) -> "Blocks":
        found = WEIGHT_FORMATS[f"blocks{matrix.bits}"]
        assert isinstance(found, Blocks)
        return found

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def _mask(self) -> int:
        return (1 << self.bits) - 1

    def suits(self, layer: Layer, microkernel: MicroKernel) -> bool:
        return microkernel.group == 1 and layer.blocks is not None and layer.blocks.bits == self.bits

    def bytes_per_weight(self, layer: Layer) -> float:
        assert layer.blocks
        return self.bits / 8 + 2 / layer.blocks.block_size

    def pack(self, matrices: Expr, nr: int, microkernel: MicroKernel) -> Sequence[Expr]:
        matrix = BlockMatrix.of_transpose(matrices)
        assert matrix
        words = self._interleaved(np.ascontiguousarray(matrix.codes).reshape(len(matrix.codes), -1).view("<u4"))
        return [
            PackPanels(nr)(Constant(each.T)) if each.ndim else Constant(each) for each in (words, *matrix.parameters)
        ]

    def _interleaved(self, words: Array) -> Array:
        """From words whose codes lie in order."""
        result = np.zeros_like(words)
        for step in range(self.per_word) if self.bits < 8 else ():
            result |= (words >> step * self.bits & self._mask) << dims.evaluate(self._shift(step), {})
        return result if self.bits < 8 else words

    def _shift(self, step: Size) -> Size:
        return step % _QUAD * 8 + step % self.per_word // _QUAD * self.bits

    def unpack(self, arrays: Sequence[Array], columns: Size) -> Array:
        words = unpack(arrays[0], columns)
        codes = np.stack([words >> self._shift(step) & self._mask for step in range(self.per_word)], 1)
        scales, zero_points = (np.float32(unpack(each, columns)[:, None] if each.ndim else each) for each in arrays[1:])
        steps = codes.reshape(len(np.atleast_1d(scales)), -1, words.shape[1]).astype(np.float32) - zero_points
        return np.asarray(steps * scales).reshape(-1, words.shape[1])

    def row(self, step: Size) -> Size:
        return step // self.per_word

    def block_size(self, tensors: Sequence[te.Tensor]) -> int:
        return estimate(tensors[0].shape[-2]) * self.per_word // estimate(tensors[1].shape[-2])

    def scale(self, panel: Panel, step: Size, column: Size) -> loops.Expr:
        return self._parameter(panel, 1, step, column)

    def zero_point(self, panel: Panel, step: Size, column: Size) -> loops.Expr:
        return self._parameter(panel, 2, step, column)

    def _parameter(self, panel: Panel, number: int, step: Size, column: Size) -> loops.Expr:
        tensor = panel.tensors[number]
        indices = (*panel.index, step // self.block_size(panel.tensors), column) if tensor.ndim else ()
        return tensor[indices].astype("float32")

    def quad(self, word: loops.Expr, number: Size) -> loops.Expr:
        """The codes of four steps, one to a byte."""
        return word >> loops.const(number * self.bits, "uint32") & self._mask * 0x01010101

    def load(self, panel: Panel, step: Size, column: Size) -> loops.Expr:
        code = super().load(panel, step, column) >> loops.const(self._shift(step), "uint32") & self._mask
        steps = code.bitcast("int32").astype("float32") - self.zero_point(panel, step, column)
        return steps * self.scale(panel, step, column)


class Blocks2(Blocks):
    name, bits = "blocks2", 2


class Blocks4(Blocks):
    name, bits = "blocks4", 4


class Blocks8(Blocks):
    name, bits = "blocks8", 8
