"""A perceptron with two hidden layers."""

from collections.abc import Sequence

from baton import ir
from baton.relay.op import nn
from baton.relay.testing import layers
from baton.relay.testing.init import Workload, create_workload


def get_net(
    batch_size: int, num_classes: int = 10, image_shape: Sequence[int] = (1, 28, 28), dtype: str = "float32"
) -> ir.Function:
    x = nn.batch_flatten(ir.var("data", shape=(batch_size, *image_shape), dtype=dtype))
    for name, units in ("fc1", 128), ("fc2", 64):
        x = nn.relu(layers.dense_add_bias(x, units=units, name=name))
    return layers.network(nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc3")))


def get_workload(
    batch_size: int, num_classes: int = 10, image_shape: Sequence[int] = (1, 28, 28), dtype: str = "float32"
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
