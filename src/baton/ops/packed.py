"""Weights that are laid out for the register tile. Only the compiler makes these.

A matrix is cut into panels, each as wide as a register tile, and each panel is stored whole, so that a kernel reads
it from start to end. For constant weights the packing is folded away.
"""

import numpy as np

from baton.base import dims
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.ir import Fusion, TensorType, operator, te
from baton.ops.base import Operator, type_of
from baton.ops.indexing import read_padded


@operator("baton.pack_panels", Fusion.INJECTIVE)
class PackPanels(Operator):
    """[..., depth, columns] to [..., panels, depth, width], with zeros to fill the last panel."""

    width: int

    def infer(self, data: TensorType) -> TensorType:
        *batch, depth, columns = data.shape
        return TensorType((*batch, dims.ceildiv(columns, self.width), depth, self.width), data.dtype)

    def compute(self, x: te.Tensor) -> te.Tensor:
        shape = self.infer(type_of(x)).shape
        return te.compute(shape, lambda *i: read_padded(x, (*i[:-3], i[-2], i[-3] * self.width + i[-1]), 0))

    def reference(self, x: Array) -> Array:
        if missing := -x.shape[-1] % self.width:
            x = np.concatenate([x, np.zeros((*x.shape[:-1], missing), x.dtype)], -1)
        return x.reshape(*x.shape[:-1], x.shape[-1] // self.width, self.width).swapaxes(-2, -3)


def unpack(panels: Array, columns: Size) -> Array:
    *batch, count, depth, width = panels.shape
    return panels.swapaxes(-2, -3).reshape(*batch, depth, count * width)[..., : dims.evaluate(columns, {})]
