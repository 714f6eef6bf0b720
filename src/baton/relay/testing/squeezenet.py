"""SqueezeNet (Iandola et al., 2016)."""

from collections.abc import Sequence

from baton import ir
from baton.ir import Expr
from baton.relay import op
from baton.relay.op import nn
from baton.relay.testing import layers
from baton.relay.testing.init import Workload, create_workload

# The channels and the window of the first convolution, and the fire modules that come after a pool.
_VERSIONS = {"1.0": (96, 7, (1, 4, 8)), "1.1": (64, 3, (1, 3, 5))}


def _conv(x: Expr, name: str, channels: int, size: int, stride: int = 1) -> Expr:
    return nn.relu(
        layers.biased_conv2d(x, name=name, channels=channels, kernel_size=size, strides=stride, padding=size // 2)
    )


def _fire(x: Expr, name: str, squeezed: int) -> Expr:
    x = _conv(x, f"{name}_input_conv", squeezed, 1)
    sides = [_conv(x, f"{name}_{side}_conv", 4 * squeezed, size) for side, size in (("left", 1), ("right", 3))]
    return op.concatenate(sides, axis=1)


def get_net(batch_size: int, image_shape: Sequence[int], num_classes: int, version: str, dtype: str) -> ir.Function:
    channels, size, pooled = layers.variant(_VERSIONS, version, "version")
    x = _conv(ir.var("data", shape=(batch_size, *image_shape), dtype=dtype), "conv1", channels, size, stride=2)
    for number, squeezed in enumerate((16, 16, 32, 32, 48, 48, 64, 64), 1):
        x = _fire(nn.max_pool2d(x, (3, 3), (2, 2)) if number in pooled else x, f"fire{number}", squeezed)
    x = _conv(nn.dropout(x, rate=0.5), "conv_final", num_classes, 1)
    return layers.network(nn.softmax(nn.batch_flatten(nn.global_avg_pool2d(x))))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, image_shape, num_classes, version, dtype))
