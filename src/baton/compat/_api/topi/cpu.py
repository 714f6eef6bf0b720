"""`tvm.topi.x86` and `tvm.topi.arm_cpu`."""

from baton.topi import nn as _nn
from baton.topi.generic import *  # noqa: F403
from baton.topi.generic import default_schedule

conv2d_nchw = conv2d_nchw_spatial_pack = _nn.conv2d_nchw
dense_nopack = dense_pack = _nn.dense
batch_matmul, conv2d_nhwc, depthwise_conv2d_nchw = _nn.batch_matmul, _nn.conv2d_nhwc, _nn.depthwise_conv2d_nchw
schedule_conv2d_nchw_spatial_pack = schedule_dense_nopack = schedule_dense_pack = default_schedule
