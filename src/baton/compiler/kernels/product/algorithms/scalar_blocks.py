"""The scalar product for weights that are quantized by blocks. Each is decoded as it is read."""

from collections.abc import Iterator, Sequence

from baton.base.dtypes import Array
from baton.compiler.kernels.estimates import estimate
from baton.compiler.kernels.product.algorithms.scalar import Scalar
from baton.compiler.kernels.product.layer import Candidate, Layer
from baton.compiler.kernels.product.operator import Product
from baton.compiler.kernels.product.weight_formats.blocks import Blocks
from baton.ir import Constant, te
from baton.ir.te.kernel import KernelBuilder, Sink
from baton.ops.quantized_blocks import DequantizeBlocks


class ScalarBlocks(Scalar):
    """Its weights are the operands of `DequantizeBlocks`. The weight format only tells their bits."""

    name = "scalar_blocks"

    def candidates(self, layer: Layer) -> Iterator[Candidate]:
        if matrix := layer.blocks:
            attrs = layer.attrs(self.name, weight_format=f"blocks{matrix.bits}")
            weights = [Constant(each) for each in matrix.operands]
            yield Candidate(self.name, 0, lambda _: layer.call(attrs, weights), weight_format=attrs.weight_format)

    def plain_weights(self, attrs: Product, depth: int, arrays: Sequence[Array]) -> Array:
        return _dequantize(attrs, depth).reference(*arrays).T

    def columns(self, attrs: Product, weights: Sequence[te.Tensor], depth: int) -> te.Tensor:
        return _dequantize(attrs, depth).compute(*weights)

    def emit(
        self,
        k: KernelBuilder,
        attrs: Product,
        sink: Sink,
        data: te.Tensor,
        fill: te.Tensor,
        weights: Sequence[te.Tensor],
    ) -> None:
        super().emit(k, attrs, sink, data, fill, [self.columns(attrs, weights, estimate(data.shape[-1]))])


def _dequantize(attrs: Product, depth: int) -> DequantizeBlocks:
    weight_format = attrs.parts[1]
    assert isinstance(weight_format, Blocks)
    return DequantizeBlocks(weight_format.bits, depth)
