"""VGG (Simonyan and Zisserman, 2014)."""

from collections.abc import Sequence

from baton import ir
from baton.relay.op import nn
from baton.relay.testing import layers
from baton.relay.testing.init import Workload, create_workload

_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}  # Per stage.


def get_net(
    batch_size: int,
    image_shape: Sequence[int],
    num_classes: int,
    dtype: str,
    num_layers: int = 11,
    batch_norm: bool = False,
) -> ir.Function:
    x: ir.Expr = ir.var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for stage, count in enumerate(layers.variant(_CONVOLUTIONS, num_layers, "num_layers"), 1):
        for place in (f"{stage}_{number + 1}" for number in range(count)):
            x = layers.biased_conv2d(x, name=f"conv{place}", channels=min(32 << stage, 512), kernel_size=3, padding=1)
            x = layers.bn_relu(x, f"bn{place}") if batch_norm else nn.relu(x)
        x = nn.max_pool2d(x, (2, 2), (2, 2))
    x = nn.batch_flatten(x)
    for name in "fc6", "fc7":
        x = nn.dropout(nn.relu(layers.dense_add_bias(x, units=4096, name=name)), rate=0.5)
    return layers.network(nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc8")))


def get_workload(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Workload:
    return create_workload(get_net(batch_size, image_shape, num_classes, dtype, num_layers, batch_norm))
