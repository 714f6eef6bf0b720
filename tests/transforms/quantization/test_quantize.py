"""`baton.quantize`, against the float model in the interpreter or in ONNX Runtime."""

import math

import numpy as np
import onnx
import pytest
from support import assert_close, onnx_model, run_onnxruntime
from transforms.quantization.networks import (
    calls,
    constant,
    convolutional,
    error,
    images,
    interpreted_error,
    named,
    texts,
    textual,
    weight_types,
)

import baton
from baton import relay
from baton.export.onnx import to_onnx
from baton.ops import interpreter
from baton.ops.annotation import Detach


@pytest.fixture(scope="module")
def small():
    return baton.quantize(convolutional(), images(16), threads=1)


def test_a_network_becomes_int8_and_keeps_its_answers_names_and_batch_axis(small):
    assert weight_types(small["main"]) == ["int8"] * 3 and not calls(small["main"], "nn.batch_norm")
    assert [str(call.span) for call in calls(small["main"], "nn.conv2d")] == ["stem", "block"]
    [inputs] = images(1, seed=2, batch=20)
    assert error(baton.compile(small).run(inputs)["logits"], run_onnxruntime(convolutional(), inputs)["logits"]) < 0.02


def test_the_exported_file_is_qdq_that_cannot_saturate_and_comes_back_the_same(small, tmp_path):
    baton.save_onnx(small, path := tmp_path / "small.onnx")
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    large = {tensor.data_type for tensor in model.graph.initializer if np.prod(tensor.dims) >= 100}
    assert large == {onnx.TensorProto.UINT8}
    makers = {node.output[0]: node.op_type for node in model.graph.node}
    operands = [name for node in model.graph.node if node.op_type in ("Conv", "MatMul") for name in node.input]
    assert [makers[name] for name in operands] == ["DequantizeLinear"] * 8
    [inputs] = images(1, seed=2, batch=20)
    expected = interpreter.run(small, inputs)["logits"]
    assert error(run_onnxruntime(model, inputs)["logits"], expected) < 0.003
    assert error(interpreter.run(baton.load(path), inputs)["logits"], expected) < 0.003


def test_outlying_columns_and_inputs_beyond_the_samples_do_no_harm():
    quantized = baton.quantize(textual(), texts(16), threads=1)
    assert weight_types(quantized["main"]) == ["int8"] * 2
    inputs = {"ids": np.arange(80).reshape(2, 40)}
    expected = run_onnxruntime(textual(), inputs)["features"]
    assert error(baton.compile(quantized).run(inputs)["features"], expected) < 0.04
    assert error(run_onnxruntime(to_onnx(quantized), inputs)["features"], expected) < 0.04


def fragile():
    """The layer in the middle has to take the small difference of two large numbers."""
    rng, x = np.random.default_rng(0), relay.var("x", shape=(4, 16))
    with named("first"):
        y = relay.nn.dense(x, constant(rng, 16, 16))
    with named("fragile"):
        large = relay.sum(x, axis=1, keepdims=True) * 300.0
        y = relay.nn.dense(relay.concatenate([y + large, y - large], 1), relay.const(np.tile(np.eye(16), 2), "float32"))
    with named("last"):
        y = relay.nn.dense(y, constant(rng, 16, 16))
    return baton.IRModule.from_expr(y), [{"x": rng.standard_normal((4, 16), np.float32)} for _ in range(8)]


def int8_layers(module):
    return [str(call.span) for call in calls(module["main"], "qnn.quantize")]


def test_the_most_sensitive_layers_stay_float_until_the_goal_is_met():
    module, samples = fragile()
    assert int8_layers(quantized := baton.quantize(module, samples)) == ["first", "last"]
    assert interpreted_error(quantized, module, samples[0]) < 0.03
    assert int8_layers(baton.quantize(module, samples, tolerance=math.inf)) == ["first", "fragile", "last"]
    with pytest.warns(UserWarning, match="no layer was quantized: in int8, the goal is missed"):
        assert int8_layers(baton.quantize(module, samples, tolerance=0)) == []


def test_the_default_goal_gives_way_when_it_is_nearly_met_and_a_given_one_does_not():
    module, samples = fragile()
    error = baton.quantize_and_report(module, samples, tolerance=math.inf).error

    class Lenient(baton.Backend):
        name, operators = "lenient", ("nn.dense",)
        arithmetic = baton.Arithmetic(row_scales=True, tolerance=0.7 * error)

    assert len(int8_layers(baton.quantize(module, samples, backend=Lenient()))) == 3
    assert int8_layers(baton.quantize(module, samples, backend=Lenient(), tolerance=0.7 * error)) == ["first", "last"]


def test_a_table_with_a_padding_row_is_quantized():
    table = relay.const(np.random.default_rng(0).standard_normal((256, 16), np.float32))
    module = baton.IRModule.from_expr(relay.take(Detach(0)(table), relay.var("ids", shape=(5,), dtype="int64"), axis=0))
    samples = [{"ids": np.arange(5)}]
    small = baton.quantize(module, samples)
    expected = interpreter.run(module, samples[0])["out0"]
    assert 0 < np.abs(interpreter.run(small, samples[0])["out0"] - expected).max() < 0.02


def test_a_metric_takes_the_place_of_the_default_goal():
    module, samples = fragile()
    signs = interpreter.run(module, samples[0])["out0"] > 0

    def accuracy(model):
        return np.mean((model.run(samples[0])["out0"] > 0) == signs)

    assert int8_layers(baton.quantize(module, samples, metric=accuracy, tolerance=0.05)) == ["first", "last"]
    assert len(int8_layers(baton.quantize(module, samples, metric=lambda model: 1))) == 3
    with pytest.raises(baton.BatonError, match="the metric gives nan for the float model"):
        baton.quantize(module, samples, metric=lambda model: math.nan)
    with pytest.raises(baton.BatonError, match="the metric must give a number, and gave dict"):
        baton.quantize(module, samples, metric=lambda model: {})


