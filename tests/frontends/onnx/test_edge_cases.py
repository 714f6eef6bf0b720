"""What onnxruntime cannot vouch for: values near zero, forms that it lacks, and inputs that must be refused."""

import ml_dtypes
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


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_narrow_weights_are_read_only_by_what_widens_them(dtype):
    stored = (np.abs(X[0]) * 3 if dtype == "uint4" else X[0]).astype(getattr(ml_dtypes, dtype))
    weights, values = {"w": stored, "z": stored[0]}, stored.astype("float32")

    def compiled(nodes):
        return baton.compile(onnx_model(nodes, {"s": X[1, 0]}, ["y"], weights, 25))

    actual = compiled("d = DequantizeLinear(w, s, z) c = Cast<to=1>(w) y = Add(d, c)").run({"s": X[1, 0]})["y"]
    assert_close(actual, (values - values[0]) * X[1, 0] + values)
    with pytest.raises(baton.BatonError, match=r"tensors of type \w+ are not supported"):
        compiled("d = DequantizeLinear(w, s, z) y = QuantizeLinear(d, s, z)")


def test_no_detection_leaves_empty_results():
    nodes = "n = NonZero(x) i = Transpose(n) g = GatherND(x, i) y, first = Unique(g)"
    assert run(nodes, x=X * 0).shape == (0,)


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
