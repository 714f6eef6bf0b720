import numpy as np
from ops.drawing import ALL, FLOATS, case

from baton import ir
from baton.base import dtypes

WIDE_FLOATS = ("float32", "float64")


def boxes(d, *shape):
    """On a coarse grid, so that many overlap and some do so by just the threshold."""
    low = d.rng.integers(0, 4, (*shape, 2))
    return np.concatenate([low, low + d.rng.integers(0, 5, (*shape, 2))], -1).astype(dtypes.to_numpy(d.dtype))


def detections(d, *shape):
    classes = d.array((*shape, 1), "int32", low=-1, high=1).astype(d.dtype)
    return np.concatenate([classes, d.array((*shape, 1), low=-0.2, high=1), boxes(d, *shape)], -1)


@case("baton.suppress", dtypes=FLOATS)
def suppress(d):
    batch, count = d.integer(1, 2), 20 + d.size()
    table = np.concatenate([boxes(d, batch, count), d.array((batch, count, d.integer(0, 1)), low=0, high=0)], -1)
    order = d.tensor((batch, d.integer(1, 3), 40), "int32", low=-3, high=count - 1)
    return d.call(d.input(table, fixed=True), order, ir.const(d.choice(-1, 0, 11)), ir.const(0.5), d.flag())


@case("vision.get_valid_counts", dtypes=WIDE_FLOATS, draws=2)
def get_valid_counts(d):
    return d.call(d.input(detections(d, 2, d.size())), ir.const(0.4), id_index=d.choice(0, -1))


@case("vision.non_max_suppression", dtypes=WIDE_FLOATS, draws=2)
def non_max_suppression(d):
    data, valid = d.input(detections(d, 2, 30)), d.tensor([2], "int32", low=20, high=30)
    indices, limit = d.tensor((2, 30), "int32", low=0, high=99), ir.const(d.choice(-1, 6))
    options = {name: d.flag() for name in ("force_suppress", "return_indices", "invalid_to_bottom")}
    return d.call(data, valid, indices, limit, ir.const(0.5), top_k=d.choice(-1, 15), **options)


@case("vision.all_class_non_max_suppression", dtypes=WIDE_FLOATS, draws=2)
def all_class_non_max_suppression(d):
    limits = ir.const(d.choice(-1, 5)), ir.const(0.5), ir.const(-0.5)
    return d.call(d.input(boxes(d, 2, 21)), d.tensor((2, 3, 21)), *limits, d.choice("onnx", "tensorflow"))


@case("vision.regular_non_max_suppression", dtypes=WIDE_FLOATS, draws=1)
def regular_non_max_suppression(d):
    return d.call(d.input(boxes(d, 2, 21)), d.tensor((2, 21, 4)), 5, d.choice(7, 70), 3, 0.5, 0.1)


@case("vision.multibox_prior", dtypes=WIDE_FLOATS, draws=2)
def multibox_prior(d):
    return d.call(
        d.tensor((1, 2, d.size(), d.size())), (0.3, 0.6), (1, 2, 0.5), d.choice((-1, -1), (0.1, 0.2)), clip=d.flag()
    )


@case("vision.multibox_transform_loc", dtypes=WIDE_FLOATS, draws=2)
def multibox_transform_loc(d):
    probabilities, anchors = d.tensor((2, 3, 9), low=0, high=1), d.input(boxes(d, 1, 9) / 8)
    return d.call(probabilities, d.tensor((2, 36)), anchors, d.flag(), 0.6, keep_background=d.flag())


@case("vision.proposal", dtypes=WIDE_FLOATS, draws=1)
def proposal(d):
    scores, deltas = d.tensor((2, 8, 3, 5), low=0, high=1), d.tensor((2, 16, 3, 5), low=-0.5, high=0.5)
    images = d.input(np.array([[48, 80, 1], [40, 64, 0.5]], d.dtype))
    return d.call(scores, deltas, images, (1, 2), (0.5, 2), 16, 0.6, 40, 12, 12, d.flag())


@case("vision.yolo_reorg", dtypes=ALL, draws=2)
def yolo_reorg(d):
    stride = d.integer(2, 3)
    return d.call(d.tensor((2, stride**2 * d.integer(1, 2), *(stride * n for n in d.integers(2, 1, 4)))), stride)
