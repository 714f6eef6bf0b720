"""Between its inputs and its outputs, a model in half precision computes in float32."""

import numpy as np
import pytest
from compiler.kernels.layers import op
from support import assert_close, onnx_model, random_array, run_onnxruntime

import baton
from baton import ir
from baton.base import dtypes

HALVES = pytest.mark.parametrize("dtype", dtypes.HALVES)


def run(expr, target="llvm", **inputs):
    return baton.compile(ir.IRModule.from_expr(expr), target).run(inputs)["out0"]


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_length_beyond_the_range_still_normalizes(target):
    x, data = ir.var("x", shape=(3, 300), dtype="float16"), random_array(np.random.default_rng(0), (3, 300)) * 99
    unit = run(x / op("sqrt", op("sum", x * x, axis=[1], keepdims=True)), target, x=data.astype("float16"))
    assert_close(unit, (data / np.linalg.norm(data, axis=1, keepdims=True)).astype("float16"))


def test_scores_beyond_the_range_still_attend():
    rng = np.random.default_rng(1)
    inputs = {name: (random_array(rng, (2, 9, 64)) * 150).astype("float16") for name in "qkv"}
    nodes = "t = Transpose <perm = [0, 2, 1]> (k) s = MatMul(q, t) z = Mul(s, c) p = Softmax(z) y = MatMul(p, v)"
    model = onnx_model(nodes, inputs, ["y", "p"], {"c": np.float16(1e-4)})
    expected = run_onnxruntime(model, inputs)
    for name, value in baton.compile(model).run(inputs).items():
        assert_close(value, expected[name])


@HALVES
def test_small_terms_are_not_lost_between_kernels(dtype):
    x = ir.var("x", shape=(4,), dtype=dtype)
    shifted = op("annotation.stop_fusion", x + 4096.0)
    data = np.array([0.25, 0.5, 1, 1.5], dtypes.to_numpy(dtype))
    np.testing.assert_array_equal(run(shifted - 4096.0, x=data), data)


@HALVES
def test_a_cast_of_the_model_rounds(dtype):
    x, data = ir.var("x", shape=(3,)), np.float32([1.001, 2049.5, 1e5])
    with np.errstate(over="ignore"):
        expected = data.astype(dtypes.to_numpy(dtype)).astype("float32")
    np.testing.assert_array_equal(run(op("abs", x.astype(dtype)).astype("float32"), x=data), expected)


@pytest.mark.parametrize(
    "middle",
    [
        "m = If(go) <then_branch = a () => (b) { b = Mul(s, s) }, else_branch = c () => (d) { d = Neg(s) }>",
        "m = Loop(one, go, s) <body = f (i, on, t) => (more, u) { more = Identity(on) u = Mul(t, t) }>",
        "keep = Greater(x, zero) t = Compress(s, keep) m = Mul(t, t)",
        "t = ReduceSumSquare <keepdims = 0> (s) third = Div(t, three) m = Expand(third, shape)",
    ],
)
def test_values_stay_wide_across_branches_loops_and_regions(middle):
    inputs = {"x": np.float16([300, 300, 300]), "go": np.array(True)}
    weights = {"one": np.int64(1), "zero": np.float16(0), "three": np.float16(3), "shape": np.int64([3])}
    model = onnx_model(f"s = Mul(x, x) {middle} r = Sqrt(m) y = Sqrt(r)", inputs, ["y"], weights)
    np.testing.assert_array_equal(baton.compile(model).run(inputs)["y"], inputs["x"])


@HALVES
def test_weights_stay_half_their_size(dtype, tmp_path):
    rng = np.random.default_rng(2)
    table, weight = random_array(rng, (512, 256), dtype), random_array(rng, (512, 256), dtype)
    rows = op("take", ir.Constant(table), ir.var("i", shape=(2,), dtype="int64"), axis=0)
    model = baton.compile(ir.IRModule.from_expr(op("nn.dense", rows, ir.Constant(weight))))
    model.save(tmp_path / "model.baton")
    assert (tmp_path / "model.baton").stat().st_size < 1.2 * (table.nbytes + weight.nbytes)
    expected = dtypes.widen(table[[7, 3]]) @ dtypes.widen(weight).T
    assert_close(model.run({"i": np.array([7, 3])})["out0"], expected.astype(table.dtype))
