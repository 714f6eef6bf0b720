"""Anchor boxes, the detections that a network predicts from them, and YOLO's change of resolution."""

import math
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, const, operator
from baton.ops.base import Operator, as_tuple, common_dtype, require_rank, require_shape
from baton.ops.binary import LogicalAnd, LogicalOr, Maximum, Minimum, Where
from baton.ops.boxes import Suppress, column, corners, side_by_side
from baton.ops.creation import Iota, from_sizes
from baton.ops.indexing import Take
from baton.ops.ordering import TopK
from baton.ops.reduction import ArgMax, Max
from baton.ops.selection import Compact, count_true, pick
from baton.ops.shape import BroadcastTo, reshape, transpose
from baton.ops.slicing import concatenate, slice_axis
from baton.ops.unary import Exp, Trunc


def _cells(height: Size, width: Size, dtype: str) -> Expr:
    """The (x, y) of each cell of a feature map, as `[height, width, 1, 2]`."""
    x, y = reshape(Iota(width)(), (width, 1)), reshape(Iota(height)(), (height, 1, 1))
    return side_by_side((height, width, 1), x, y).astype(dtype)


def _around(centres: Expr, halves: Expr) -> Expr:
    return concatenate([centres - halves, centres + halves], -1)


def _clipped(values: Expr, highest: Expr) -> Expr:
    return Maximum()(Minimum()(values, highest), const(0, values.tensor_type.dtype))


def _require_positive(**attributes: tuple[float, ...]) -> None:
    for name, values in attributes.items():
        if not values or min(values) <= 0:
            raise OpError(f"{name} is {list(values)}, and needs one or more positive numbers")


@operator("vision.multibox_prior", Fusion.OPAQUE)
class MultiboxPrior(Operator):
    """SSD's anchors, as fractions of the image: for each cell, one of each size, then the first in each other ratio.

    `steps` and `offsets` place the centres, as (y, x). A step that is not positive is one cell.
    """

    sizes: tuple[float, ...] = (1.0,)
    ratios: tuple[float, ...] = (1.0,)
    steps: tuple[float, ...] = (-1.0, -1.0)
    offsets: tuple[float, ...] = (0.5, 0.5)
    clip: bool = False

    def normalize(self) -> dict[str, Any]:
        return {"sizes": as_tuple(self.sizes), "ratios": as_tuple(self.ratios)}

    def infer(self, data: TensorType) -> TensorType:
        require_rank("data", data, 4, exactly=True)
        _require_positive(sizes=self.sizes, ratios=self.ratios)
        if len(self.steps) != 2 or len(self.offsets) != 2:
            raise OpError("steps and offsets are each a pair, (y, x)")
        count = data.shape[2] * data.shape[3] * (len(self.sizes) + len(self.ratios) - 1)
        return TensorType((1, count, 4), common_dtype(data, accepted=dtypes.FLOATS))

    def expand(self, data: Expr) -> Expr:
        result, (height, width) = self.infer(data.tensor_type), data.tensor_type.shape[2:]
        extent = from_sizes(np.fromiter((width, height), object, 2), "float64")
        steps = const(self.steps[::-1], "float64")
        centres = _cells(height, width, "float64") + const(self.offsets[::-1], "float64")
        shapes = [(size, size) for size in self.sizes]
        shapes += [(self.sizes[0] * math.sqrt(ratio), self.sizes[0] / math.sqrt(ratio)) for ratio in self.ratios[1:]]
        halves = const(shapes, "float64") / 2 * column(extent, 1) / extent  # A size is a fraction of the height.
        boxes = _around(centres * Where()(steps > 0, steps, 1 / extent), halves)
        return reshape(_clipped(boxes, const(1, "float64")) if self.clip else boxes, result.shape).astype(result.dtype)


