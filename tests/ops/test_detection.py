"""The operators of object detection, against onnxruntime's suppression and plain loops."""

import itertools
import math

import numpy as np
import pytest
from ops.running import both_ways, evaluated
from support import onnx_model, run_onnxruntime

from baton import relay

RNG = np.random.default_rng


def random_boxes(rng, *shape):
    low = rng.uniform(0, 3, (*shape, 2))
    return np.concatenate([low, low + rng.uniform(1, 3, (*shape, 2))], -1).astype(np.float32)


def selected(boxes, scores, limit=1000, overlap=0.4, least=-1e9):
    """onnxruntime's rows of (image, class, box)."""
    inputs = {"b": np.float32(boxes), "s": np.float32(scores), "n": np.array([limit])}
    inputs |= {"o": np.float32([overlap]), "t": np.float32([least])}
    return run_onnxruntime(onnx_model("y = NonMaxSuppression(b, s, n, o, t)", inputs, ["y"]), inputs)["y"]


def test_all_class_suppression_agrees_with_onnxruntime_for_any_number_of_boxes():
    rng = RNG(0)
    boxes, scores = random_boxes(rng, 2, 200), rng.standard_normal((2, 3, 200), np.float32)
    boxes[:, ::3] = boxes[:, ::3][..., [2, 1, 0, 3]]  # Any two opposite corners will do.

    def build(boxes, scores):
        return relay.vision.all_class_non_max_suppression(boxes, scores, 19, 0.4, -0.5)

    for run in both_ways(build, boxes, scores, symbolic=True):
        for count in (200, 9, 0):
            arrays = boxes[:, :count], scores[..., :count]
            rows, [number] = run(*arrays)
            np.testing.assert_array_equal(rows[:number], selected(*arrays, 19, least=-0.5))
            assert not rows[number:].any()


def test_all_class_suppression_in_the_format_of_tensorflow():
    boxes, scores = random_boxes(RNG(1), 2, 30), RNG(2).random((2, 3, 30), np.float32)
    expected = selected(boxes, scores, least=0.3)
    rows, values, numbers = evaluated(
        lambda *args: relay.vision.all_class_non_max_suppression(*args, -1, 0.4, 0.3, "tensorflow"), boxes, scores
    )
    for image, number in enumerate(numbers):
        own = expected[expected[:, 0] == image]
        np.testing.assert_array_equal(rows[image, :number], own[:, 1:])
        np.testing.assert_array_equal(values[image, :number], scores[tuple(own.T)])


@pytest.mark.parametrize(("limit", "top"), [(3, 4), (99, 200)])
def test_regular_suppression(limit, top):
    boxes, scores = random_boxes(RNG(3), 1, 30), RNG(4).random((1, 30, 4), np.float32)
    by_class = scores[..., 1:].transpose(0, 2, 1)
    best = np.array(sorted(selected(boxes, by_class, limit, least=0.2), key=lambda row: -by_class[tuple(row)])[:top])
    *results, [number] = evaluated(
        lambda *args: relay.vision.regular_non_max_suppression(*args, limit, top, 3, 0.4, 0.2), boxes, scores
    )
    for [actual], expected in zip(results, [boxes[0, best[:, 2]], best[:, 1], by_class[tuple(best.T)]], strict=True):
        np.testing.assert_array_equal(actual[:number], expected)
        assert not actual[number:].any()


@pytest.mark.parametrize(("force", "top_k", "limit"), [(False, -1, -1), (True, -1, 5), (False, 20, -1)])
def test_valid_boxes_and_their_suppression(force, top_k, limit):
    rng = RNG(5)
    classes, scores, boxes = rng.integers(-1, 2, 80), rng.random(80), random_boxes(rng, 80)
    data = np.column_stack([classes, scores, boxes]).astype(np.float32)[None]
    valid = np.flatnonzero((scores > 0.3) & (classes >= 0))
    [count], packed, numbers = arrays = evaluated(lambda x: relay.vision.get_valid_counts(x, 0.3), data)
    assert numbers[0].tolist() == [*valid, *[-1] * (80 - count)]
    np.testing.assert_array_equal(packed[0], np.where(numbers.T < 0, -1, data[0, numbers[0]]))

    ranked = valid[np.argsort(-scores[valid])][: top_k if top_k > 0 else None]
    apart = boxes + (0 if force else 100 * classes[:, None])
    kept = ranked[selected(apart[None, ranked], scores[None, None, ranked], limit if limit > 0 else 99)[:, 2]]

    def suppressed(**options):
        def build(count, data, numbers):
            return relay.vision.non_max_suppression(data, count, numbers, limit, 0.4, force, top_k, **options)

        return evaluated(build, *arrays)

    [indices], [[number]] = suppressed()
    assert indices.tolist() == [*kept, *[-1] * (80 - number)]
    [in_place] = suppressed(return_indices=False)
    np.testing.assert_array_equal(
        in_place[: len(ranked)], np.where(np.isin(ranked, kept)[:, None], data[0, ranked], -1)
    )
    [moved] = suppressed(return_indices=False, invalid_to_bottom=True)
    np.testing.assert_array_equal(moved, [*data[0, kept], *[[-1] * 6] * (80 - number)])


