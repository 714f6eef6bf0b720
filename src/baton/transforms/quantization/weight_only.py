"""Quantizing the weights alone, by blocks, which is what a model that is bound by memory gains from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from baton.ir import Constant, Expr, const
from baton.ops.matmul import Dense
from baton.ops.qnn.parameters import converted
from baton.ops.quantized_blocks import DequantizeBlocks
from baton.transforms.quantization.block_rounding import BLOCK, Correlations, round_blocks, stored_bits
from baton.transforms.quantization.layers import FloatLayer, by_matrix
from baton.transforms.quantization.observing import Moments
from baton.transforms.quantization.recipes import Recipe, Tensors


@dataclass(frozen=True, eq=False)
class Blocked(Recipe):
    matrix: Expr

    def build(self, data: Expr, tensors: Tensors) -> Expr:
        if not self.layer.is_table:
            return self.layer.with_own_rank(Dense()(converted(data, "float32"), self.matrix))
        rows: Expr = self.layer.call.attrs(self.matrix, data)
        return rows


def objection(layer: FloatLayer) -> str:
    if layer.is_convolution:
        return "a convolution is quantized only together with its data"
    return f"its rows are shorter than a block of {BLOCK}" if layer.matrix.shape[1] < BLOCK else ""


def block_recipes(layers: Iterable[FloatLayer], fewest: int, moments: Mapping[FloatLayer, Moments]) -> Iterator[Recipe]:
    """The layers that have one matrix, such as a table and the output layer that is tied to it, go on sharing it.

    Such a table keeps at least 5 bits, unless the samples tell how the layer's inputs are correlated. A few
    directions hold most of those, and at 4 bits this one layer would add a tenth or more to the perplexity.
    """
    for group in by_matrix(layers):
        seen, matrix = [moments[each] for each in group if each in moments and moments[each].count], group[0].matrix
        products, rows = np.sum([each.products for each in seen], axis=0), sum(each.count for each in seen)
        is_tied = len({layer.is_table for layer in group}) > 1
        bits = max(fewest, 5) if is_tied and rows < matrix.shape[1] else fewest
        codes, scales = round_blocks(matrix, bits, Correlations(products, rows) if rows else None)
        operands = Constant(codes), Constant(scales), const(2 ** (stored_bits(bits) - 1), "uint8")
        shared = DequantizeBlocks(stored_bits(bits), matrix.shape[1], rounds_data=True)(*operands)
        yield from (Blocked(layer, layer.call, shared) for layer in group)
