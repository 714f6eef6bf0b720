"""Sorting and searching, against Python's own."""

import bisect
import math

import numpy as np
import pytest
from ops.running import both_ways, evaluated

from baton import relay
from baton.base import dtypes
from baton.base.errors import InputError


def rank(value):
    return (1, 0) if math.isnan(value) else (0, value)


def order_of(row, ascending):
    values = dtypes.widen(row).tolist()
    return sorted(range(len(values)), key=lambda i: rank(values[i]), reverse=not ascending)


def awkward(rng, shape, dtype):
    """Many ties, and the ends of the type's range."""
    if dtype in dtypes.FLOATS:
        pool = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-7, -1e-7, *rng.standard_normal(40)])
    elif dtype == "bool":
        pool = np.array([False, True])
    else:
        low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
        pool = np.array([low, high, 0, 1, *rng.integers(low, high, 40, dtype).tolist()], dtype)
    return rng.choice(pool, shape).astype(dtypes.to_numpy(dtype))


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_sorts_are_stable_at_every_length_with_nan_largest(dtype):
    rng, ascending = np.random.default_rng(0), dtypes.ALL.index(dtype) % 2
    for run in both_ways(lambda x: relay.argsort(x, is_ascend=ascending), awkward(rng, (1, 1), dtype), symbolic=True):
        for length in (0, 1, 2, 3, 7, 8, 9, 64, 1000):
            data = awkward(rng, (3, length), dtype)
            assert run(data).tolist() == [order_of(row, ascending) for row in data]


@pytest.mark.parametrize(
    ("dtype", "k", "ascending"), [("float32", 5, False), ("int64", 70, True), ("float64", 1, False)]
)
def test_topk_is_the_start_of_a_sort(dtype, k, ascending):
    rng = np.random.default_rng(1)
    data = awkward(rng, (2000, 2), dtype)
    for run in both_ways(lambda x: relay.topk(x, k, 0, is_ascend=ascending), data, symbolic=True):
        for array in (
            data,
            data[:k],
            np.sort(data, 0),
            np.sort(data, 0)[::-1],
            np.full_like(data, np.sort(data, 0)[-1]),
        ):
            values, indices = run(array)
            assert indices.T.tolist() == [order_of(row, ascending)[:k] for row in array.T]
            np.testing.assert_array_equal(values, np.take_along_axis(array, indices, 0))


def test_k_may_be_known_only_at_run_time():
    data = np.array([3.0, 9.0, 1.0, 9.0])
    for run in both_ways(lambda x, k: relay.topk(x, k, ret_type="indices"), data, np.array(2)):
        assert [run(data, np.array(k)).tolist() for k in (2, 0)] == [[1, 3], [1, 3, 0, 2]]
        with pytest.raises(InputError, match="out of range"):
            run(data, np.array(5))


def test_sort_along_an_inner_axis():
    data = awkward(np.random.default_rng(2), (3, 50, 4), "float32")
    np.testing.assert_array_equal(evaluated(lambda x: relay.sort(x, 1, False), data), np.sort(data, 1)[:, ::-1])


@pytest.mark.parametrize("right", [False, True])
def test_searchsorted(right):
    rng, search = np.random.default_rng(3), bisect.bisect_right if right else bisect.bisect_left
    values = awkward(rng, (2, 30), "float32")
    for run in both_ways(lambda *args: relay.searchsorted(*args, right), values, values, symbolic=True):
        for length in (0, 1, 2, 5, 16, 99):
            rows = np.sort(awkward(rng, (2, length), "float32"))
            expected = [[search(row, rank(x), key=rank) for x in xs] for row, xs in zip(rows, values, strict=True)]
            assert run(rows, values).tolist() == expected


@pytest.mark.parametrize("is_sorted", [False, True])
def test_unique(is_sorted):
    data = np.random.default_rng(4).integers(-9, 9, 40)
    for run in both_ways(lambda x: relay.unique(x, is_sorted, True), data, symbolic=True):
        for array in (data, data[:1], data[:0]):
            items = array.tolist()
            distinct = sorted(set(items)) if is_sorted else list(dict.fromkeys(items))
            values, first, which, [number], counts = run(array)
            assert values[:number].tolist() == distinct
            assert first[:number].tolist() == list(map(items.index, distinct))
            assert which.tolist() == list(map(distinct.index, items))
            assert counts[:number].tolist() == list(map(items.count, distinct))
