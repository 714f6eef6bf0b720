"""Padding, upsampling, and moving between space and depth or batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baton.ir import Constant, Expr
from baton.ops.dynamic_image import DynamicPad, DynamicScaling, DynamicUpsampling, DynamicUpsampling3D
from baton.ops.padding import Pad
from baton.relay.op._building import as_expr, builder, plain

__all__ = [
    "batch_to_space_nd",
    "deformable_conv2d",
    "depth_to_space",
    "dilate",
    "mirror_pad",
    "pad",
    "space_to_batch_nd",
    "space_to_depth",
    "upsampling",
    "upsampling3d",
]

mirror_pad = builder("nn.mirror_pad")
dilate = builder("nn.dilate")
depth_to_space = builder("nn.depth_to_space")
space_to_depth = builder("nn.space_to_depth")
space_to_batch_nd = builder("nn.space_to_batch_nd")
batch_to_space_nd = builder("nn.batch_to_space_nd")
deformable_conv2d = builder("nn.deformable_conv2d")


def pad(data: Expr, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Expr:
    """Add `pad_width[axis] == (before, after)` elements to each axis. A negative width removes elements."""
    if isinstance(widths := plain(pad_width), Expr):
        return DynamicPad(pad_mode)(data, widths, as_expr(pad_value))
    return Pad(widths, pad_mode)(data, as_expr(pad_value))


def _scale(scaling: DynamicScaling, data: Expr, scales: Sequence[Any]) -> Expr:
    factors = [x if isinstance(x, Expr) else Constant(np.float64(x)) for x in scales]
    return scaling.fixed(data, *factors) or scaling(data, *factors)


def upsampling(
    data: Expr,
    scale_h: Any = 1,
    scale_w: Any = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Expr:
    """Resize by factors, which may be expressions. The methods are "nearest_neighbor", "bilinear" and "bicubic"."""
    return _scale(DynamicUpsampling(layout, method, align_corners), data, [scale_h, scale_w])


def upsampling3d(
    data: Expr,
    scale_d: Any = 1,
    scale_h: Any = 1,
    scale_w: Any = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Expr:
    """Resize by factors, which may be expressions. The methods are "nearest_neighbor" and "trilinear"."""
    scaling = DynamicUpsampling3D(layout, method, coordinate_transformation_mode)
    return _scale(scaling, data, [scale_d, scale_h, scale_w])
