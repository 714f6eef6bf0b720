"""Whole models in integers. ONNX Runtime gives the float answers, and runs the QDQ files."""

import json
import re

import numpy as np
import onnx
import pytest
from support import onnx_model, run_onnxruntime
from transforms.quantization.networks import calls, convolutional, error, images

import baton
from baton import ir
from baton.base.errors import BatonError, UnsupportedError
from baton.cli.opening import write_module
from baton.export.onnx import to_onnx
from baton.ops import interpreter

RNG = np.random.default_rng(0)
WEIGHTS = {
    "w": RNG.normal(0, 0.2, (4, 4, 3, 3)),
    "m": RNG.normal(0, 0.3, (6, 6)),
    "c": RNG.uniform(0.2, 1, (4, 1, 1)),
    "v": RNG.uniform(0.2, 1, 4),
    "r": RNG.uniform(0.2, 1, 6),
    "gates": RNG.normal(0, 0.4, (1, 24, 6)),
    "causal": np.triu(np.full((6, 6), -np.inf), 1),
    "twice": [1, 1, 2, 2],
}


def model_of(nodes, outputs=("y",)):
    weights = {name: np.float32(value) for name, value in WEIGHTS.items() if name in re.findall(r"\w+", nodes)}
    return onnx_model(nodes, {"x": ("float32", [1, 4, 6, 6])}, list(outputs), weights)


def draws(count=16, seed=1):
    return [{"x": x} for x in np.random.default_rng(seed).uniform(-1, 1, (count, 1, 4, 6, 6)).astype(np.float32)]


def assert_no_floats(module):
    types = [node.known_type for node in ir.post_order(module["main"]) if isinstance(node, ir.Call | ir.Var)]
    assert not any(isinstance(type_, ir.TensorType) and "float" in type_.dtype for type_ in types)


def check(model, samples, most=0.04):
    """In floats, in integers, as QDQ in ONNX Runtime, and read back from that."""
    small = baton.quantize(model, samples, integer_only=True, tolerance=np.inf)
    scales, qdq = baton.tensor_scales(small), to_onnx(small)
    again, steps = baton.load(qdq), scales.quantize(samples[0])
    assert_no_floats(small)
    assert_no_floats(again)
    assert baton.tensor_scales(again) == scales
    actual = interpreter.run(small, steps)
    for name, expected in run_onnxruntime(model, samples[0]).items():
        assert error(np.float32(scales.dequantize(actual)[name]), np.float32(expected)) < most
        for other in run_onnxruntime(qdq, steps), interpreter.run(again, steps):
            assert np.abs(np.int32(other[name]) - actual[name]).mean() < 0.3
    return small


@pytest.fixture(scope="module")
def report():
    return baton.quantize_and_report(convolutional(), images(32), integer_only=True, tolerance=0.1)


def test_a_network_has_the_operators_and_the_accuracy_of_an_int8_file(report):
    assert_no_floats(report.module)
    counts = {name: len(calls(report.module["main"], name)) for name in ("qnn.conv2d", "qnn.dense", "qnn.add", "clip")}
    assert counts == {"qnn.conv2d": 2, "qnn.dense": 1, "qnn.add": 1, "clip": 0}
    [inputs] = images(1, seed=2, batch=20)
    steps = baton.compile(report.module).run(report.scales.quantize(inputs))
    assert steps["logits"].dtype == np.int8
    assert error(report.scales.dequantize(steps)["logits"], run_onnxruntime(convolutional(), inputs)["logits"]) < 0.03
    assert f"the zero point {report.scales.inputs['image'].zero_point}" in str(report) and report.int8_share == 1


@pytest.mark.parametrize("suffix", [".onnx", ".relay", ".json"])
def test_a_saved_model_becomes_c_with_its_scales_and_no_floats(report, tmp_path, suffix):
    path = tmp_path / f"small{suffix}"
    baton.save_onnx(report.module, path) if suffix == ".onnx" else write_module(report.module, path, None)
    baton.export_c(path, tmp_path, shapes={"image": (1, 3, 8, 8)})
    [given], (scale, zero_point) = (
        json.loads((tmp_path / "model.json").read_text())["inputs"],
        report.scales.inputs["image"],
    )
    assert (given["dtype"], given["scale"], given["zero_point"]) == ("int8", scale, zero_point)
    macros = dict(
        line.split()[1:] for line in (tmp_path / "model.h").read_text().splitlines() if "define MODEL_INPUT" in line
    )
    assert (
        np.float32(macros["MODEL_INPUT_0_SCALE"][:-1]) == scale
        and macros["MODEL_INPUT_0_ZERO_POINT"] == f"({zero_point})"
    )
    assert not {"float", "double"} & set((tmp_path / "model.c").read_text().replace("(", " ").replace(")", " ").split())
    [inputs] = map(report.scales.quantize, images(1))
    np.testing.assert_equal(interpreter.run(baton.load(path), inputs), interpreter.run(report.module, inputs))


