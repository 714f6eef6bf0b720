"""Looking up the rows of a table in the packed weights of a product by its transpose."""

from collections.abc import Sequence

from baton.base.dtypes import Array
from baton.compiler.kernels.product.operator import Product
from baton.ir import Fusion, TensorType, TupleType, operator, te
from baton.ops.base import Operator
from baton.ops.indexing import Take


@operator("baton.take_columns", Fusion.INJECTIVE)
class TakeColumns(Operator):
    """`take(transpose(matrix), indices, axis=0)`, for the [depth, channels] matrix that a product's weights hold."""

    channels: int
    depth: int
    dtype: str
    mode: str
    algorithm: str
    microkernel: str
    weight_format: str

    @property
    def _product(self) -> Product:
        return Product(self.channels, self.dtype, self.algorithm, self.microkernel, self.weight_format)

    def infer(self, indices: TensorType, weights: TupleType) -> TensorType:
        return Take(0, mode=self.mode).infer(TensorType((self.channels, self.depth), self.dtype), indices)

    def compute(self, indices: te.Tensor, weights: Sequence[te.Tensor]) -> te.Tensor:
        columns = self._product.parts[0].columns(self._product, weights, self.depth)
        table = te.compute(columns.shape, lambda *i: columns[i].astype(self.dtype))
        return Take(0, mode=self.mode).compute(table, indices)

    def reference(self, indices: Array, weights: Sequence[Array]) -> Array:
        matrix = self._product.parts[0].plain_weights(self._product, self.depth, weights)
        return Take(0, mode=self.mode).reference(matrix.T, indices)
