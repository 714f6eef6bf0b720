"""`relay.quantize`, against the float model and against its own simulation."""

import numpy as np
import pytest

import baton
from baton import BatonError, ir, relay
from baton.ops import interpreter
from baton.relay import const, nn
from baton.relay.quantize import current_qconfig, qconfig, quantize
from baton.relay.quantize._annotate import attach_simulated_quantize

SHAPE = (1, 4, 8, 8)


def samples(count=1, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return ({"x": rng.normal(0, spread, SHAPE).astype("float32")} for _ in range(count))


def network():
    """A residual block, a concatenation and a classifier."""
    rng = np.random.default_rng(1)

    def layer(x):
        sums = nn.conv2d(x, const(rng.normal(0, 0.15, (4, 4, 3, 3)), "float32"), padding=1)
        return sums + const(rng.normal(0, 0.2, (4, 1, 1)), "float32")

    first = nn.max_pool2d(nn.relu(layer(relay.var("x", shape=SHAPE))), 2, 2)
    block = nn.relu(layer(relay.clip(layer(first), 0, 600)) + first)
    features = nn.batch_flatten(nn.global_avg_pool2d(relay.concatenate([block, first], 1)))
    return ir.IRModule.from_expr(nn.dense(features, const(rng.uniform(0, 0.3, (3, 8)), "float32")))


def made(module, dataset=None, **settings):
    with qconfig(**settings):
        return quantize(module, dataset=dataset)


def result(module, inputs):
    [value] = interpreter.run(module, inputs).values()
    return value


def error(module, model, spread=1.0):
    [inputs] = samples(spread=spread, seed=9)
    return np.linalg.norm(result(module, inputs) - result(model, inputs)) / np.linalg.norm(result(model, inputs))


def calls(function):
    return [node for node in ir.post_order(function) if isinstance(node, ir.Call)]


def products(module):
    return [call.tensor_type.dtype for call in calls(module["main"]) if call.op.name in ("nn.conv2d", "nn.dense")]


def test_a_layer_has_the_integer_form_that_accelerators_take():
    x, weight = relay.var("x", shape=SHAPE), relay.var("w", shape=(4, 4, 1, 1))
    module = ir.IRModule.from_expr(nn.relu(nn.conv2d(x, weight) + const(np.ones((4, 1, 1), "float32"))))
    before = module.astext()
    with qconfig(skip_conv_layers=[]):
        quantized = quantize(module, {"w": np.full((4, 4, 1, 1), 0.3, "float32")})
    assert module.astext() == before
    assert " ".join(call.op.name for call in calls(quantized["main"])) == (
        "multiply round clip cast nn.conv2d add nn.relu add right_shift clip cast annotation.stop_fusion cast multiply"
    )
    [inputs] = samples()
    steps = np.clip(np.round(inputs["x"] * 16), -127, 127).astype("int64").sum(1, keepdims=True) * 77 + 4096
    expected = np.minimum((np.maximum(steps, 0) + 128) >> 8, 127).repeat(4, 1) / 16
    np.testing.assert_array_equal(*baton.compile(quantized).run(inputs).values(), expected)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weight_scale": "max"},
        {"weight_scale": "max", "rounding": "TONEAREST", "global_scale": 7.0},
        {"store_lowbit_output": False},
        {"dtype_input": "int16", "nbit_input": 12, "dtype_activation": "int64", "nbit_activation": 64},
    ],
    ids=str,
)
def test_integers_follow_the_floats_and_the_simulation(settings):
    model, settings = network(), {"skip_conv_layers": [], "skip_dense_layer": False} | settings
    integers, simulated = made(model, **settings), made(model, **settings, do_simulation=True)
    assert "float32" not in products(integers) and set(products(simulated)) == {"float32"}
    assert error(integers, model) < 0.03
    assert error(integers, simulated) < 0.015
    assert ("stop_fusion" in integers.astext()) == settings.get("store_lowbit_output", True)


def test_layers_are_skipped():
    assert products(made(network())) == ["float32", "int32", "int32", "float32"]
    assert products(made(network(), skip_conv_layers=[1], skip_dense_layer=False)) == [
        "int32",
        "float32",
        *["int32"] * 2,
    ]
    assert set(products(made(network(), debug_enabled_ops=["add"]))) == {"float32"}


