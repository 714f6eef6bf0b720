"""Weights in their own type, one to an element. Half precision is widened as it is loaded."""

from collections.abc import Sequence

from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.parts import WEIGHT_FORMATS, MicroKernel, WeightFormat
from baton.ir import Expr
from baton.ops.packed import PackPanels, unpack


class Panels(WeightFormat):
    name = "panels"

    def suits(self, layer: Layer, microkernel: MicroKernel) -> bool:
        return microkernel.group == 1 and not layer.blocks

    def pack(self, matrices: Expr, nr: int, microkernel: MicroKernel) -> Sequence[Expr]:
        return [PackPanels(nr)(matrices)]

    def unpack(self, arrays: Sequence[Array], columns: Size) -> Array:
        return unpack(arrays[0], columns)


PANELS = WEIGHT_FORMATS[Panels.name]
