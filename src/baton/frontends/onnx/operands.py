"""Inputs that a converter needs by value, such as the axes of a reduction, for callers that compile on demand."""

from collections.abc import Callable
from typing import Any

from baton import ir
from baton.base.dtypes import Array
from baton.ops.interpreter import StaticValues
from baton.runtime.artifact import TensorSpec
from baton.runtime.inputs import checked

Lookup = Callable[[str], Array | None]  # From the name of an input to its value.
_MOST_ELEMENTS = 16  # Two for each of eight axes. Anything longer is data.


class OperandValues(StaticValues):
    """Also knows the inputs that are short enough to describe a shape. It looks one up only when it has to."""

    def __init__(self, inputs: list[ir.Var], lookup: Lookup) -> None:
        super().__init__()
        self._lookup = lookup
        self._operands = {param for param in inputs if _is_short(param.tensor_type)}

    def _compute(self, node: ir.Expr) -> ir.Steps[Any]:
        if isinstance(node, ir.Var) and node in self._operands:
            value = self._lookup(node.name_hint)
            return (
                None
                if value is None
                else checked(TensorSpec(node.name_hint, value.shape, node.tensor_type.dtype), value)
            )
        return (yield super()._compute(node))


def _is_short(tensor: ir.TensorType) -> bool:
    return tensor.rank <= 1 and not (isinstance(tensor.size, int) and tensor.size > _MOST_ELEMENTS)
