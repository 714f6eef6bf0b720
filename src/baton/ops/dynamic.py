"""Shapes that depend on data. One operator, `baton.measure`, turns values into sizes; all the others build on it."""

from typing import Any

import numpy as np

from baton import dtypes
from baton.dims import ANY
from baton.dtypes import Array
from baton.errors import InputError
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.base import Operator, common_dtype, require_rank


class Dynamic(Operator):
    """An operator whose result's shape depends on the values of its inputs.

    Its `expand` computes the sizes as a tensor, gives them to `Measure`, and hands that to operators which take their
    shape from an input. It is called while sizes may still be `Any`, so it reads them with `shape_of`.
    """

    def fixed(self, *args: Any, **kwargs: Any) -> Expr | None:
        """The same computation with a known shape, if the inputs that decide it are constants."""
        return None


@operator("baton.measure", Fusion.OPAQUE)
class Measure(Operator):
    """A tensor of shape `[0, *sizes]`. It has no elements, and carries the sizes to the operators that follow."""

    def infer(self, sizes: TensorType) -> TensorType:
        require_rank("sizes", sizes, 1, exactly=True)
        common_dtype(sizes, accepted=dtypes.INTEGERS)
        return TensorType((0, *[ANY] * sizes.concrete_shape[0]), "bool")

    def reference(self, sizes: Array) -> Array:
        if (sizes < 0).any():
            raise InputError(f"a shape is computed as {sizes.tolist()}, and sizes cannot be negative")
        return np.empty((0, *sizes.tolist()), bool)
