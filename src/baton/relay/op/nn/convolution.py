"""Convolutions."""

import inspect
from typing import Any

from baton.ir import Expr
from baton.ops.weight_gradient import Conv2DBackwardWeight
from baton.relay.op._building import builder

__all__ = [
    "bitserial_conv2d",
    "contrib_conv2d_nchwc",
    "contrib_depthwise_conv2d_nchwc",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_backward_weight",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "correlation",
]

conv1d = builder("nn.conv1d")
conv2d = builder("nn.conv2d")
conv3d = builder("nn.conv3d")
conv1d_transpose = builder("nn.conv1d_transpose")
conv2d_transpose = builder("nn.conv2d_transpose")
conv3d_transpose = builder("nn.conv3d_transpose")
bitserial_conv2d = builder("nn.bitserial_conv2d")
correlation = builder("nn.correlation")


def _blocked(name: str, data: Expr, kernel: Expr, args: tuple[Any, ...], attributes: dict[str, Any]) -> Expr:
    """Relay's functions differ from their operators in the weight's name, and in the layout that they assume."""
    given = inspect.signature(conv2d).bind(data, kernel, *args, **attributes).arguments
    return builder(name)(**{"data_layout": "NCHW8c", **given})


def contrib_conv2d_nchwc(data: Expr, kernel: Expr, *args: Any, **attributes: Any) -> Expr:
    """`conv2d`, with the same attributes, of data whose layout is NCHW8c unless `data_layout` names another."""
    return _blocked("nn.contrib_conv2d_NCHWc", data, kernel, args, attributes)


def contrib_depthwise_conv2d_nchwc(data: Expr, kernel: Expr, *args: Any, **attributes: Any) -> Expr:
    """`contrib_conv2d_nchwc` with a group for each channel."""
    return _blocked("nn.contrib_depthwise_conv2d_NCHWc", data, kernel, args, attributes)


def conv2d_backward_weight(
    grad: Expr,
    data: Expr,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Any = None,
    grad_layout: str = "NCHW",
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_dtype: str = "",
) -> Expr:
    """The gradient of `conv2d` for its weight, given `grad`, the gradient for its result."""
    layouts = grad_layout, data_layout, kernel_layout
    attrs = Conv2DBackwardWeight(strides, padding, dilation, groups, channels, kernel_size, *layouts, out_dtype or "")
    return attrs(grad, data)