def test_layers_in_loops_branches_and_other_functions_are_quantized():
    rng, module = np.random.default_rng(0), baton.IRModule()
    x, state = relay.var("x", shape=(4, 16)), relay.var("state", shape=(4, 16))
    iterations = relay.var("iterations", "int32")
    loop, step = relay.GlobalVar("loop"), relay.tanh(relay.nn.dense(state, constant(rng, 16, 16)))
    body = relay.If(iterations > 0, loop(step, iterations - 1), state)
    module[loop] = relay.Function([state, iterations], body, state.type_annotation)
    never = relay.nn.dense(relay.exp(x), constant(rng, 16, 16))
    module["main"] = relay.Function([x], relay.If(relay.max(x) > 100.0, never, loop(x, relay.const(3))))
    samples = [{"x": rng.standard_normal((4, 16), np.float32)} for _ in range(8)]
    quantized = baton.quantize(module, samples)
    assert (weight_types(quantized["loop"]), weight_types(quantized["main"])) == (["int8"], ["float32"])
    assert 0 < interpreted_error(quantized, module, samples[0]) < 0.04


def test_a_small_recurrent_model_shrinks_and_goes_back_to_onnx():
    rng = np.random.default_rng(0)
    weights = {name: rng.uniform(-0.3, 0.3, (1, 32, 8)).astype("f") for name in "wr"}
    model = onnx_model("y = LSTM <hidden_size = 8> (x, w, r)", {"x": ("float32", [5, 64, 8])}, ["y"], weights)
    samples = [{"x": rng.standard_normal((5, 64, 8), np.float32)} for _ in range(4)]
    report = baton.quantize_and_report(model, samples, threads=1)
    assert report.int8_bytes < 0.85 * report.float_bytes
    written = to_onnx(report.module)
    assert sum(len(tensor.raw_data) for tensor in written.graph.initializer) < report.float_bytes
    assert 0 < error(run_onnxruntime(written, samples[0])["y"], run_onnxruntime(model, samples[0])["y"]) < 0.02


def test_other_layouts_groups_and_element_types():
    rng, x = np.random.default_rng(0), relay.var("x", shape=(2, 6, 6, 8), dtype="float16")
    half = {"data_layout": "NHWC", "kernel_layout": "HWIO", "groups": 2, "strides": 2, "padding": 1}
    y = relay.nn.conv2d(x, constant(rng, 3, 3, 4, 12, scale=0.2).astype("float16"), **half) * 0.5 - 1.0
    y = relay.nn.matmul(y.astype("float32"), constant(rng, 12, 20)) / constant(rng, 20, scale=1)
    module = baton.IRModule.from_expr(y)
    samples = [{"x": rng.standard_normal((2, 6, 6, 8))} for _ in range(8)]
    assert weight_types((quantized := baton.quantize(module, samples))["main"]) == ["int8"] * 2
    assert interpreted_error(quantized, module, {"x": samples[0]["x"].astype(np.float16)}) < 0.03


@pytest.mark.parametrize("value", [3.0, -1e-20, 1e15])
def test_constant_data_and_dead_channels_get_sound_scales(value):
    rng, x = np.random.default_rng(0), relay.var("x", shape=(1, 4, 3, 3))
    weight = rng.standard_normal((32, 4, 1, 1)) * (np.arange(32) % 2)[:, None, None, None]
    y = relay.nn.bias_add(relay.nn.conv2d(x, relay.const(weight, "float32")), constant(rng, 32, scale=abs(value)))
    module, sample = baton.IRModule.from_expr(y), {"x": np.full((1, 4, 3, 3), value, np.float32)}
    quantized = baton.quantize(module, [sample] * 2)
    assert weight_types(quantized["main"]) == ["int8"]
    [actual], [expected] = (
        run_onnxruntime(to_onnx(quantized), sample).values(),
        interpreter.run(module, sample).values(),
    )
    assert_close(actual / np.float32(value), expected / np.float32(value), 0.01)
    with pytest.warns(UserWarning, match="its data was always zero"):
        baton.quantize(module, [{"x": np.zeros((1, 4, 3, 3))}])


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "there are no samples"),
        ([{"x": np.zeros((3, 16))}], {}, r"sample 0: input 'x' has shape \[3, 16\], and the model expects \[4, 16\]"),
        ([{"y": np.zeros((4, 16))}], {}, "'x'"),
        ([{"x": np.ones((4, 16))}, {"x": np.full((4, 16), np.nan)}], {}, "sample 1: 'x' holds NaN.*leave it out$"),
        ([], {"keep_float": None}, "there are no samples"),
        ([], {"keep_float": 0}, "keep_float must be a name, or several"),
        ([], {"tolerance": -1}, "tolerance must be a number, 0 or more"),
        ([], {"tolerence": 1}, "there is no option 'tolerence'"),
        ([], {"metric": 0.9}, "metric must be a function"),
        ([], {"keep_float": ["frist"]}, "cannot keep 'frist' in float.*the nearest is 'first'"),
        ([], {"backend": "nothing"}, "there is no back end named 'nothing'"),
    ],
)
def test_bad_input_is_explained(samples, options, message):
    with pytest.raises(baton.BatonError, match=message):
        baton.quantize(fragile()[0], samples, **options)
