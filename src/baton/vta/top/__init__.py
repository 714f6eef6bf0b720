"""Operators on packed tensors, their schedules, and the packing of a graph."""

from baton.vta.top import graphpack
from baton.vta.top.graphpack import graph_pack
from baton.vta.top.products import conv2d_packed, conv2d_transpose_packed, dense_packed, group_conv2d_packed
from baton.vta.top.schedules import (
    schedule_conv2d_packed,
    schedule_conv2d_transpose_packed,
    schedule_dense_packed,
    schedule_group_conv2d_packed,
)

__all__ = [
    "conv2d_packed",
    "conv2d_transpose_packed",
    "dense_packed",
    "graph_pack",
    "graphpack",
    "group_conv2d_packed",
    "schedule_conv2d_packed",
    "schedule_conv2d_transpose_packed",
    "schedule_dense_packed",
    "schedule_group_conv2d_packed",
]
