"""Rounding weights, against rounding each to its nearest step."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from baton import Arithmetic
from baton.transforms.quantization.observing import Moments
from baton.transforms.quantization.weights import round_weight


@given(groups=st.integers(1, 3), depth=st.sampled_from([40, 97, 601]), seed=st.integers(0, 99))
def test_compensation_beats_nearest_rounding_and_leaves_no_bias(groups, depth, seed):
    rng = np.random.default_rng(seed)
    mixing = rng.standard_normal((groups, 8, depth))
    rows = (rng.standard_normal((groups, 400, 8)) @ mixing + 2).astype(np.float32)
    weight, bias = rng.standard_normal((groups, depth, 6), np.float32), rng.standard_normal(groups * 6)
    product = SimpleNamespace(rows=lambda *_: rows, is_convolution=True)
    moments = Moments(product, SimpleNamespace(min=rows.min(), max=rows.max()), 1)
    moments.add(rows)
    steps, scales, new_bias = round_weight(weight, bias, moments, np.ones((groups, depth), "f"), 1.0, Arithmetic())
    scales, moved = scales.reshape(groups, 1, 6), (new_bias - bias).reshape(groups, 1, 6)
    errors = rows @ (steps * scales - weight) + moved
    nearest = rows @ (np.rint(weight / scales) * scales - weight)
    assert np.abs(errors.mean(axis=1)).max() < 1e-3 and errors.std() < nearest.std(axis=1).mean() / 2
