"""Which parts of an output are judged apart."""

import math

import numpy as np
import pytest
from transforms.quantization.networks import constant, error

import baton
from baton import relay
from baton.ops import interpreter
from baton.transforms.quantization.output_parts import SampledOutput, parts_of


def small_parts(samples):
    _, *parts = parts_of([SampledOutput(sample.shape, np.arange(sample.size), sample.ravel()) for sample in samples])
    return [(part.axis, np.flatnonzero(part.channels).tolist()) for part in parts]


def test_scores_beside_boxes_are_judged_by_their_own_spread():
    rng, x = np.random.default_rng(0), relay.var("x", shape=(16, 32))
    y = relay.nn.dense(x, constant(rng, 10, 32))
    boxes, scores = relay.split(y, [4], axis=1)
    module = baton.IRModule.from_expr(relay.concatenate([boxes * 20.0 + 300.0, relay.sigmoid(scores * 4.0)], 1))
    samples = [{"x": rng.standard_normal((16, 32), np.float32)} for _ in range(8)]
    report = baton.quantize_and_report(module, samples, tolerance=math.inf, threads=1)
    new, old = (np.array([interpreter.run(m, each)["out0"] for each in samples]) for m in (report.module, module))
    assert report.error == pytest.approx(error(new[..., 4:], old[..., 4:]), rel=0.05)
    assert report.error > 5 * error(new, old)


def test_each_gap_in_scale_gives_a_part_along_any_fixed_axis():
    rng, scales = np.random.default_rng(0), np.array([1e4, 1, 1, 1e2])[:, None]
    assert small_parts([rng.standard_normal((1, 4, n)) * scales for n in (9, 20)]) == [(1, [1, 2, 3]), (1, [1, 2])]


def test_a_channel_that_is_switched_off_is_no_part_and_one_beside_a_huge_one_is():
    values = np.random.default_rng(0).standard_normal((16, 1, 3))
    assert (small_parts(values * [1, 1, 1e-7]), small_parts(values * [1e7, 1e7, 1])) == ([], [(1, [2])])


@pytest.mark.parametrize("seed", range(20))
def test_logits_probabilities_and_sparse_features_are_one_part(seed):
    rng = np.random.default_rng(seed)
    logits = rng.standard_normal(10) * 8 + rng.standard_normal((16, 1, 10)) * 0.01
    probabilities = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    features = np.maximum(rng.standard_normal((16, 1, 10)) * 3 + np.repeat([9, -6], [7, 3]), 0)
    assert small_parts(logits) == small_parts(probabilities) == small_parts(features) == small_parts(logits[:1]) == []
