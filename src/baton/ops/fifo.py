"""The buffer of a network that works on a stream."""

from baton.base import dims
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, operator
from baton.ops.base import Operator, axis_of, common_dtype, replaced, require_rank, require_shape
from baton.ops.shape import reshape
from baton.ops.slicing import concatenate, slice_axis


@operator("nn.fifo_buffer", Fusion.OPAQUE)
class FifoBuffer(Operator):
    """`buffer` with `data` appended along `axis`, and as much dropped from its front."""

    axis: int = 0

    def infer(self, data: TensorType, buffer: TensorType) -> TensorType:
        axis = axis_of(self.axis, buffer.rank)
        require_rank("data", data, buffer.rank, exactly=True)
        require_shape("data", data, replaced(buffer.shape, axis, data.shape[axis]))
        if not dims.at_least(buffer.shape[axis], data.shape[axis]):
            raise OpError(f"data is {data.shape[axis]} long on axis {axis}, and buffer only {buffer.shape[axis]}")
        return TensorType(buffer.shape, common_dtype(data, buffer))

    def expand(self, data: Expr, buffer: Expr) -> Expr:
        shape, added = buffer.tensor_type.shape, data.tensor_type.shape[self.axis]
        joined = concatenate([buffer, data], self.axis)
        return reshape(slice_axis(joined, self.axis, added, added + shape[self.axis]), shape)
