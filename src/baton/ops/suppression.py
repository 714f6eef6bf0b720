"""Non-maximum suppression in Relay's forms: each sorts, calls `baton.suppress`, and lays out what is left."""

import math

from baton.base import dims, dtypes
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, Tuple, TupleType, const, operator
from baton.ops.base import Operator, common_dtype, require_rank, require_scalars, require_shape
from baton.ops.binary import LogicalAnd, NotEqual, Where
from baton.ops.boxes import Suppress, column, columns, side_by_side, upright
from baton.ops.creation import Iota
from baton.ops.indexing import Gather
from baton.ops.ordering import BestFirst, TopK
from baton.ops.selection import Compact, count_true, pick
from baton.ops.shape import BroadcastTo, reshape, transpose
from baton.ops.slicing import concatenate


def _scalar(value: Expr, dtype: str) -> Expr:
    return reshape(value, ()).astype(dtype)


def _only(condition: Expr, values: Expr, fill: float = -1) -> Expr:
    return Where()(condition, values, const(fill, values.tensor_type.dtype))


def _require_columns(data: TensorType, **numbers: int) -> None:
    require_rank("data", data, 3, exactly=True)
    common_dtype(data, accepted=dtypes.FLOATS)
    for name, number in numbers.items():
        if number < 0 or not dims.at_least(data.shape[2], number + 1):
            raise OpError(f"{name} calls for column {number}, and a box has {data.shape[2]} columns")


@operator("vision.get_valid_counts", Fusion.OPAQUE)
class GetValidCounts(Operator):
    """How many boxes of each image score above the threshold and have a class, those boxes, and their numbers.

    `data` is `[batch, box, column]`. The rest of each result is -1.
    """

    score_threshold: float | None = None  # Relay keeps this attribute, and reads only the input.
    id_index: int = 0
    score_index: int = 1

    def infer(self, data: TensorType, threshold: TensorType) -> TupleType:
        _require_columns(data, score_index=self.score_index, id_index=max(self.id_index, 0))
        require_scalars(score_threshold=threshold)
        return TupleType([TensorType(data.shape[:1], "int32"), data, TensorType(data.shape[:2], "int32")])

    def expand(self, data: Expr, threshold: Expr) -> Expr:
        valid = column(data, self.score_index) > _scalar(threshold, data.tensor_type.dtype)
        if self.id_index >= 0:
            valid = LogicalAnd()(valid, column(data, self.id_index) >= 0)
        numbers = Compact()(valid)
        return Tuple([count_true(valid), pick(data, numbers), numbers])


