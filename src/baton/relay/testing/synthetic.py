"""A tiny network with one of each common layer, for trying a compiler out quickly."""

from collections.abc import Sequence

from baton import ir
from baton.ir import Expr
from baton.relay import op
from baton.relay.op import nn
from baton.relay.testing import layers
from baton.relay.testing.init import Constant, Workload, create_workload

_INPUT = (1, 3, 24, 12)


def get_net(input_shape: Sequence[int] = _INPUT, dtype: str = "float32", wtype: str | None = None) -> ir.Function:
    """`wtype` is the element type of the weights."""
    _, channels, _, width = input_shape
    data, wtype = ir.var("data", shape=input_shape, dtype=dtype), wtype or dtype

    def both_ways(x: Expr, number: str) -> Expr:
        matrix = ir.var(f"dense{number}_weight", shape=(width, width), dtype=wtype)
        kernel = ir.var(f"conv{number}_weight", shape=(channels, channels, 3, 3), dtype=wtype)
        rows = nn.relu(nn.dense(op.reshape(x, (-1, width)), matrix))
        return op.reshape_like(rows, data) + nn.softmax(nn.conv2d(x, kernel, padding=1, kernel_size=3))

    x = nn.bias_add(both_ways(data, ""), ir.var("bias", dtype=wtype))
    return layers.network(both_ways(layers.batch_norm_infer(x, name="batch_norm"), "2"))


def get_workload(input_shape: Sequence[int] = _INPUT, dtype: str = "float32", wtype: str | None = None) -> Workload:
    return create_workload(get_net(input_shape, dtype, wtype), Constant())
