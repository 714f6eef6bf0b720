"""Gathering, scattering and sparse tensors, against NumPy, onnxruntime and plain loops."""

import numpy as np
import pytest
import scipy.sparse
from ops.running import both_ways, evaluated, inputs_for
from support import onnx_model, run_onnxruntime

import baton
from baton import relay
from baton.base.errors import InputError

RNG = np.random.default_rng


def onnxruntime_gives(node, **inputs):
    return run_onnxruntime(onnx_model(f"y = {node}({', '.join(inputs)})", inputs, ["y"], opset=18), inputs)["y"]


@pytest.mark.parametrize(("batch", "count"), [(0, 1), (0, 3), (1, 1), (1, 2), (2, 1)])
def test_gather_nd_agrees_with_onnxruntime(batch, count):
    data = RNG(0).standard_normal((2, 3, 4, 5), np.float32)
    indices = RNG(1).integers(-2, 2, (count, *data.shape[:batch], 6))
    expected = onnxruntime_gives(f"GatherND<batch_dims={batch}>", x=data, i=np.moveaxis(indices, 0, -1).copy())
    np.testing.assert_array_equal(evaluated(lambda x, i: relay.gather_nd(x, i, batch), data, indices), expected)


@pytest.mark.parametrize("mode", ["update", "add", "mul", "min", "max", "mean"])
def test_updates_apply_one_by_one_in_order(mode):
    joins = {"update": lambda a, b: b, "add": np.add, "mul": np.multiply, "min": min, "max": max}
    join, rng = joins.get(mode, lambda a, b: (a + b) / 2), RNG(2)
    data, updates, indices = rng.standard_normal((4, 5)), rng.standard_normal((9, 5)), rng.integers(-4, 4, (9, 3))
    by_element, by_row = data.copy(), data.copy()
    for (i, j), target in np.ndenumerate(indices):
        by_element[target, j] = join(by_element[target, j], updates[i, j])
    for (i, j), value in np.ndenumerate(updates):
        by_row[indices[i, 0], j] = join(by_row[indices[i, 0], j], value)
    actual = evaluated(lambda *args: relay.scatter_elements(*args, 0, mode), data, indices, updates)
    np.testing.assert_allclose(actual, by_element)
    actual = evaluated(lambda *args: relay.scatter_nd(*args, mode), data, indices[None, :, 0], updates)
    np.testing.assert_allclose(actual, by_row)


def test_the_older_scatters():
    arguments = np.ones((1, 3)), np.array([[2, 2]]), np.array([[5.0, 7.0]])
    assert evaluated(lambda *args: relay.scatter(*args, axis=1), *arguments).tolist() == [[1, 1, 7]]
    assert evaluated(lambda *args: relay.scatter_add(*args, axis=1), *arguments).tolist() == [[1, 1, 13]]


@pytest.mark.parametrize(
    "build",
    [
        lambda x, i: relay.gather_nd(x, relay.reshape(i, (1, -1))),
        lambda x, i: relay.adv_index([x, i]),
        lambda x, i: relay.scatter_elements(x, i, x),
        lambda x, i: relay.scatter_nd(x, relay.reshape(i, (1, -1)), x),
        lambda x, i: relay.segment_sum(x, i, 3),
        lambda x, i: relay.sparse_to_dense(i, [3], x),
    ],
)
def test_an_index_out_of_range_is_an_error_that_names_it(build):
    for run in both_ways(build, np.zeros(3), np.zeros(3, np.int64)):
        for index in (3, -4, 2**40):
            with pytest.raises(InputError, match=f"index {index} is out of range for an axis of size 3"):
                run(np.zeros(3), np.array([0, index, 1]))


def test_an_index_is_checked_where_all_elements_along_its_axis_are_one():
    for run in both_ways(lambda x, i: relay.take(x + x, i, 0, mode="fast"), np.zeros(1), np.zeros(3, np.int64)):
        with pytest.raises(InputError, match="index 5 is out of range for an axis of size 1"):
            run(np.zeros(1), np.array([0, 5, 0]))


