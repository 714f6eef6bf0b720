"""What onnxruntime cannot vouch for: values near zero, forms that it lacks, and inputs that must be refused."""

import numpy as np
import pytest
from support import assert_close, onnx_model

import baton

X = np.random.default_rng(0).standard_normal((2, 6, 3), "float32")


def run(nodes, opset=23, **inputs):
    return baton.compile(onnx_model(nodes, inputs, ["y"], opset=opset)).run(inputs)["y"]


@pytest.mark.parametrize(("dtype", "margin"), [("float16", 10), ("float32", 18), ("float64", 40)])
def test_log_softmax_keeps_a_small_logarithm(dtype, margin):
    x = np.array([0, -margin, -margin], dtype)
    np.testing.assert_allclose(run("y = LogSoftmax(x)", x=x)[0], -np.log1p(2 * np.exp(-margin)), rtol=1e-3)


def test_log1p_keeps_small_and_special_values():
    x = np.float32([-2, -1, -1e-7, 1e-30, 3e-5, 0.5, 3e38, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run("y = Log1p(x)", 29, x=x), np.log1p(x), rtol=1e-6)


def test_lrn_of_even_size_reaches_further_forward():
    totals = np.stack([(X[:, max(c - 1, 0) : c + 3] ** 2).sum(1) for c in range(6)], 1)
    assert_close(run("y = LRN<size=4, alpha=2.0, beta=0.5>(x)", x=X), X / np.sqrt(1 + totals / 2))


def test_grid_sample_of_a_signal():
    grid = np.float32([[[-1], [-0.3], [0.8]]] * 2)
    expected = np.apply_along_axis(lambda row: np.interp(grid[0, :, 0], [-1, 0, 1], row), 2, X)
    assert_close(run("y = GridSample<align_corners=1>(x, grid)", x=X, grid=grid), expected.astype("float32"))


@pytest.mark.parametrize(
    ("nodes", "operand", "message"),
    [
        ("y = GatherND(x, i)", [0, 6], "index 6 is out of range"),
        ("y, z = TopK(x, i)", [4], "index 3 is out of range"),
        ("y = ReverseSequence<batch_axis=0, time_axis=1>(x, i)", [1, 7], "length is given as 7"),
        ("y = TensorScatter(x, x, i)", [0, 1], "starts at 1 does not fit"),
        ("y = Resize(x, , , i)", [2, -6, 3], "negative"),
    ],
)
def test_bad_operand_is_reported(nodes, operand, message):
    with pytest.raises(baton.BatonError, match=message):
        run(nodes, 24, x=X, i=np.int64(operand))