LAYERS = {
    "excitation": "a = Conv (x, w)  b = HardSwish (a)  p = GlobalAveragePool (b)  s = Sigmoid (p)  y = Mul (b, s)",
    "preactivation": """
        a = BatchNormalization (x, v, v, v, v)  b = Relu (a)  d = Conv <pads = [1, 1, 1, 1]> (b, w)
        e = PRelu (d, c)  y = Concat <axis = 1> (x, e)
    """,
    "decoder": """
        a = ConvTranspose <strides = [2, 2]> (x, w, v)  b = LeakyRelu (a)
        d = Resize <mode = "linear"> (b, "", twice)  y = AveragePool <kernel_shape = [2, 2]> (d)
    """,
    "attention": """
        q = MatMul (x, m)  s = MatMul (q, x)  p = Softmax (s)
        a = MatMul (p, x)  b = Add (a, x)  y = LayerNormalization (b, r, r)
    """,
    "recurrent": """
        rows = ReduceMax <axes = [3], keepdims = 0> (x)  steps = Transpose <perm = [1, 0, 2]> (rows)
        all, y = LSTM <hidden_size = 6, direction = "reverse"> (steps, gates, gates)
    """,
    "masked": "a = Add (x, causal)  y = Softmax (a)",
    "classifier": "a = Sub (x, c)  b = Div (a, c)  d = Flatten <axis = 3> (b)  e = Gemm (d, m, r)  y = Softmax (e)",
}


@pytest.mark.parametrize("nodes", LAYERS.values(), ids=LAYERS)
def test_layers(nodes):
    check(model_of(nodes), draws())


def test_pixels_enter_exactly_and_a_class_stays_an_index():
    samples = [{"x": np.rint(each["x"] * 100 + 100) / np.float32(255)} for each in draws()]
    model = model_of("a = Conv (x, w)  y = Relu (a)  b = MatMul (x, m)  z = ArgMax <axis = 1> (b)", "yz")
    scales = baton.tensor_scales(check(model, samples))
    assert scales.inputs["x"] == (pytest.approx(1 / 255), -128) and list(scales.outputs) == ["y"]


def test_an_input_may_be_an_output_and_the_best_classes_are_ranked():
    nodes = "k = Constant <value_ints = [2]> ()  a = MatMul (x, m)  y, z = TopK (a, k)"
    small, [inputs] = baton.quantize(model_of(nodes, "yz"), draws(), integer_only=True), draws(1)
    scales, expected = baton.tensor_scales(small), run_onnxruntime(model_of(nodes, "yz"), inputs)
    actual = scales.dequantize(interpreter.run(small, scales.quantize(inputs)))
    assert error(actual["y"], expected["y"]) < 0.04 and (actual["z"] == expected["z"]).mean() > 0.9
    same = baton.quantize(model_of("y = Identity (x)"), draws(), integer_only=True)
    assert baton.tensor_scales(same).outputs["y"].scale == pytest.approx(2 / 255, rel=0.05)


def test_quantized_state_starts_from_zero_and_keeps_its_scale():
    nodes, inputs = (
        "a = Mul (h, half)  next = Add (a, x)  y = Tanh (next)",
        dict.fromkeys("xh", ("float32", [1, 4, 6, 6])),
    )
    model = onnx_model(nodes, inputs, ["y", "next"], {"half": np.float32(0.5)})
    small = baton.quantize(baton.load(model, state={"h": "next"}), draws(), integer_only=True)
    scales, stream, state = baton.tensor_scales(small), baton.compile(small), 0
    for inputs in draws(4):
        state = state / 2 + inputs["x"]
        assert error(scales.dequantize(stream.run(scales.quantize(inputs)))["y"], np.tanh(state)) < 0.04


def test_a_model_that_was_trained_in_8_bits_keeps_its_scales():
    nodes = """
        a = QuantizeLinear (x, s, z)  b = DequantizeLinear (a, s, z)  w = DequantizeLinear (steps, s)
        c = Conv (b, w)  d = Relu (c)  e = QuantizeLinear (d, t)  y = DequantizeLinear (e, t)
    """
    weights = {"s": np.float32(0.01), "z": np.uint8(120), "t": np.float32(0.02), "steps": np.int8(WEIGHTS["w"] * 100)}
    small = check(onnx_model(nodes, {"x": ("float32", [1, 4, 6, 6])}, ["y"], weights), draws(), most=0.01)
    assert baton.tensor_scales(small) == ({"x": (np.float32(0.01), -8)}, {"y": (np.float32(0.02), -128)})


def test_a_layer_with_no_integer_form_is_named(command_line, tmp_path):
    onnx.save(model_of("a = Conv (x, w)  [whole] y = ReduceProd (a)"), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **draws()[0])
    status, _, errors = command_line("quantize model.onnx --data data.npz --integer-only --output small.onnx")
    assert status == 1 and "'whole' (prod) cannot be computed in integers" in errors
    assert not (tmp_path / "small.onnx").exists()
    with pytest.raises(UnsupportedError, match=r"'raise' \(power\) cannot be computed in integers"):
        baton.quantize(model_of("a = Exp (x)  b = Mul (x, c)  [raise] y = Pow (a, b)"), draws(), integer_only=True)


def test_a_goal_that_is_missed_is_an_error_and_a_metric_sees_floats():
    model, [inputs] = model_of("[only] y = Conv (x, w)"), draws(1)
    expected = run_onnxruntime(model, inputs)["y"]
    with pytest.raises(BatonError, match=r"the metric falls by 0\.0[01].*'only"):
        baton.quantize(
            model, draws(), integer_only=True, metric=lambda m: -error(m.run(inputs)["y"], expected), tolerance=1e-4
        )
    with pytest.raises(BatonError, match="cannot go with keep_float"):
        baton.quantize(model, draws(), integer_only=True, keep_float=["only"])