@pytest.mark.parametrize("mode", ["kl_divergence", "percentile"])
def test_calibration_reads_a_generator_once_and_finds_the_ranges(mode):
    model = network()
    assert error(made(model, samples(64, 30), calibrate_mode=mode, skip_conv_layers=[]), model, 30) < 0.03
    with pytest.warns(UserWarning, match="the dataset is not read"):
        assert error(made(model, samples(1, 30), skip_conv_layers=[]), model, 30) > 0.5


def test_tensors_of_zeros_get_sound_scales():
    body = nn.conv2d(relay.var("x", shape=SHAPE), const(np.zeros((2, 4, 1, 1), "float32"))) + const(1e9)
    module = made(ir.IRModule.from_expr(body), samples(2, 0), calibrate_mode="percentile", skip_conv_layers=[])
    np.testing.assert_allclose(result(module, *samples()), 1e9, rtol=0.01)


def test_the_joined_partitions_equal_the_whole():
    model, settings = network(), {"skip_conv_layers": [], "skip_dense_layer": False}
    parts = made(model, **settings, partition_conversions="fully_integral")
    assert {name.name_hint for name in parts.functions} == {
        "main",
        "quantize_inputs",
        "quantized_main",
        "dequantize_outputs",
    }
    assert "float" not in parts["quantized_main"].astext(show_meta_data=False)
    [inputs] = samples()
    expected = result(made(model, **settings), inputs)
    np.testing.assert_array_equal(*baton.compile(parts).run(inputs).values(), expected)
    stage = relay.create_executor("debug", parts).evaluate
    [narrow] = stage(parts.get_global_var("quantize_inputs"))(inputs["x"])
    assert narrow.dtype == "int8"
    core = stage(parts.get_global_var("quantized_main"))(narrow)
    np.testing.assert_array_equal(stage(parts.get_global_var("dequantize_outputs"))(core).numpy(), expected)


def test_floats_pass_through_the_partitions_unless_forbidden():
    x = relay.var("x", shape=SHAPE)
    sums = nn.conv2d(x, const(np.full((4, 4, 1, 1), 0.25, "float32")))
    model = ir.IRModule.from_expr(relay.Tuple([relay.sin(sums) / x, relay.exp(x)]))
    whole, parts = (made(model, skip_conv_layers=[], partition_conversions=how) for how in ("disabled", "enabled"))
    [inputs] = samples()
    np.testing.assert_equal(*(list(interpreter.run(module, inputs).values()) for module in (whole, parts)))
    with pytest.raises(AssertionError, match="sin stays in floating point, in dequantize_outputs"):
        made(model, skip_conv_layers=[], partition_conversions="fully_integral")


def test_settings_nest_and_a_misspelling_is_pointed_out():
    with qconfig(global_scale=2.0):
        with pytest.warns(UserWarning, match="the nearest is 'global_scale'"), qconfig(global_scales=4.0):
            assert current_qconfig().global_scale == 8
        assert current_qconfig().global_scale == 2
    assert current_qconfig().skip_conv_layers == [0]


@pytest.mark.parametrize(
    ("dataset", "settings", "message"),
    [
        (None, {"calibrate_mode": "kl_divergence"}, "needs a dataset"),
        ([], {"calibrate_mode": "percentile"}, "there are no samples"),
        ([{"x": np.zeros((2, 2))}], {"calibrate_mode": "percentile"}, "sample 0.*shape"),
        (None, {"calibrate_mode": "kl"}, "pass one of global_scale"),
        (None, {"global_scale": 0}, "must be a positive number"),
        (None, {"nbit_input": 9}, "from 2 to 8 for int8"),
        (None, {"skip_conv_layers": 0}, r"a list such as \[0\]"),
    ],
)
def test_bad_input_is_named(dataset, settings, message):
    with pytest.raises(BatonError, match=message):
        made(network(), dataset, **settings)


def test_a_tensor_is_marked_by_hand():
    marked = attach_simulated_quantize(const([0.3, -9.0]), relay.quantize.QAnnotateKind.INPUT)
    inputs = {"dom_scale": np.float32(0.25), "clip_min": np.float32(-7), "clip_max": np.float32(7)}
    assert result(ir.IRModule.from_expr(marked), inputs).tolist() == [0.25, -1.75]
