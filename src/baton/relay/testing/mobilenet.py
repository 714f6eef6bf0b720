"""MobileNet v1 (Howard et al., 2017): each 3x3 convolution is a depthwise one followed by a pointwise one."""

from collections.abc import Sequence

from baton import ir
from baton.ir import Expr
from baton.ops.window import reorder
from baton.relay.op import nn
from baton.relay.testing import layers
from baton.relay.testing.init import Workload, create_workload

# The channels and the stride of each block.
_EARLY = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2))
_DEEP = (*_EARLY, *[(512, 1)] * 5, (1024, 2), (1024, 1))
_SHALLOW = (*_EARLY, (1024, 2), (1024, 2))


def _conv(x: Expr, name: str, channels: int, size: int, stride: int, layout: str) -> Expr:
    layouts = {"data_layout": layout, "kernel_layout": layers.conv_kernel_layout(layout)}
    return layers.conv2d(
        x, name=name, channels=channels, kernel_size=size, strides=stride, padding=size // 2, **layouts
    )


def _depthwise(x: Expr, name: str, channels: int, stride: int, layout: str, dtype: str) -> Expr:
    kernel_layout = layers.conv_kernel_layout(layout, is_depthwise=True)
    weight = ir.var(f"{name}_weight", shape=reorder((channels, 1, 3, 3), "OIHW", kernel_layout), dtype=dtype)
    return nn.conv2d(x, weight, stride, 1, 1, channels, channels, 3, layout, kernel_layout)


def mobile_net(
    num_classes: int = 1000,
    data_shape: Sequence[int] = (1, 3, 224, 224),
    dtype: str = "float32",
    alpha: float = 1.0,
    is_shallow: bool = False,
    layout: str = "NCHW",
) -> ir.Function:
    """`alpha` scales the number of channels of every layer."""
    channels = int(32 * alpha)
    x = _conv(ir.var("data", shape=data_shape, dtype=dtype), "conv_block_1_conv", channels, 3, 2, layout)
    x = layers.bn_relu(x, "conv_block_1_bn", layout)
    for number, (width, stride) in enumerate(_SHALLOW if is_shallow else _DEEP, 1):
        name = f"separable_conv_block_{number}"
        x = layers.bn_relu(_depthwise(x, name, channels, stride, layout, dtype), f"{name}_bn1", layout)
        channels = int(width * alpha)
        x = layers.bn_relu(_conv(x, f"{name}_conv2", channels, 1, 1, layout), f"{name}_bn2", layout)
    features = nn.batch_flatten(nn.global_avg_pool2d(x, layout=layout))
    scores = nn.bias_add(nn.dense(features, ir.var("fc_weight"), num_classes), ir.var("fc_bias"))
    return layers.network(nn.softmax(scores))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    return create_workload(mobile_net(num_classes, (batch_size, *image_shape), dtype, layout=layout))
