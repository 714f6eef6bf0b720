"""The custom operator that ends the detection models which TensorFlow's Object Detection API exports."""

import numpy as np
from flatbuffers import flexbuffers

from baton.base.errors import FormatError, UnsupportedError
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.scaling import real
from baton.ir import Expr, const
from baton.ops.base import fields_of
from baton.ops.binary import Where
from baton.ops.creation import Iota
from baton.ops.indexing import Take
from baton.ops.reduction import ArgMax, Max
from baton.ops.shape import ExpandDims, reshape
from baton.ops.slicing import concatenate, crop
from baton.ops.suppression import AllClassNonMaxSuppression, RegularNonMaxSuppression
from baton.ops.unary import Exp


@converts("TFLite_Detection_PostProcess (custom)")
def postprocess(node: Node, offsets: EncodedTensor, scores: EncodedTensor, anchors: EncodedTensor) -> list[Expr]:
    """The boxes, their classes, their scores and their number. Zeros fill the rest."""
    try:
        options = dict(flexbuffers.Loads(node.operation.custom_options))
    except Exception as error:  # The library checks nothing, so damage may raise anything.
        raise FormatError("its options are damaged") from error
    scales = const([options[f"{name}_scale"] for name in "yxhw"], "float32")
    moves, priors = crop(real(offsets), 2, 0, 4) / scales, real(anchors)
    sizes = crop(priors, 1, 2, 4)
    centers, halves = crop(moves, 2, 0, 2) * sizes + crop(priors, 1, 0, 2), Exp()(crop(moves, 2, 2, 4)) * sizes / 2
    boxes = concatenate([centers - halves, centers + halves], 2)
    most, classes = options["max_detections"], options["num_classes"]
    overlap, least = options["nms_iou_threshold"], options["nms_score_threshold"]
    if options["max_classes_per_detection"] != 1:
        raise UnsupportedError("it gives several classes for each detection")
    if options.get("use_regular_nms"):
        suppress = RegularNonMaxSuppression(options.get("detections_per_class", 100), most, classes, overlap, least)
        return [part.astype("float32") for part in fields_of(suppress(boxes, real(scores)))]

    # Each box competes with its best class only. The leading scores are those of the background.
    ratings = crop(real(scores), 2, scores.shape[2] - classes, scores.shape[2])
    best = Max((2,))(ratings)
    # These thresholds are passed by being exceeded and reached; TFLite's, the other way round.
    bounds = np.nextafter(np.array([overlap, least], np.float32), np.array([np.inf, -np.inf], np.float32))
    suppress_all = AllClassNonMaxSuppression("tensorflow")
    rows, _, count = fields_of(suppress_all(boxes, ExpandDims(1)(best), const(most), *map(const, bounds)))
    slots = Iota(most)()
    chosen, is_used = Take()(rows, slots * 2 + 1), slots < count

    def of_chosen(values: Expr) -> Expr:
        mask = reshape(is_used, (most, *[1] * (values.tensor_type.rank - 2)))
        return Where()(mask, Take(1)(values.astype("float32"), chosen), const(0, "float32"))

    return [*map(of_chosen, (boxes, ArgMax((2,))(ratings), best)), count.astype("float32")]
