"""Dropout, as it behaves in inference."""

from typing import Self

from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, const, operator
from baton.ops.base import Operator
from baton.ops.relayout import Relayout
from baton.ops.shape import BroadcastTo


@operator("nn.dropout", Fusion.OPAQUE)
class Dropout(Operator):
    """Returns the result and the mask of what was kept. Inference keeps everything."""

    rate: float = 0.5

    def infer(self, data: TensorType) -> TupleType:
        if not 0 <= self.rate <= 1:
            raise OpError(f"rate is {self.rate}, and must be from 0 to 1")
        return TupleType([data, data])

    def expand(self, data: Expr) -> Expr:
        return Tuple([data, BroadcastTo(data.tensor_type.shape)(const(1, data.tensor_type.dtype))])

    def with_layout(self, move: Relayout) -> Self:
        return self