def test_multibox_prior():
    expected = []
    for y, x in itertools.product(range(2), range(5)):
        for size, ratio in ((0.5, 1), (0.2, 1), (0.5, 3)):
            centre, half = np.array([(x + 0.5) / 5, (y + 0.25) * 0.3]), size / 2 * np.sqrt([0.16 * ratio, 1 / ratio])
            expected.append([*centre - half, *centre + half])
    actual = evaluated(
        lambda x: relay.vision.multibox_prior(x, (0.5, 0.2), (1, 3), (0.3, -1), (0.25, 0.5), True),
        np.zeros((1, 1, 2, 5)),
    )
    np.testing.assert_allclose(actual[0], np.clip(expected, 0, 1))


@pytest.mark.parametrize("background", [False, True])
def test_multibox_transform_loc(background):
    rng = RNG(6)
    chances, moves, anchors = rng.random((1, 3, 20)), rng.standard_normal((1, 80)), random_boxes(rng, 1, 20) / 5
    expected = []
    for scores, move, box in zip(chances[0, 1 - background :].T, moves.reshape(20, 4), anchors[0], strict=True):
        size = box[2:] - box[:2]
        centre, half = box[:2] + size * (0.5 + 0.1 * move[:2]), size / 2 * np.exp(0.2 * move[2:])
        if background or scores.max() >= 0.7:
            label = scores.argmax() * (scores.max() >= 0.7)
            expected.append([label, scores.max(), *np.clip([*centre - half, *centre + half], 0, 1)])
    [rows], [number] = evaluated(
        lambda *args: relay.vision.multibox_transform_loc(*args, threshold=0.7, keep_background=background),
        *(chances, moves, anchors.astype(np.float64)),
    )
    np.testing.assert_allclose(rows[:number], expected, atol=1e-6)


@pytest.mark.parametrize("wanted", [4, 50])
def test_proposal(wanted):
    rng, shapes = RNG(7), [(23, 12), (46, 24), (11, 22), (22, 44)]
    scores, deltas = rng.random((1, 8, 3, 4)), rng.uniform(-0.6, 0.6, (1, 16, 3, 4))
    boxes, values = [], []
    for y, x, (anchor, size) in itertools.product(range(3), range(4), enumerate(map(np.array, shapes))):
        delta = deltas[0, 4 * anchor : 4 * anchor + 4, y, x]
        centre, half = 16 * np.array([x, y]) + 7.5 + delta[:2] * size, (np.exp(delta[2:]) * size - 1) / 2
        low, high = np.clip([centre - half, centre + half], 0, [59, 47])
        small = min(high - low + 1) < 10
        boxes.append([*low - 5 * small, *high + 5 * small])
        values.append(-1 if small or x >= math.floor(60 / 16) else scores[0, 4 + anchor, y, x])
    boxes = np.array(boxes)[np.argsort(-np.array(values), kind="stable")[:30]]
    kept = selected(boxes[None] + [0, 0, 1, 1], -np.arange(30)[None, None], overlap=0.3)[:, 2]
    actual = evaluated(
        lambda *args: relay.vision.proposal(*args, (1, 2), (0.5, 2), 16, 0.3, 30, wanted, 20, False),
        *(scores, deltas, np.array([[48, 60, 0.5]])),
    )
    np.testing.assert_allclose(actual, np.insert(boxes[np.resize(kept, wanted)], 0, 0, axis=1), atol=1e-9)


def test_yolo_reorg():
    data = np.arange(2 * 8 * 4 * 6).reshape(2, 8, 4, 6)
    planes = data.reshape(2, 2, 8, 12)
    expected = np.concatenate([planes[..., y::2, x::2] for y in range(2) for x in range(2)], 1).reshape(2, 32, 2, 3)
    np.testing.assert_array_equal(evaluated(lambda x: relay.vision.yolo_reorg(x, 2), data), expected)
