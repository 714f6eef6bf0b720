"""What tests of kernels use: NumPy answers, from the operators' references, and the default schedules."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baton.base.dtypes import Array
from baton.ops.activation import LogSoftmax, Softmax
from baton.ops.base import require_choice
from baton.ops.convolution import Conv2D
from baton.ops.matmul import exact
from baton.ops.padding import Dilate
from baton.ops.pool_gradients import AvgUnpool, MaxUnpool, PoolWinners
from baton.ops.pooling import MaxPool2D
from baton.ops.weight_gradient import WeightGradient
from baton.ops.window import relayout
from baton.topi import generic
from baton.topi.nn.products import Pair, conv2d_nchw
from baton.topi.nn.utils import Padding, get_pad_tuple
from baton.topi.references import *  # noqa: F403


def conv2d_nchw_python(a_np: Array, w_np: Array, stride: Pair, padding: Padding, groups: int = 1) -> Array:
    attrs = Conv2D(stride, get_pad_tuple(padding, w_np.shape[2:]), groups=groups)
    return attrs.reference(a_np, w_np).astype(a_np.dtype)


def conv2d_nhwc_python(a_np: Array, w_np: Array, stride: Pair, padding: Padding, groups: int = 1) -> Array:
    planes = conv2d_nchw_python(a_np.transpose(0, 3, 1, 2), w_np.transpose(3, 2, 0, 1), stride, padding, groups)
    return planes.transpose(0, 2, 3, 1)


def depthwise_conv2d_python_nchw(input_np: Array, filter_np: Array, stride: Pair, padding: Padding) -> Array:
    return conv2d_nchw_python(input_np, filter_np.reshape(-1, 1, *filter_np.shape[2:]), stride, padding, len(filter_np))


def batch_matmul(
    x: Array, y: Array, out_dtype: str | None = None, trans_x: bool = False, trans_y: bool = True
) -> Array:
    return np.asarray(exact(x.mT if trans_x else x) @ exact(y.mT if trans_y else y)).astype(out_dtype or x.dtype)


def dilate_python(
    input_np: Array, strides: Sequence[int], dilation_value: float = 0.0, out_dtype: str | None = None
) -> Array:
    return Dilate(tuple(strides), dilation_value).reference(input_np.astype(out_dtype or input_np.dtype))


def softmax_python(a_np: Array, axis: int = 1) -> Array:
    return Softmax(axis).reference(a_np).astype(a_np.dtype)


def log_softmax_python(a_np: Array, axis: int = 1) -> Array:
    return LogSoftmax(axis).reference(a_np).astype(a_np.dtype)


def get_injective_schedule(target: object) -> Callable[..., Any]:
    return generic.default_schedule


get_broadcast_schedule = get_elemwise_schedule = get_reduce_schedule = get_injective_schedule


def get_conv2d_nchw_implement(target: object) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return conv2d_nchw, generic.default_schedule


def pool_grad_nchw(
    a_np: Array,
    out_grad_np: Array,
    pool_size: Pair,
    strides: Pair,
    padding: Sequence[int],
    pool_type: str,
    ceil_mode: bool,
    count_include_pad: bool = True,
) -> Array:
    require_choice("pool_type", pool_type, ("max", "avg"))
    pool = MaxPool2D(pool_size, strides, 1, padding, ceil_mode=ceil_mode)
    fields = {**vars(pool), "size": a_np.shape[2:], "count_include_pad": count_include_pad}
    if pool_type == "avg":
        return AvgUnpool.adopt(fields).reference(out_grad_np).astype(a_np.dtype)
    winners = PoolWinners.adopt(fields).reference(a_np, pool.reference(a_np))
    return MaxUnpool.adopt(fields).reference(out_grad_np, winners).astype(a_np.dtype)


def conv2d_backward_weight_python(
    dy_np: Array,
    x_np: Array,
    kernel_size: Pair,
    stride: Pair,
    padding: Pair,
    layout: str = "NCHW",
    groups: int = 1,
    channels: int | None = None,
) -> Array:
    """The weight is laid out OIHW for data in NCHW, and OHWI for NHWC."""
    gradient = WeightGradient.adopt(Conv2D(stride, padding, 1, groups, channels, kernel_size))
    sums = gradient.reference(*(array.transpose(relayout(layout, "NHWC")) for array in (x_np, dy_np)))
    return sums.transpose(relayout("HWIO", layout.translate(str.maketrans("NC", "OI")))).astype(dy_np.dtype)
