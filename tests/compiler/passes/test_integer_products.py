"""Graphs of quantize and dequantize pairs: what they become, and that they keep onnxruntime's results."""

import numpy as np
import pytest
from compiler.kernels.layers import operators
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import ir
from baton.base import target
from baton.ops.dynamic import required
from baton.ops.qnn.conversion import Dequantize

FLOAT_PRODUCTS = {"baton.direct_matmul", "baton.direct_conv", "baton.winograd_conv"}


def pair(x, scale="s", zero="z"):
    """`x`, quantized and dequantized, as `{x}d`."""
    return f"{x}q = QuantizeLinear({x}, {scale}, {zero}) {x}d = DequantizeLinear({x}q, {scale}, {zero}) "


def steps(rng, *shape, dtype="int8"):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def compared(nodes, inputs, weights, tolerance=None):
    """The names of the operators that the graph compiles to. Its result is `y`."""
    model = onnx_model(nodes, inputs, ["y"], weights, 21)
    module = baton.load(model)
    assert_close(baton.compile(module, threads=2).run(inputs)["y"], run_onnxruntime(model, inputs)["y"], tolerance)
    return {*operators(module, target.host())}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_residual_block_runs_in_integers_and_rounds_ties_to_even(dtype):
    """With powers of two for scales, floats are exact too, and many results are ties."""
    rng, scales = np.random.default_rng(0), np.float32([1 / 4, 1 / 8, 1 / 2, 1 / 16])
    weights = {"s": np.float32(0.25), "z": np.array(17, dtype), "t": np.float32(2), "ws": scales, "bs": scales / 4}
    weights |= {"w": steps(rng, 4, 4, 3, 3) // 40, "d": steps(rng, 4, 1, 3, 3) // 60, "b": np.int32([40, -3, 0, 9])}
    nodes = (
        f"{pair('x')} wd = DequantizeLinear<axis=0>(w, ws) bd = DequantizeLinear<axis=0>(b, bs) "
        f"c = Conv<pads=[1, 1, 1, 1]>(xd, wd, bd) r = Relu(c) p = MaxPool<kernel_shape=[1, 1]>(r) {pair('p', 't')} "
        f"dd = DequantizeLinear(d, s) e = Conv<pads=[1, 1, 1, 1], group=4>(pd, dd) {pair('e', 't')} "
        f"a = Add(ed, xd) {pair('a', 't')} m = MaxPool<kernel_shape=[2, 2]>(ad) j = Concat<axis=1>(m, m) "
        "y = QuantizeLinear(j, t, z)"
    )
    found = compared(nodes, {"x": rng.normal(0, 20, (1, 4, 6, 7)).astype("float32")}, weights)
    assert {"baton.direct_conv_dot", "baton.depthwise_conv"} <= found
    assert not found & FLOAT_PRODUCTS


@pytest.mark.parametrize(
    ("nodes", "in_integers"),
    [
        ("a = DequantizeLinear<axis=0>(x, r, rz) b = DequantizeLinear<axis=1>(w, c, cz) y = MatMul(a, b)", True),
        ("a = DequantizeLinear(x, s, z) b = DequantizeLinear<axis=0>(w, c, cz) y = Gemm<transB=1>(a, b)", True),
        (
            "f = Cast<to=1>(x) q, t, u = DynamicQuantizeLinear(f) "
            "a = DequantizeLinear(q, t, u) b = DequantizeLinear(w, s) y = MatMul(a, b)",
            True,
        ),
        ("a = DequantizeLinear<axis=1>(x, r, rz) b = DequantizeLinear(w, s) y = MatMul(a, b)", False),
        ("a = DequantizeLinear(x, s, z) b = DequantizeLinear<axis=0>(w, c, cz) y = MatMul(a, b)", False),
    ],
    ids=["rows and columns", "transposed", "dynamic", "data along the depth", "weights along the depth"],
)
def test_a_product_is_of_integers_unless_a_scale_varies_along_its_depth(nodes, in_integers):
    rng = np.random.default_rng(1)
    inputs = {"x": steps(rng, 6, 6, dtype="uint8"), "r": rng.random(6, "float32"), "rz": steps(rng, 6, dtype="uint8")}
    weights = {"w": steps(rng, 6, 6), "c": rng.random(6, "float32"), "cz": steps(rng, 6)}
    found = compared(nodes, inputs, weights | {"s": np.float32(0.3), "z": np.uint8(100)})
    assert ("baton.direct_matmul_dot" in found, bool(found & FLOAT_PRODUCTS)) == (in_integers, not in_integers)


def test_a_bias_that_would_overflow_the_sums_stays_a_float():
    weights = {"s": np.float32(1), "w": np.full((4, 2), 127, "int8"), "b": np.int32([2**31 - 1, 5])}
    nodes = "a = DequantizeLinear(x, s) c = DequantizeLinear(w, s) d = DequantizeLinear(b, s) y = Gemm(a, c, d)"
    assert "baton.direct_matmul_dot" in compared(nodes, {"x": np.full((1, 4), 255, "uint8")}, weights)


@pytest.mark.parametrize(
    "source", ["xd = DequantizeLinear(x, s, z)", "f = Cast<to=1>(x) h = Div(f, t) " + pair("h") + "xd = Identity(hd)"]
)
def test_a_costly_function_of_one_byte_is_looked_up(source):
    weights = {"s": np.float32(0.047), "z": np.int8(-9), "t": np.float32(17)}
    nodes = f"{source} g = Sigmoid(xd) {pair('g')} m = Mul(xd, gd) y = QuantizeLinear(m, s, z)"
    found = compared(nodes, {"x": np.arange(-128, 128, dtype="int8")}, weights)
    assert "baton.look_up" in found
    assert "sigmoid" not in found


def test_a_negative_scale_does_not_pass_through_a_max_pool():
    x = steps(np.random.default_rng(2), 1, 2, 4, 4)
    compared("a = DequantizeLinear(x, s) y = MaxPool<kernel_shape=[2, 2]>(a)", {"x": x}, {"s": np.float32(-0.5)})


@pytest.mark.parametrize("axis", [0, 1])
def test_tables_and_weights_stay_8_bit_on_disk(axis, tmp_path):
    rng, inputs = np.random.default_rng(3), {"i": np.int64([[3, 511, -1]])}
    weights = {"e": steps(rng, 512, 512), "w": steps(rng, 512, 512, dtype="uint8"), "r": rng.random(512, "float32")}
    weights |= {"s": np.float32(0.7), "z": np.uint8(128)}
    nodes = f"t = DequantizeLinear<axis={axis}>(e, r) g = Gather(t, i) {pair('g')} v = DequantizeLinear(w, s, z) "
    model = onnx_model(nodes + "y = MatMul(gd, v)", inputs, ["y"], weights, 21)
    baton.compile(model).save(tmp_path / "model.baton")
    assert (tmp_path / "model.baton").stat().st_size < 1.1 * 2 * 512**2
    assert_close(baton.load_compiled(tmp_path / "model.baton").run(inputs)["y"], run_onnxruntime(model, inputs)["y"])


def test_a_check_on_bytes_sees_only_the_values_that_turn_up():
    x = ir.var("x", shape=(3,), dtype="uint8")
    checked = required(x.astype("int64"), x < 10, "{} is too large")
    model = baton.compile(
        ir.IRModule.from_expr(Dequantize()(x, ir.const(0.5), ir.const(0)) + checked.astype("float32"))
    )
    np.testing.assert_array_equal(model.run({"x": np.uint8([0, 2, 9])})["out0"], [0, 3, 13.5])
    with pytest.raises(baton.BatonError, match="10 is too large"):
        model.run({"x": np.uint8([0, 2, 10])})
