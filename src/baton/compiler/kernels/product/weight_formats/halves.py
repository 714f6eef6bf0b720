"""Float32 weights rounded to float16. The tensors are their panels, and one power of two that scales them back."""

from collections.abc import Sequence

import numpy as np

from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.parts import MicroKernel, Panel, WeightFormat
from baton.ir import Constant, Expr, loops
from baton.ops.packed import PackPanels, unpack

_TOP_EXPONENT = 15
_SMALLEST = 2.0**-17  # Of the subnormal float16 values that rounding changes by less than 1 / 256.


class Halves(WeightFormat):
    name, decoding = "halves", 3

    def suits(self, layer: Layer, microkernel: MicroKernel) -> bool:
        """It rounds, so only an algorithm that may do so asks for it."""
        return False

    def holds(self, weights: Array) -> bool:
        """Whether each weight keeps 8 bits or more. Nearly all keep 11."""
        sizes, scale = np.abs(weights), _scale(weights)
        is_in_range = np.isfinite(sizes.max()) and scale * _SMALLEST >= np.finfo("float32").tiny
        return bool(is_in_range and sizes.min(where=sizes > 0, initial=np.inf) >= scale * _SMALLEST)

    def pack(self, matrices: Expr, nr: int, microkernel: MicroKernel) -> Sequence[Expr]:
        assert isinstance(matrices, Constant)
        scale = np.float32(_scale(matrices.value))
        return [PackPanels(nr)(Constant((matrices.value / scale).astype("float16"))), Constant(np.asarray(scale))]

    def unpack(self, arrays: Sequence[Array], columns: Size) -> Array:
        return np.asarray(unpack(arrays[0], columns).astype("float32") * arrays[1])

    def load(self, panel: Panel, step: Size, column: Size) -> loops.Expr:
        """Scaling the sum instead would let it overflow where the plain one does not."""
        return super().load(panel, step, column).astype("float32") * panel.tensors[1][()]


def _scale(weights: Array) -> float:
    return 2.0 ** (int(np.frexp(np.abs(weights).max())[1]) - _TOP_EXPONENT)


HALVES = Halves()
