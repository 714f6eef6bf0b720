"""Changes of precision that a model did not ask for."""

from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.base import Gradients, Operator


@operator("baton.implicit_cast", Fusion.ELEMWISE)
class ImplicitCast(Operator):
    """A cast to a float that is there to give a value its type. Unlike `cast`, it need not round."""

    dtype: str

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(data.shape, self.dtype)

    def expand(self, data: Expr) -> Expr:
        return data.astype(self.dtype)

    def gradient(self, data: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad]