def test_taking_nothing_from_nothing():
    arrays = np.zeros(0), np.zeros(0, np.int32)
    for run in both_ways(relay.take, *arrays, symbolic=True):
        assert run(*arrays).shape == (0,)
        with pytest.raises(baton.BatonError):
            run(np.zeros(0), np.zeros(1, np.int32))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(axis):
    indices = np.array([[0, 3, -1], [4, 1, 1]])
    expected = np.moveaxis(np.where(indices[..., None] == np.arange(4), 2, -1), -1, axis)
    on, off = relay.const(2.0), relay.const(-1.0)
    np.testing.assert_array_equal(evaluated(lambda i: relay.one_hot(i, on, off, 4, axis, "int8"), indices), expected)
    dynamic = evaluated(lambda i, depth: relay.one_hot(i, on, off, depth, axis, "int8"), indices, np.array(4))
    np.testing.assert_array_equal(dynamic, expected)


def test_unravel_index_and_invert_permutation():
    flat, shape = RNG(3).permutation(60), np.array([3, 4, 5])
    np.testing.assert_array_equal(evaluated(relay.unravel_index, flat, shape), np.unravel_index(flat, shape))
    np.testing.assert_array_equal(evaluated(relay.invert_permutation, flat), np.argsort(flat))
    for run in both_ways(relay.unravel_index, flat, shape):
        with pytest.raises(InputError, match="the size 0"):
            run(flat, np.array([3, 0, 5]))


def test_argwhere_serves_any_number_of_results():
    data = RNG(4).choice([0, -0.0, 0.5, np.nan], (4, 5, 6))
    for run in both_ways(relay.argwhere, data, symbolic=True):
        for array in (data, np.zeros((2, 2, 2)), data[:0]):
            np.testing.assert_array_equal(run(array), np.argwhere(array))


MATRIX = scipy.sparse.coo_matrix(np.array([[0, 1.5, 0, 2], [0, 0, 0, 0], [3, 0, 0, 0], [0, 0, 4, 0], [0, 0, 0, 0]]))
COORDINATES = np.stack([MATRIX.row, MATRIX.col], 1)


def test_sparse_to_dense():
    expected, default = np.where(MATRIX.toarray(), MATRIX.toarray(), 9), relay.const(9)
    static = evaluated(lambda i, v: relay.sparse_to_dense(i, (5, 4), v, default), COORDINATES, MATRIX.data)
    dynamic = evaluated(lambda *args: relay.sparse_to_dense(*args, default), COORDINATES, np.array([5, 4]), MATRIX.data)
    np.testing.assert_array_equal([static, dynamic], [expected, expected])


def test_sparse_reshape():
    indices, shape = evaluated(relay.sparse_reshape, COORDINATES, np.array([5, 4]), np.array([2, -1, 2]))
    assert shape.tolist() == [2, 5, 2]
    np.testing.assert_array_equal(indices, np.argwhere(MATRIX.toarray().reshape(2, 5, 2)))
    arrays = COORDINATES, np.array([5, 4]), np.array([7, 3])
    for run in both_ways(relay.sparse_reshape, *arrays):
        with pytest.raises(InputError, match="the new shape has 21 elements"):
            run(*arrays)


def test_sparse_fill_empty_rows():
    arrays = COORDINATES, MATRIX.data, np.array([5, 4]), np.array([9.5])
    indices, values, empty = evaluated(relay.sparse_fill_empty_rows, *arrays)
    assert indices.tolist() == [[0, 1], [0, 3], [1, 0], [2, 0], [3, 2], [4, 0]]
    assert values.tolist() == [1.5, 2, 9.5, 3, 4, 9.5]
    assert empty.tolist() == [False, True, False, False, True]


@pytest.mark.parametrize("count", [None, 6])
def test_segment_sum(count):
    data, ids = RNG(5).integers(9, size=(6, 2, 3)), np.array([3, 0, 3, 1, 3])
    expected = [data[:5][ids == i].sum(0) for i in range(count or 4)]
    np.testing.assert_array_equal(evaluated(lambda *args: relay.segment_sum(*args, count), data, ids), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, i: relay.gather_nd(x, i), "indices holds 3 coordinates"),
        (lambda x, i: relay.scatter_elements(x, i, x, 0, "sum"), "unknown kind of update 'sum'"),
        (lambda x, i: relay.scatter_elements(x, x, x), "does not take float64"),
        (lambda x, i: relay.topk(x, 5).astuple(), "k is 5, and axis -1 has only 4 elements"),
        (lambda x, i: relay.sparse_to_dense(i, (9, 9, 9), x), r"sparse_indices has shape \[3, 2\]"),
    ],
)
def test_type_errors_name_the_cause(build, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.ir.infer_types(baton.ir.IRModule.from_expr(build(*inputs_for(np.zeros((3, 4)), np.zeros((3, 2), int)))))
