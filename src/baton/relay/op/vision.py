"""The operators of object detection."""

from collections.abc import Sequence

from baton.ir import Expr
from baton.ops.anchors import MultiboxTransformLoc
from baton.ops.suppression import AllClassNonMaxSuppression, GetValidCounts, NonMaxSuppression, RegularNonMaxSuppression
from baton.relay.expr import TupleWrapper
from baton.relay.op._building import as_expr, builder

__all__ = [
    "all_class_non_max_suppression",
    "get_valid_counts",
    "multibox_prior",
    "multibox_transform_loc",
    "non_max_suppression",
    "proposal",
    "regular_non_max_suppression",
    "roi_align",
    "roi_pool",
    "yolo_reorg",
]

multibox_prior = builder("vision.multibox_prior")
proposal = builder("vision.proposal")
roi_align = builder("vision.roi_align")
roi_pool = builder("vision.roi_pool")
yolo_reorg = builder("vision.yolo_reorg")


def multibox_transform_loc(
    cls_prob: Expr,
    loc_pred: Expr,
    anchor: Expr,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    keep_background: bool = False,
) -> TupleWrapper:
    """SSD's detections, as rows of (class, score, box), and their number in each image."""
    decode = MultiboxTransformLoc(clip, threshold, tuple(variances), keep_background)
    return TupleWrapper(decode(cls_prob, loc_pred, anchor), 2)


def get_valid_counts(
    data: Expr, score_threshold: Expr | float, id_index: int = 0, score_index: int = 1
) -> TupleWrapper:
    """How many boxes of each image score above the threshold and have a class, those boxes, and their numbers."""
    return TupleWrapper(GetValidCounts(None, id_index, score_index)(data, as_expr(score_threshold, "float32")), 3)


def non_max_suppression(
    data: Expr,
    valid_count: Expr,
    indices: Expr,
    max_output_size: Expr | int = -1,
    iou_threshold: Expr | float = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Expr | TupleWrapper:
    """The boxes that no better one overlaps: their entries of `indices` and their number, or the boxes themselves."""
    suppress = NonMaxSuppression(
        force_suppress, top_k, coord_start, score_index, id_index, return_indices, invalid_to_bottom
    )
    result = suppress(data, valid_count, indices, as_expr(max_output_size, "int32"), as_expr(iou_threshold, "float32"))
    return TupleWrapper(result, 2) if return_indices else result


def all_class_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: Expr | int = -1,
    iou_threshold: Expr | float = -1.0,
    score_threshold: Expr | float = -1.0,
    output_format: str = "onnx",
) -> TupleWrapper:
    """Suppression within each class, with the results that "onnx" or "tensorflow" defines."""
    limit = as_expr(max_output_boxes_per_class, "int32")
    thresholds = as_expr(iou_threshold, "float32"), as_expr(score_threshold, "float32")
    result = AllClassNonMaxSuppression(output_format)(boxes, scores, limit, *thresholds)
    return TupleWrapper(result, 2 if output_format == "onnx" else 3)


def regular_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    max_detections_per_class: int,
    max_detections: int,
    num_classes: int,
    iou_threshold: float,
    score_threshold: float,
) -> TupleWrapper:
    """TensorFlow Lite's suppression: the best boxes of all classes, their classes, their scores and their number."""
    suppress = RegularNonMaxSuppression(
        max_detections_per_class, max_detections, num_classes, iou_threshold, score_threshold
    )
    return TupleWrapper(suppress(boxes, scores), 4)