@operator("vision.non_max_suppression", Fusion.OPAQUE)
class NonMaxSuppression(Operator):
    """The first `valid_count` boxes of each image by falling score, with -1 for those that a better one overlaps.

    With `return_indices`, it gives the survivors' entries of `indices` and their number instead. A box whose score is
    not positive neither suppresses nor is suppressed, and an `iou_threshold` that is not positive changes nothing.
    """

    force_suppress: bool = False
    top_k: int = -1
    coord_start: int = 2
    score_index: int = 1
    id_index: int = 0
    return_indices: bool = True
    invalid_to_bottom: bool = False

    def infer(
        self,
        data: TensorType,
        valid_count: TensorType,
        indices: TensorType,
        max_output_size: TensorType,
        iou_threshold: TensorType,
    ) -> TensorType | TupleType:
        _require_columns(data, coord_start=self.coord_start, score_index=self.score_index)
        _require_columns(data, coord_start=self.coord_start + 3, id_index=max(self.id_index, 0))
        require_shape("valid_count", valid_count, data.shape[:1])
        require_scalars(max_output_size=max_output_size, iou_threshold=iou_threshold)
        if not self.return_indices:
            return data
        require_shape("indices", indices, data.shape[:2])
        return TupleType([TensorType(data.shape[:2], "int32"), TensorType((data.shape[0], 1), "int32")])

    def expand(self, data: Expr, valid_count: Expr, indices: Expr, max_output_size: Expr, iou_threshold: Expr) -> Expr:
        batch, length, _ = data.tensor_type.shape
        numbers, threshold = Iota(length)().astype("int32"), reshape(iou_threshold, ())
        valid = _only(numbers < reshape(valid_count.astype("int32"), (batch, 1)), numbers)
        chosen: Expr = Where()(
            threshold > 0, self._survivors(data, valid, _scalar(max_output_size, "int32"), threshold), valid
        )
        if self.return_indices:
            chosen = pick(indices.astype("int32"), chosen)
        if self.return_indices or self.invalid_to_bottom:
            chosen = pick(chosen, Compact()(chosen >= 0))
        if self.return_indices:
            return Tuple([chosen, reshape(count_true(chosen >= 0), (batch, 1))])
        return pick(data, chosen)

    def _survivors(self, data: Expr, valid: Expr, limit: Expr, threshold: Expr) -> Expr:
        batch, length, _ = data.tensor_type.shape
        scores = column(data, self.score_index)
        order: Expr = BestFirst()(_only(scores > -math.inf, scores, -math.inf), valid >= 0)  # NaN goes last.
        if self.top_k > 0:
            order = _only(Iota(length)() < self.top_k, order)
        boxes = upright(data, self.coord_start)
        if self.id_index >= 0:
            classes = columns(data, self.id_index, 1)
            boxes = concatenate([boxes, _only(classes < 0, classes, 0) if self.force_suppress else classes], -1)
        competes = pick(scores, order) > 0
        candidates = reshape(_only(competes, order), (batch, 1, length))
        kept = reshape(Suppress(inclusive=True)(boxes, candidates, limit, threshold), (batch, length))
        has_room = NotEqual()(reshape(count_true(kept >= 0), (batch, 1)), limit)
        return Where()(competes, kept, _only(has_room, order))


def _require_boxes(boxes: TensorType, scores: TensorType, box_axis: int) -> None:
    require_rank("scores", scores, 3, exactly=True)
    require_shape("boxes", boxes, (scores.shape[0], scores.shape[box_axis], 4))
    common_dtype(boxes, accepted=dtypes.FLOATS)
    common_dtype(scores, accepted=dtypes.FLOATS)


@operator("vision.all_class_non_max_suppression", Fusion.OPAQUE)
class AllClassNonMaxSuppression(Operator):
    """Suppression within each class, for `boxes` of `[batch, box, 4]` and `scores` of `[batch, class, box]`.

    The format "onnx" gives rows of (image, class, box) and their number. "tensorflow" gives, for each image, rows of
    (class, box), their scores and their number. Zeros fill the rest. A negative `iou_threshold` suppresses nothing,
    and a limit below 1 is none.
    """

    output_format: str = "onnx"

    def infer(
        self,
        boxes: TensorType,
        scores: TensorType,
        max_output_boxes_per_class: TensorType,
        iou_threshold: TensorType,
        score_threshold: TensorType,
    ) -> TupleType:
        _require_boxes(boxes, scores, 2)
        require_scalars(
            max_output_boxes_per_class=max_output_boxes_per_class,
            iou_threshold=iou_threshold,
            score_threshold=score_threshold,
        )
        if self.output_format == "onnx":
            return TupleType([TensorType((scores.size, 3), "int64"), TensorType([1], "int64")])
        if self.output_format != "tensorflow":
            raise OpError(f"unknown output_format {self.output_format!r}", fix="pass onnx or tensorflow")
        shape = scores.shape[0], dims.product(scores.shape[1:])
        return TupleType(
            [TensorType((*shape, 2), "int64"), TensorType(shape, "float32"), TensorType(shape[:1], "int64")]
        )

    def expand(self, boxes: Expr, scores: Expr, limit: Expr, iou_threshold: Expr, score_threshold: Expr) -> Expr:
        batch, classes, length = shape = scores.tensor_type.shape
        candidates = BestFirst()(scores, scores > _scalar(score_threshold, scores.tensor_type.dtype))
        limit, threshold = _scalar(limit, "int64"), reshape(iou_threshold, ())
        limit = _only(LogicalAnd()(limit > 0, limit < 2**31), limit).astype("int32")
        kept = Suppress(inclusive=True)(upright(boxes), candidates, limit, _only(threshold >= 0, threshold, 2))
        labels = [reshape(Iota(batch)(), (batch, 1, 1)), reshape(Iota(classes)(), (classes, 1)), kept.astype("int64")]
        if self.output_format == "onnx":
            present = reshape(kept >= 0, [batch * classes * length])
            table = reshape(side_by_side(shape, *labels), (batch * classes * length, 3))
            return Tuple([pick(table, Compact()(present), 0), reshape(count_true(present, dtype="int64"), [1])])
        flat = batch, classes * length
        chosen = Compact()(present := reshape(kept >= 0, flat))
        table, values = (
            reshape(side_by_side(shape, *labels[1:]), (*flat, 2)),
            reshape(pick(scores, kept).astype("float32"), flat),
        )
        return Tuple([pick(table, chosen, 0), pick(values, chosen, 0), count_true(present, dtype="int64")])