@operator("vision.multibox_transform_loc", Fusion.OPAQUE)
class MultiboxTransformLoc(Operator):
    """SSD's detections, as rows of (class, score, box) and then rows of -1, and their number in each image.

    `cls_prob` is `[batch, class, anchor]`, and class 0 is the background. Anchors whose best other class scores below
    `threshold` are dropped, and the classes are numbered from 0; with `keep_background`, they stay, as class 0.
    """

    clip: bool = True
    threshold: float = 0.01
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2)
    keep_background: bool = False

    def infer(self, cls_prob: TensorType, loc_pred: TensorType, anchor: TensorType) -> TupleType:
        require_rank("cls_prob", cls_prob, 3, exactly=True)
        batch, classes, count = cls_prob.shape
        require_shape("loc_pred", loc_pred, (batch, 4 * count))
        require_shape("anchor", anchor, (1, count, 4))
        if not dims.at_least(classes, 1 if self.keep_background else 2):
            raise OpError(f"cls_prob has {classes} classes, which leaves none to detect")
        if len(self.variances) != 4:
            raise OpError("variances are four numbers, for x, y, width and height")
        dtype = common_dtype(cls_prob, loc_pred, anchor, accepted=dtypes.FLOATS)
        return TupleType([TensorType((batch, count, 6), dtype), TensorType([batch], "int32")])

    def expand(self, cls_prob: Expr, loc_pred: Expr, anchor: Expr) -> Expr:
        (batch, classes, count), dtype = cls_prob.tensor_type.shape, cls_prob.tensor_type.dtype
        low, high = corners(reshape(anchor, (1, count, 4)))
        shift, growth = corners(reshape(loc_pred, (batch, count, 4)) * const(self.variances, dtype))
        boxes = _around(shift * (high - low) + (low + high) / 2, Exp()(growth) * (high - low) / 2)
        boxes = _clipped(boxes, const(1, dtype)) if self.clip else boxes
        candidates = cls_prob if self.keep_background else slice_axis(cls_prob, 1, 1, classes)
        scores, labels = Max((1,))(candidates), ArgMax((1,))(candidates).astype(dtype)
        confident = scores >= self.threshold
        rows = concatenate(
            [side_by_side((batch, count), Where()(confident, labels, const(0, dtype)), scores), boxes], -1
        )
        if self.keep_background:
            return Tuple([rows, BroadcastTo((batch,))(from_sizes(np.array(count, object), "int32"))])
        return Tuple([pick(rows, Compact()(confident)), count_true(confident)])


