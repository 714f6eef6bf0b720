"""Pooling."""

from baton.relay.op._building import builder

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool2d_grad",
    "avg_pool3d",
    "global_avg_pool1d",
    "global_avg_pool2d",
    "global_avg_pool3d",
    "global_max_pool1d",
    "global_max_pool2d",
    "global_max_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool2d_grad",
    "max_pool3d",
]

max_pool1d = builder("nn.max_pool1d")
max_pool2d = builder("nn.max_pool2d")
max_pool3d = builder("nn.max_pool3d")
avg_pool1d = builder("nn.avg_pool1d")
avg_pool2d = builder("nn.avg_pool2d")
avg_pool3d = builder("nn.avg_pool3d")
global_max_pool1d = builder("nn.global_max_pool1d")
global_max_pool2d = builder("nn.global_max_pool2d")
global_max_pool3d = builder("nn.global_max_pool3d")
global_avg_pool1d = builder("nn.global_avg_pool1d")
global_avg_pool2d = builder("nn.global_avg_pool2d")
global_avg_pool3d = builder("nn.global_avg_pool3d")
adaptive_max_pool1d = builder("nn.adaptive_max_pool1d")
adaptive_max_pool2d = builder("nn.adaptive_max_pool2d")
adaptive_max_pool3d = builder("nn.adaptive_max_pool3d")
adaptive_avg_pool1d = builder("nn.adaptive_avg_pool1d")
adaptive_avg_pool2d = builder("nn.adaptive_avg_pool2d")
adaptive_avg_pool3d = builder("nn.adaptive_avg_pool3d")
max_pool2d_grad = builder("nn.max_pool2d_grad")
avg_pool2d_grad = builder("nn.avg_pool2d_grad")
