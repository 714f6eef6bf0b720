"""Pooling, resizing, and moving pixels between axes."""

from typing import Any

import numpy as np

from baton.dtypes import Array
from baton.errors import FormatError
from baton.formats.tflite import fractions
from baton.formats.tflite.layers import padding
from baton.formats.tflite.registry import Node, Operand, converts
from baton.formats.tflite.scaling import activated
from baton.ir import Expr, const
from baton.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from baton.ops.indexing import Take
from baton.ops.normalization import LocalResponseNorm
from baton.ops.pooling import AvgPool2D, MaxPool2D, RoundedAvgPool2D
from baton.ops.resize import Resize2D
from baton.ops.unary import Sqrt

_WEIGHT_BITS = 10


def _window(node: Node, x: Operand) -> dict[str, Any]:
    size = node.options["filter_height"], node.options["filter_width"]
    strides = node.options["stride_h"], node.options["stride_w"]
    pads = padding(node, x.shape[1:3], size, strides)
    return {"pool_size": size, "strides": strides, "padding": pads, "layout": "NHWC"}


@converts("MAX_POOL_2D")
def max_pool(node: Node, x: Operand) -> Expr:
    return activated(node, MaxPool2D(**_window(node, x))(x.expr))


@converts("AVERAGE_POOL_2D")
def average_pool(node: Node, x: Operand) -> Expr:
    return activated(node, (RoundedAvgPool2D if x.is_quantized else AvgPool2D)(**_window(node, x))(x.expr))


@converts("L2_POOL_2D")
def l2_pool(node: Node, x: Operand) -> Expr:
    return activated(node, Sqrt()(AvgPool2D(**_window(node, x))(x.plain * x.plain)))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node, x: Operand) -> Expr:
    options, size = node.options, 2 * node.options["radius"] + 1
    return LocalResponseNorm(size, -1, options["bias"], options["alpha"] * size, options["beta"])(x.plain)


def _new_size(node: Node, size: Operand) -> list[int]:
    if len(sizes := node.integers(size, "size")) != 2 or min(sizes) < 1:
        raise FormatError(f"its size is {sizes}, and must be a height and a width")
    return sizes


def _ratio(node: Node, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if node.options["align_corners"] and new > 1 else (old, new)


def _centers(node: Node, old: int, new: int) -> Array:
    """Where each new pixel lies, plus a half if centers are. It is in single precision, which decides the ties."""
    above, below = _ratio(node, old, new)
    places = np.arange(new, dtype=np.float32) + np.float32(0.5 * node.options["half_pixel_centers"])
    return np.asarray(places * (np.float32(above) / np.float32(below)), np.float64)


@converts("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(node: Node, x: Operand, size: Operand) -> Expr:
    result = x.expr
    for axis, new in enumerate(_new_size(node, size), 1):
        places = np.floor(_centers(node, x.shape[axis], new) + 0.5 * node.options["align_corners"])
        result = Take(axis)(result, const(places, "int32"))
    return result


def _places(node: Node, dtype: str, old: int, new: int) -> Array:
    """Where each new pixel lies among the old, in fixed point."""
    one, is_centered = 1 << _WEIGHT_BITS, int(node.options["half_pixel_centers"])
    if dtype == "uint8":  # Its kernel is in floats, and so does not add up the error of a rounded step.
        return np.asarray(np.rint((_centers(node, old, new) - 0.5 * is_centered) * one), np.int64)
    above, below = _ratio(node, old, new)
    step = (one * above + below // 2) // below
    return np.arange(new) * step + is_centered * (step // 2 - one // 2)


@converts("RESIZE_BILINEAR")
def resize_bilinear(node: Node, x: Operand, size: Operand) -> Expr:
    sizes, options = _new_size(node, size), node.options
    if x.dtype == "float32":
        mode = (
            "align_corners"
            if options["align_corners"]
            else "half_pixel"
            if options["half_pixel_centers"]
            else "asymmetric"
        )
        return Resize2D(sizes, layout="NHWC", coordinate_transformation_mode=mode)(x.expr)
    x.require_bytes()
    one, sides = 1 << _WEIGHT_BITS, []
    for old, new in zip(x.shape[1:3], sizes, strict=True):
        first, part = np.divmod(_places(node, x.dtype, old, new).clip(0), one)
        sides.append([(const(first, "int32"), one - part), (const(first + 1, "int32"), part)])
    corners = [
        Take(2)(Take(1)(x.expr, rows), columns).astype("int32")
        * const(across[:, None], "int32")
        * const(down[:, None, None], "int32")
        for rows, down in sides[0]
        for columns, across in sides[1]
    ]
    return fractions.halved(sum(corners[1:], corners[0]), 2 * _WEIGHT_BITS).astype(x.dtype)


@converts("DEPTH_TO_SPACE")
def depth_to_space(node: Node, x: Operand) -> Expr:
    return DepthToSpace(node.options["block_size"], "NHWC")(x.expr)


@converts("SPACE_TO_DEPTH")
def space_to_depth(node: Node, x: Operand) -> Expr:
    return SpaceToDepth(node.options["block_size"], "NHWC")(x.expr)


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node, x: Operand, block: Operand, pads: Operand) -> Expr:
    pairs = tuple(node.integers(pads, "padding"))
    return SpaceToBatch(tuple(node.integers(block, "block shape")), pairs, node.result.zero)(x.expr)


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node, x: Operand, block: Operand, crops: Operand) -> Expr:
    return BatchToSpace(tuple(node.integers(block, "block shape")), tuple(node.integers(crops, "crops")))(x.expr)
