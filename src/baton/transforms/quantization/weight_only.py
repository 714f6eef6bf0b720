"""Quantizing the weights alone, by blocks, which is what a model that is bound by memory gains from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from baton.base.dtypes import Array
from baton.ir import Call, Constant, Expr, const
from baton.ops.base import Movement
from baton.ops.binary import Add, Multiply
from baton.ops.matmul import Dense
from baton.ops.normalization import LayerNorm
from baton.ops.precision import ImplicitCast
from baton.ops.qnn.parameters import converted
from baton.ops.quantized_blocks import DequantizeBlocks
from baton.ops.shape import ExpandDims, Squeeze
from baton.ops.unary import Cast, Copy
from baton.transforms.quantization.block_rounding import BLOCK, Correlations, round_blocks, stored_bits
from baton.transforms.quantization.layers import FloatLayer, by_matrix
from baton.transforms.quantization.observing import Moments
from baton.transforms.quantization.recipes import Recipe, Tensors

_FURTHEST_NORM = 8  # Operators before the output layer.
_ERROR_OF_5_BITS = 1 / 20  # Of a weight, relative to the typical one.
_MOST_LOGIT_ERROR = 0.4  # Which adds up to about 4% to the perplexity.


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


def _gains(data: Expr) -> Array | None:
    """The constant factor for each feature, of the norm that `data` comes from."""
    for _ in range(_FURTHEST_NORM):
        if not isinstance(data, Call) or not data.args:
            return None
        for arg in data.args if isinstance(data.attrs, Multiply | LayerNorm) else ():
            if isinstance(arg, Constant) and arg.value.size == data.tensor_type.shape[-1]:
                return arg.value.astype(np.float64).ravel()
        is_bias = isinstance(data.attrs, Add) and isinstance(data.args[1], Constant)
        if not is_bias and not isinstance(data.attrs, Movement | Squeeze | ExpandDims | Cast | ImplicitCast | Copy):
            return None
        data = data.args[0]
    return None


def _blind_bits(layer: FloatLayer) -> int:
    """5 for an output layer whose logits can stand it, and else 8.

    A logit is off by the error of a weight times the length of the data. A norm's gains tell that length, if each
    feature is taken to be as large before the norm as its gain is: GPT-2 has a few that are huge in both ways.
    """
    if layer.is_table:
        return 5
    if (gains := _gains(layer.data)) is None or not gains.any():
        return 8
    length = np.sqrt(len(gains) * np.sum(gains**4) / np.sum(gains**2))
    sample = layer.matrix[:: len(layer.matrix) // 1024 + 1].astype(np.float64)
    return 5 if length * np.sqrt(np.mean(sample**2)) * _ERROR_OF_5_BITS <= _MOST_LOGIT_ERROR else 8


def block_recipes(layers: Iterable[FloatLayer], fewest: int, moments: Mapping[FloatLayer, Moments]) -> Iterator[Recipe]:
    """The layers that have one matrix, such as a table and the output layer that is tied to it, go on sharing it.

    Such a table keeps more bits, unless the samples tell how the layer's inputs are correlated. A few directions hold
    most of those, and at 4 bits this one layer would add a tenth or more to the perplexity.
    """
    for group in by_matrix(layers):
        seen, matrix = [moments[each] for each in group if each in moments and moments[each].count], group[0].matrix
        products, rows = np.sum([each.products for each in seen], axis=0), sum(each.count for each in seen)
        is_tied = len({layer.is_table for layer in group}) > 1
        bits = max(fewest, *map(_blind_bits, group)) if is_tied and rows < matrix.shape[1] else fewest
        codes, scales = round_blocks(matrix, bits, Correlations(products, rows) if rows else None)
        operands = Constant(codes), Constant(scales), const(2 ** (stored_bits(bits) - 1), "uint8")
        shared = DequantizeBlocks(stored_bits(bits), matrix.shape[1], rounds_data=True)(*operands)
        yield from (Blocked(layer, layer.call, shared) for layer in group)
