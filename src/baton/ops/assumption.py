"""What a model was built to rely on, for it to check when it is given its inputs."""

from baton import dims
from baton.dims import Shape
from baton.errors import OpError
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.base import Gradients, Operator


@operator("baton.assume", Fusion.ELEMWISE)
class Assume(Operator):
    """`data`, provided that each of `sizes` is at least its entry in `least`."""

    sizes: Shape
    least: Shape

    def infer(self, data: TensorType) -> TensorType:
        for size, least in zip(self.sizes, self.least, strict=True):
            if not dims.at_least(size, least):
                raise OpError(f"the model holds only for sizes with {size} >= {least}")
        return data

    def expand(self, data: Expr) -> Expr:
        return data

    def decompose(self, data: Expr) -> None:
        """It stays, to be checked."""

    def gradient(self, data: Expr, *, out: Expr, grad: Expr) -> Gradients:
        return [grad]
