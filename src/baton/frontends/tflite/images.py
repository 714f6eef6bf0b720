"""Pooling, resizing, and moving pixels between axes."""

from fractions import Fraction
from typing import Any

import numpy as np

from baton.base.dtypes import Array
from baton.base.errors import FormatError
from baton.frontends.tflite import fractions
from baton.frontends.tflite.layers import padding
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.scaling import activated
from baton.ir import Expr, const
from baton.ops.base import as_type
from baton.ops.blocks import BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth
from baton.ops.indexing import Take
from baton.ops.normalization import LocalResponseNorm
from baton.ops.pooling import AvgPool2D, MaxPool2D, RoundedAvgPool2D
from baton.ops.resize import Resize2D
from baton.ops.unary import Sqrt

_WEIGHT_BITS = 10
_FIXED_POINT = {"int8": "int32", "int16": "int64"}  # The types that are resized in integers, and those of their sums.


def _window(node: Node, x: EncodedTensor) -> dict[str, Any]:
    size = node.options["filter_height"], node.options["filter_width"]
    strides = node.options["stride_h"], node.options["stride_w"]
    pads = padding(node, x.shape[1:3], size, strides)
    return {"pool_size": size, "strides": strides, "padding": pads, "layout": "NHWC"}


@converts("MAX_POOL_2D")
def max_pool(node: Node, x: EncodedTensor) -> Expr:
    return activated(node, MaxPool2D(**_window(node, x))(x.expr))


@converts("AVERAGE_POOL_2D")
def average_pool(node: Node, x: EncodedTensor) -> Expr:
    return activated(node, (RoundedAvgPool2D if x.is_quantized else AvgPool2D)(**_window(node, x))(x.expr))


@converts("L2_POOL_2D")
def l2_pool(node: Node, x: EncodedTensor) -> Expr:
    return activated(node, Sqrt()(AvgPool2D(**_window(node, x))(x.plain * x.plain)))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node, x: EncodedTensor) -> Expr:
    options, size = node.options, 2 * node.options["radius"] + 1
    return LocalResponseNorm(size, -1, options["bias"], options["alpha"] * size, options["beta"])(x.plain)


def _new_size(node: Node, size: EncodedTensor) -> list[int]:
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
def resize_nearest(node: Node, x: EncodedTensor, size: EncodedTensor) -> Expr:
    result = x.expr
    for axis, new in enumerate(_new_size(node, size), 1):
        places = np.floor(_centers(node, x.shape[axis], new) + 0.5 * node.options["align_corners"])
        result = Take(axis)(result, const(places, "int32"))
    return result


def _fixed_places(node: Node, old: int, new: int) -> Array:
    """Where each new pixel lies among the old, in fixed point."""
    one, (above, below) = 1 << _WEIGHT_BITS, _ratio(node, old, new)
    step = (one * above + below // 2) // below
    return np.arange(new) * step + int(node.options["half_pixel_centers"]) * (step // 2 - one // 2)


def _neighbours(node: Node, dtype: str, old: int, new: int) -> list[tuple[Array, Array]]:
    """The old pixel before each new one with its weight, and then the one after."""
    if dtype in _FIXED_POINT:
        first, part = np.divmod(_fixed_places(node, old, new).clip(0).astype(np.int32), 1 << _WEIGHT_BITS)
        return [(first, (1 << _WEIGHT_BITS) - part), (first + 1, part)]
    places = (_centers(node, old, new) - 0.5 * node.options["half_pixel_centers"]).astype(np.float32)
    first = np.floor(places).clip(0)
    return [(first, 1 - (places - first)), (np.ceil(places), places - first)]


def _is_exact(node: Node, old: int, new: int) -> bool:
    """Whether single precision holds the ratio of the sizes."""
    above, below = _ratio(node, old, new)
    return Fraction(above, below).denominator.bit_count() == 1


@converts("RESIZE_BILINEAR")
def resize_bilinear(node: Node, x: EncodedTensor, size: EncodedTensor) -> Expr:
    sizes, is_aligned = _new_size(node, size), node.options["align_corners"]
    if is_aligned and node.options["half_pixel_centers"]:
        raise FormatError("it has both align_corners and half_pixel_centers")
    axes = list(zip(x.shape[1:3], sizes, strict=True))
    if x.dtype != "float32":
        x.require_narrow()
    elif all(_is_exact(node, *axis) for axis in axes):
        mode = "align_corners" if is_aligned else "half_pixel" if node.options["half_pixel_centers"] else "asymmetric"
        return Resize2D(sizes, layout="NHWC", coordinate_transformation_mode=mode)(x.expr)
    vertical, horizontal = (_neighbours(node, x.dtype, *axis) for axis in axes)
    dtype = _FIXED_POINT.get(x.dtype, "float32")
    corners = [
        as_type(Take(2)(Take(1)(x.expr, const(rows, "int32")), const(columns, "int32")), dtype)
        * const(down[:, None, None], dtype)
        * const(across[:, None], dtype)
        for columns, across in horizontal
        for rows, down in vertical
    ]
    total = sum(corners[1:], corners[0])
    if x.dtype in _FIXED_POINT:
        return fractions.halved(total, 2 * _WEIGHT_BITS).astype(x.dtype)
    return (total + 0.5).astype(x.dtype) if x.dtype == "uint8" else total


@converts("DEPTH_TO_SPACE")
def depth_to_space(node: Node, x: EncodedTensor) -> Expr:
    return DepthToSpace(node.options["block_size"], "NHWC")(x.expr)


@converts("SPACE_TO_DEPTH")
def space_to_depth(node: Node, x: EncodedTensor) -> Expr:
    return SpaceToDepth(node.options["block_size"], "NHWC")(x.expr)


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node, x: EncodedTensor, block: EncodedTensor, pads: EncodedTensor) -> Expr:
    pairs = tuple(node.integers(pads, "padding"))
    return SpaceToBatch(tuple(node.integers(block, "block shape")), pairs, node.result.zero)(x.expr)


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node, x: EncodedTensor, block: EncodedTensor, crops: EncodedTensor) -> Expr:
    return BatchToSpace(tuple(node.integers(block, "block shape")), tuple(node.integers(crops, "crops")))(x.expr)
