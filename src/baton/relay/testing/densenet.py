"""The DenseNet that Relay's stored parameters fit.

It is lighter than that of Huang et al. (2016): a layer reads only the one before it, and the results of a block's
layers are joined at its end.
"""

from collections.abc import Sequence

from baton import ir
from baton.ir import Expr
from baton.relay import op
from baton.relay.op import nn
from baton.relay.testing import layers
from baton.relay.testing.init import Workload, create_workload

# The channels of the stem, those of each layer, and the layers of each block.
_SIZES = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (69, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


def _block(x: Expr, block: int, count: int, growth: int) -> Expr:
    results = []
    for layer in range(count):
        for step, channels, size in (1, 4 * growth, 1), (2, growth, 3):
            place = f"{step}_{block}_{layer}"
            x = layers.bn_relu(x, f"batch_{place}")
            x = layers.conv2d(x, name=f"conv2d_{place}", channels=channels, kernel_size=size, padding=size // 2)
        results.append(x)
    return op.concatenate(results, axis=1)


def get_net(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> ir.Function:
    channels, growth, (*early, last) = layers.variant(_SIZES, densenet_size, "densenet_size")
    data = ir.var("data", shape=(batch_size, *image_shape), dtype=dtype)
    x = layers.conv2d(data, name="conv1", channels=channels, kernel_size=7, strides=2, padding=3)
    x = nn.max_pool2d(layers.bn_relu(x, "batch1"), (3, 3), (2, 2), padding=(1, 1))
    for block, count in enumerate(early):
        x = layers.bn_relu(_block(x, block, count, growth), f"batch_t_{block}")
        channels = (channels + count * growth) // 2
        x = nn.avg_pool2d(layers.conv2d(x, name=f"conv_t_{block}", channels=channels, kernel_size=1), (2, 2), (2, 2))
    x = nn.avg_pool2d(layers.bn_relu(_block(x, len(early), last, growth), "batch2"), (7, 7))
    return layers.network(layers.dense_add_bias(nn.batch_flatten(x), units=classes, name="dense"))


def get_workload(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(densenet_size, classes, batch_size, image_shape, dtype))
