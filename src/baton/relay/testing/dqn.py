"""The Q-network of Mnih et al. (2015), which scores each action given the last frames of a game."""

from collections.abc import Sequence

from baton import ir
from baton.relay.op import nn
from baton.relay.testing import layers
from baton.relay.testing.init import Workload, create_workload

_FRAMES = (4, 84, 84)


def get_net(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = _FRAMES,
    dtype: str = "float32",
    layout: str = "NCHW",
) -> ir.Function:
    x: ir.Expr = ir.var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for name, channels, size, stride in ("conv1", 32, 8, 4), ("conv2", 64, 4, 2), ("conv3", 64, 3, 1):
        x = layers.biased_conv2d(x, name=name, channels=channels, kernel_size=size, strides=stride, data_layout=layout)
        x = nn.relu(x)
    x = nn.relu(layers.dense_add_bias(nn.batch_flatten(x), units=512, name="dense1"))
    return layers.network(layers.dense_add_bias(x, units=num_actions, name="dense2"))


def get_workload(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = _FRAMES,
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    return create_workload(get_net(batch_size, num_actions, image_shape, dtype, layout))
