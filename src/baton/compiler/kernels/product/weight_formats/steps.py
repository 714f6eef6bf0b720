"""Constant int8 weights in the order that a Cortex-M's register tile reads them, as words so that they are aligned."""

from collections.abc import Sequence

import numpy as np

from baton.base import dims
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.compiler.kernels.product.layer import Layer
from baton.compiler.kernels.product.microkernels.cortex_m import CortexM
from baton.compiler.kernels.product.parts import WEIGHT_FORMATS, MicroKernel, WeightFormat
from baton.ir import Constant, Expr

# From [groups, steps, members of a part, parts, panels, loads, columns of a load].
_ORDER = (0, 4, 1, 3, 5, 2, 6)


class Steps(WeightFormat):
    """[groups, panels, steps, parts, loads, words]. The columns of one load take turns, byte by byte."""

    name = "steps"

    def suits(self, layer: Layer, microkernel: MicroKernel) -> bool:
        return isinstance(microkernel, CortexM)

    def pack(self, matrices: Expr, nr: int, microkernel: MicroKernel) -> Sequence[Expr]:
        assert isinstance(matrices, Constant) and isinstance(microkernel, CortexM)
        (groups, depth, columns), group, parts = matrices.value.shape, microkernel.group, microkernel.parts
        padded = np.pad(matrices.value, [(0, 0), (0, -depth % group), (0, -columns % nr)])
        split = padded.reshape(groups, -(-depth // group), group // parts, parts, -1, nr // parts, parts)
        ordered = np.ascontiguousarray(split.transpose(_ORDER))
        return [Constant(ordered.reshape(*ordered.shape[:-2], group).view("<i4"))]

    def unpack(self, arrays: Sequence[Array], columns: Size) -> Array:
        groups, panels, _, parts, loads, _ = arrays[0].shape
        ordered = arrays[0].astype("<i4", order="C").view(np.int8).reshape(*arrays[0].shape[:-1], -1, parts)
        matrices = ordered.transpose(np.argsort(_ORDER)).reshape(groups, -1, panels * loads * parts)
        return matrices[..., : dims.evaluate(columns, {})]


STEPS = WEIGHT_FORMATS[Steps.name]