@operator("vision.regular_non_max_suppression", Fusion.OPAQUE)
class RegularNonMaxSuppression(Operator):
    """TensorFlow Lite's form: suppression within each class, and then the best `max_detections` of all classes.

    `scores` is `[batch, box, class]`, of which the last `num_classes` count. It gives the boxes, their classes, their
    scores and their number. Zeros fill the rest.
    """

    max_detections_per_class: int
    max_detections: int
    num_classes: int
    iou_threshold: float
    score_threshold: float

    def infer(self, boxes: TensorType, scores: TensorType) -> TupleType:
        _require_boxes(boxes, scores, 1)
        if self.num_classes < 1 or not dims.at_least(scores.shape[2], self.num_classes):
            raise OpError(f"num_classes is {self.num_classes}, and scores has {scores.shape[2]} classes")
        if self.max_detections < 1:
            raise OpError(f"max_detections is {self.max_detections}, and must be at least 1")
        shape = scores.shape[0], self.max_detections
        return TupleType(
            [TensorType((*shape, 4)), TensorType(shape), TensorType(shape), TensorType(shape[:1], "int32")]
        )

    def expand(self, boxes: Expr, scores: Expr) -> Expr:
        batch, length, classes = scores.tensor_type.shape
        boxes = columns(boxes, 0, 4)
        scores = transpose(columns(scores, classes - self.num_classes, self.num_classes), (0, 2, 1))
        limit, threshold = const(self.max_detections_per_class, "int32"), const(self.iou_threshold, "float32")
        kept = Suppress()(boxes, BestFirst()(scores, scores >= self.score_threshold), limit, threshold)

        def padded(values: Expr, fill: float) -> Expr:
            """All classes in one row, which is long enough to take `max_detections` from."""
            spare = BroadcastTo((batch, self.max_detections))(const(fill, values.tensor_type.dtype))
            row = reshape(BroadcastTo(kept.tensor_type.shape)(values), (batch, self.num_classes * length))
            return concatenate([row, spare], 1)

        values = padded(pick(scores, kept, -math.inf).astype("float32"), -math.inf)
        best: Expr = TopK(self.max_detections, ret_type="indices")(values)
        numbers = Gather(1)(padded(kept, -1), best)
        best = _only(numbers >= 0, best)
        labels = padded(reshape(Iota(self.num_classes)(), (self.num_classes, 1)).astype("float32"), 0)
        boxes = concatenate([boxes.astype("float32"), BroadcastTo((batch, 1, 4))(const(0.0))], 1)  # There may be none.
        return Tuple([pick(boxes, numbers, 0), pick(labels, best, 0), pick(values, best, 0), count_true(numbers >= 0)])
