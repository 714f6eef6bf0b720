"""Histograms, merging and ranges, against NumPy on the raw values."""

import json
from functools import cache, reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import baton
from baton import ir
from baton.base import dims
from baton.ops.histogram import Histogram, blank
from baton.transforms.offload.calibration import Statistics

RELEASED = ROOT / "tests" / "released"
finite = st.floats(width=32, allow_nan=False, allow_infinity=False)
ordinary = st.floats(-8, 8, width=32)
shards = st.lists(st.lists(finite, max_size=12) | st.lists(ordinary, max_size=40), min_size=1, max_size=5)


@cache
def kernel(bins, threads):
    x, old = ir.var("x", shape=[dims.Symbol("n")]), ir.var("old", shape=blank(1, bins).shape, dtype="float64")
    return baton.compile(ir.IRModule.from_expr(Histogram()(x, old)), threads=threads)


def observed(*pieces, bins=4096, threads=2):
    histograms = blank(1, bins)
    for piece in pieces:
        [histograms] = kernel(bins, threads).run({"x": np.asarray(piece, "float32"), "old": histograms}).values()
    return Statistics(histograms[0])


def assert_describes(statistics, values):
    values = np.asarray(values, "float32").astype("float64")
    counts, edges = statistics.histogram()
    assert (statistics.count, statistics.min, statistics.max) == (values.size, values.min(), values.max())
    np.testing.assert_array_equal(counts, np.histogram(values, edges)[0])
    width = edges[1] - edges[0]
    assert np.frexp(width)[0] == 0.5 and not (edges % width).any() and counts[0] and counts[-1]


@settings(max_examples=150)
@given(shards, st.randoms())
def test_any_order_of_samples_or_of_merging_gives_the_histogram_of_all(pieces, random):
    whole = observed(*pieces, bins=64)
    if values := [value for piece in pieces for value in piece]:
        assert_describes(whole, values)
    random.shuffle(pieces)
    assert observed(*pieces, bins=64) == whole
    assert reduce(Statistics.merge, (observed(piece, bins=64) for piece in pieces)) == whole


@pytest.mark.parametrize("size", [1, 1023, 1025, 32_769, 1_200_003])
def test_large_tensors_are_shared_out_among_threads_without_loss(size):
    values = np.maximum(np.random.default_rng(size).standard_normal(size), -1) * (np.arange(size) % 3 != 1)
    assert_describes(statistics := observed(values), values)
    assert statistics == observed(values, threads=1)


def test_a_tiny_negative_value_stays_below_zero_beside_a_huge_one():
    counts, edges = observed([-1e-45, 3e38]).histogram()
    assert counts[0] == 1 and edges[1] == 0


def test_a_tensor_without_values_has_an_empty_range():
    nothing = observed([])
    assert nothing.count == 0 and nothing.histogram()[0].tolist() == [0]
    assert {nothing.range(method) for method in ("minmax", "percentile", "kl", "mse")} == {(0, 0)}


def draw(seed):
    rng = np.random.default_rng(seed)
    values = [rng.standard_normal, rng.laplace, rng.exponential][seed % 3](size=30_000) + rng.choice([0, 0.5, -3])
    return ((np.maximum(values, 0) if seed % 4 == 0 else values) * 10.0 ** rng.integers(-6, 6)).astype("float32")


def squared_error(values, low, high, bits):
    low, high = min(low, 0), max(high, 0)
    step = (high - low) / (2**bits - 1)
    levels = np.clip(np.round(values / step), np.round(low / step), np.round(low / step) + 2**bits - 1)
    return np.mean((values - levels * step) ** 2)


@given(st.integers(0, 999), st.sampled_from([90, 99, 99.9, 100]))
def test_percentiles_are_within_a_bin_of_those_of_the_values(seed, percentile):
    statistics = observed(values := draw(seed))
    width = np.diff(statistics.histogram()[1])[0]
    for actual, of, share in [
        *zip(
            statistics.range("percentile", percentile=percentile),
            [values] * 2,
            (50 - percentile / 2, 50 + percentile / 2),
            strict=True,
        ),
        (statistics.range("percentile", percentile=percentile, symmetric=True)[1], abs(values), percentile),
    ]:
        low, high = (np.percentile(of, share, method=method) for method in ("lower", "higher"))
        assert low - width <= actual <= high + width