@operator("vision.proposal", Fusion.OPAQUE)
class Proposal(Operator):
    """Faster R-CNN's regions, as rows of (image, box): `rpn_post_nms_top_n` an image, repeated if too few are left.

    Each row of `im_info` is an image's height, width and scale. Boxes are in pixels, and include both corners.
    """

    scales: tuple[float, ...] = (4.0, 8.0, 16.0, 32.0)
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    feature_stride: int = 16
    threshold: float = 0.7
    rpn_pre_nms_top_n: int = 6000
    rpn_post_nms_top_n: int = 300
    rpn_min_size: int = 16
    iou_loss: bool = False

    def infer(self, cls_prob: TensorType, bbox_pred: TensorType, im_info: TensorType) -> TensorType:
        _require_positive(scales=self.scales, ratios=self.ratios, feature_stride=(self.feature_stride,))
        _require_positive(rpn_post_nms_top_n=(self.rpn_post_nms_top_n,))
        require_rank("cls_prob", cls_prob, 4, exactly=True)
        (batch, _, *cells), anchors = cls_prob.shape, len(self.scales) * len(self.ratios)
        require_shape("cls_prob", cls_prob, (batch, 2 * anchors, *cells))
        require_shape("bbox_pred", bbox_pred, (batch, 4 * anchors, *cells))
        require_shape("im_info", im_info, (batch, 3))
        dtype = common_dtype(cls_prob, bbox_pred, im_info, accepted=dtypes.FLOATS)
        return TensorType((batch * self.rpn_post_nms_top_n, 5), dtype)

    def _anchor_sizes(self) -> list[tuple[float, float]]:
        """Whole pixels in each ratio, of about one cell's area, and then scaled."""
        widths = [math.floor(math.sqrt(self.feature_stride**2 // ratio) + 0.5) for ratio in self.ratios]
        shapes = [(width, math.floor(width * ratio + 0.5)) for width, ratio in zip(widths, self.ratios, strict=True)]
        return [(width * scale, height * scale) for width, height in shapes for scale in self.scales]

    def _candidates(self, cls_prob: Expr, bbox_pred: Expr, im_info: Expr) -> tuple[Expr, Expr]:
        """A box and a score for each `[batch, y, x, anchor]`. One that is too small, or off the image, scores -1."""
        (batch, _, height, width), dtype = cls_prob.tensor_type.shape, cls_prob.tensor_type.dtype
        anchors, cells = len(self.scales) * len(self.ratios), _cells(height, width, dtype)
        centres, sizes = cells * self.feature_stride + (self.feature_stride - 1) / 2, const(self._anchor_sizes(), dtype)
        deltas = transpose(reshape(bbox_pred, (batch, anchors, 4, height, width)), (0, 3, 4, 1, 2))
        if self.iou_loss:
            boxes = _around(centres, (sizes - 1) / 2) + deltas
        else:
            shift, growth = corners(deltas)
            boxes = _around(shift * sizes + centres, (Exp()(growth) * sizes - 1) / 2)
        info = reshape(im_info, (batch, 1, 1, 1, 3))
        image, least = Take(-1)(info, const([1, 0])), slice_axis(info, -1, 2, 3) * self.rpn_min_size
        low, high = (_clipped(corner, image - 1) for corner in corners(boxes))
        narrow, inside = high - low + 1 < least, cells < Trunc()(image / self.feature_stride)
        small = reshape(LogicalOr()(column(narrow, 0), column(narrow, 1)), (batch, height, width, anchors, 1))
        margin = Where()(small, least / 2, const(0, dtype))
        scores = transpose(slice_axis(cls_prob, 1, anchors, 2 * anchors), (0, 2, 3, 1))
        scores = Where()(LogicalAnd()(column(inside, 0), column(inside, 1)), scores, const(-1, dtype))
        return concatenate([low - margin, high + margin], -1), Where()(column(small, 0), const(-1, dtype), scores)

    def expand(self, cls_prob: Expr, bbox_pred: Expr, im_info: Expr) -> Expr:
        result = self.infer(cls_prob.tensor_type, bbox_pred.tensor_type, im_info.tensor_type)
        dtype, wanted = dtypes.accumulator(result.dtype), self.rpn_post_nms_top_n
        boxes, scores = self._candidates(*(x.astype(dtype) for x in (cls_prob, bbox_pred, im_info)))
        batch, count = scores.tensor_type.shape[0], dims.product(scores.tensor_type.shape[1:])
        boxes, tried = reshape(boxes, (batch, count, 4)), dims.minimum(self.rpn_pre_nms_top_n, count)
        order: Expr = TopK(tried, ret_type="indices")(reshape(scores, (batch, count)))
        order = reshape(order, (batch, 1, order.tensor_type.shape[1]))
        kept: Expr = Suppress()(boxes + const([0, 0, 1, 1], dtype), order, const(wanted), const(self.threshold))
        kept = reshape(kept, (batch, order.tensor_type.shape[2]))
        cyclic = Iota(wanted)().astype("int32") % reshape(count_true(kept >= 0), (batch, 1))
        regions = pick(boxes, pick(kept, pick(Compact()(kept >= 0), cyclic)))
        images = side_by_side((batch, wanted), reshape(Iota(batch)().astype(dtype), (batch, 1)))
        return reshape(concatenate([images, regions], -1), result.shape).astype(result.dtype)


@operator("vision.yolo_reorg", Fusion.INJECTIVE)
class YoloReorg(Operator):
    """Darknet's shuffle of an NCHW tensor into one with `stride` times fewer rows and columns."""

    stride: int = 1

    def infer(self, data: TensorType) -> TensorType:
        require_rank("data", data, 4, exactly=True)
        _require_positive(stride=(self.stride,))
        (batch, channels, height, width), stride = data.shape, self.stride
        if not all(dims.same(rest, 0) for rest in (channels % stride**2, height % stride, width % stride)):
            raise OpError(f"the height and width must be multiples of {stride}, and the channels of {stride**2}")
        return TensorType((batch, channels * stride**2, height // stride, width // stride), data.dtype)

    def expand(self, data: Expr) -> Expr:
        (batch, channels, height, width), stride = data.tensor_type.shape, self.stride
        blocks = reshape(data, (batch, channels // stride**2, height, stride, width, stride))
        return reshape(transpose(blocks, (0, 3, 5, 1, 2, 4)), self.infer(data.tensor_type).shape)
