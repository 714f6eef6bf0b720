"""8-bit weights for a dot product: those of one step lie together in a word."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.parts import WEIGHT_FORMATS, MicroKernel, Panel, WeightFormat
from baton.ir import Expr, Fusion, TensorType, loops, operator, te
from baton.ops.base import Operator, common_dtype, type_of
from baton.ops.indexing import read_padded
from baton.ops.packed import PackPanels, unpack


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


class Words(WeightFormat):
    name = "words"

    def suits(self, layer: Layer, microkernel: MicroKernel) -> bool:
        return microkernel.group > 1 and layer.weight.tensor_type.dtype == "int8"

    def pack(self, matrices: Expr, nr: int, microkernel: MicroKernel) -> Sequence[Expr]:
        return [PackPanels(nr)(PackWords(microkernel.group)(matrices))]

    def unpack(self, arrays: Sequence[Array], columns: Size) -> Array:
        words = unpack(arrays[0], columns)
        *batch, count, width = words.shape
        parts = words.astype(words.dtype.newbyteorder("<"), order="C").view(np.int8)
        parts = parts.reshape(*batch, count, width, words.itemsize).swapaxes(-1, -2)
        return parts.reshape(*batch, count * words.itemsize, width)

    def element(self, panel: Panel, position: Size, column: Size) -> loops.Expr:
        group = dtypes.itemsize(panel.tensors[0].dtype)
        return (self.load(panel, position // group, column) >> position % group * 8).astype("int8")


WORDS = WEIGHT_FORMATS[Words.name]