@given(st.integers(0, 999), st.sampled_from([4, 8]))
def test_least_squared_error_is_as_good_as_a_search_on_the_values(seed, bits):
    statistics, values = observed(draw(seed)), draw(seed).astype("float64")
    if statistics.min < statistics.max:
        shares = np.linspace(0.2, 1, 12)
        best = min(squared_error(values, a * values.min(), b * values.max(), bits) for a in shares for b in shares)
        assert squared_error(values, *statistics.range("mse", bits=bits), bits) <= 1.1 * best


def divergence(counts, stop, levels):
    p, q = counts[:stop].astype("float64"), np.zeros(stop)
    p[-1] += counts[stop:].sum()
    for level in range(levels):
        part = slice(stop * level // levels, stop * (level + 1) // levels)
        q[part] = max(counts[part].sum(), 1e-4) / max(np.count_nonzero(p[part]), 1) * (p[part] > 0)
    p, q = p[p > 0] / p.sum(), q[p > 0] / q.sum()
    return np.sum(p * np.log(p / q))


@pytest.mark.parametrize("seed", range(3))
def test_the_kl_threshold_has_the_least_divergence(seed):
    values = np.random.default_rng(seed).laplace(size=20_000).astype("float32")
    statistics = observed(values, bins=512)
    width = np.diff(statistics.histogram()[1])[0]
    counts = np.bincount((abs(values) // width).astype(int))
    best = min(range(16, len(counts) + 1), key=lambda stop: divergence(counts, stop, 16))
    assert statistics.range("kl", bits=5, symmetric=True) == (-best * width, best * width)


@pytest.mark.parametrize("method", ["percentile", "kl"])
def test_an_outlier_is_clipped_and_zeros_do_not_drag_the_range_down(method):
    values = np.maximum(np.random.default_rng(0).standard_normal(200_000), 0)
    low, high = observed(values, [20.0]).range(method)
    assert low == 0 and 3 < high < 5


@settings(max_examples=60)
@given(shards, st.sampled_from(["percentile", "kl", "mse"]), st.integers(2, 9))
def test_every_range_lies_within_the_values(pieces, method, bits):
    statistics = observed(*pieces, bins=64)
    low, high = statistics.range(method, bits=bits)
    assert statistics.min <= low <= high <= statistics.max
    low, high = statistics.range(method, bits=bits, symmetric=True)
    assert 0 <= -low == high <= max(-statistics.min, statistics.max)


def test_bad_choices_are_named():
    statistics = observed([1, 2])
    with pytest.raises(baton.BatonError, match=r"no method 'entropy'.*minmax, percentile, kl, mse"):
        statistics.range("entropy")
    with pytest.raises(baton.BatonError, match="percentile must be"):
        statistics.range("percentile", percentile=101)
    with pytest.raises(baton.BatonError, match="4096 bins cannot be merged with those with 64 bins"):
        statistics.merge(observed([1], bins=64))
    with pytest.raises(baton.BatonError, match="only one has the tensor 'a'"):
        baton.Calibration({"a": statistics}, {}, 1).merge(baton.Calibration({"b": statistics}, {}, 1))


@settings(max_examples=40)
@given(pieces=shards)
def test_a_saved_calibration_loads_whole(tmp_path, pieces):
    tensors = {f'"\n{i}': observed(piece, bins=64) for i, piece in enumerate(pieces)}
    saved = baton.Calibration(tensors, {"part": ([], list(tensors))}, 7)
    saved.save(tmp_path / "c.json", "mse", bits=4)
    assert baton.Calibration.load(tmp_path / "c.json") == saved
    stored = json.loads((tmp_path / "c.json").read_text())["tensors"]
    assert {name: tuple(entry["range"]) for name, entry in stored.items()} == saved.ranges("mse", bits=4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n}}", "", "truncated"),
        ("baton.calibration", "other", "not a calibration"),
        ('"version": 1', '"version": 2', "version 2"),
        ('"zeros"', '"zero"', "tensor 'x' lacks 'zeros'"),
        ('"counts":[1', '"counts":[-1', "tensor 'x' is malformed"),
        ('"max":3.0', '"max":NaN', "tensor 'x' is malformed"),
        ('"max":3.0', '"max":Infinity', "tensor 'x' is malformed"),
        ('"bins":16', '"bins":32', "do not fit"),
        ('"inputs": ["x"]', '"inputs": ["w"]', "no tensor 'w'"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, old, new, message):
    (tmp_path / "c.json").write_text((RELEASED / "calibration_v1.json").read_text().replace(old, new))
    with pytest.raises(baton.BatonError, match=f"c.json.*{message}"):
        baton.Calibration.load(tmp_path / "c.json")
