"""Changes of precision that a model did not ask for."""

from baton import ir
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.base import Operator


@operator("baton.implicit_cast", Fusion.ELEMWISE)
class ImplicitCast(Operator):
    """A cast between floats that is there to give a value its type. Unlike `cast`, it need not round."""

    dtype: str

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(data.shape, self.dtype)

    def expand(self, data: Expr) -> Expr:
        return ir.Op.get("cast").build(data, dtype=self.dtype)
