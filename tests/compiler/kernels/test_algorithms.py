"""Every algorithm that a layer is offered, whichever the formula would choose on this machine."""

import numpy as np
import pytest
from compiler.kernels.layers import op, operators
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, random_array

import baton
from baton import ir
from baton.base import dims, target
from baton.compiler import kernels
from baton.compiler.options import scope
from baton.ops import interpreter


def using(algorithm, **knobs):
    return scope(lambda *_: {"algorithm": algorithm, **knobs})


def product(rows, weights):
    return ir.IRModule.from_expr(op("nn.matmul", ir.var("x", shape=(rows, len(weights))), ir.const(weights)))


def multiply(x, weights):
    """The result, and whether the paired product took the weights."""
    module = product(len(x), weights)
    with using("paired"):
        taken = "baton.paired_matmul" in operators(module, target.host())
        return baton.compile(module, threads=2).run({"x": x})["out0"], taken


@pytest.mark.parametrize(("rows", "depth", "columns"), [(37, 1201, 301), (411, 101, 67), (700, 530, 517)])
def test_is_right_and_the_same_on_any_number_of_threads(rows, depth, columns):
    rng = np.random.default_rng(0)
    x, weights = np.abs(random_array(rng, (rows, depth))), random_array(rng, (depth, columns))
    with using("paired"):
        one, three = (baton.compile(product(rows, weights), threads=n).run({"x": x})["out0"] for n in (1, 3))
    assert_close(one, (x.astype("float64") @ weights).astype("float32"), 5e-6)
    assert one.tobytes() == three.tobytes()


@pytest.mark.parametrize(("channels", "taps", "window"), [(1, 475, {"strides": 441}), (3, 200, {"dilation": 2})])
def test_a_long_window_over_a_few_channels(channels, taps, window):
    rng = np.random.default_rng(0)
    x, filters = random_array(rng, (2, channels, 1500)), random_array(rng, (70, channels, taps))
    signal = ir.var("x", shape=(2, channels, dims.Symbol("n")))
    window = {name: [size] for name, size in window.items()}
    module = ir.IRModule.from_expr(op("nn.conv1d", signal, ir.const(filters), padding=[17, 458], **window))
    with using("direct"):
        assert_close(baton.compile(module).run({"x": x})["out0"], interpreter.run(module, {"x": x})["out0"])


def test_a_strided_signal_that_may_be_short_needs_a_clear_gain_for_winograd():
    def is_transformed(length):
        filters = ir.const(random_array(np.random.default_rng(0), (256, 256, 3)))
        layer = op("nn.conv1d", ir.var("x", shape=(1, 256, length)), filters, strides=[2])
        return "baton.winograd_conv" in operators(ir.IRModule.from_expr(layer), target.parse("llvm -mcpu=x86-64-v3"))

    assert is_transformed(4000) and not is_transformed(dims.Symbol("n"))


def test_one_compiled_model_serves_every_number_of_rows():
    rng = np.random.default_rng(0)
    x, weights = random_array(rng, (300, 100)), random_array(rng, (100, 53))
    with using("paired"):
        model = baton.compile(product(dims.Symbol("rows"), weights), threads=2)
    for rows in range(301):
        assert_close(model.run({"x": x[:rows]})["out0"], x[:rows] @ weights)


def test_each_result_is_accurate_whatever_the_sizes_of_rows_features_and_columns():
    rng = np.random.default_rng(1)
    rows, features, columns = (10.0 ** rng.integers(-n, n, size) for n, size in [(20, (37, 1)), (6, 101), (6, 67)])
    x, weights = random_array(rng, (37, 101)), random_array(rng, (101, 67))
    x[3], weights[5], weights[:, 7] = 0, 0, 0
    x, weights = (x * rows * features).astype("float32"), (weights / features[:, None] * columns).astype("float32")
    result, taken = multiply(x, weights)
    assert taken
    assert np.abs((result - x.astype("float64") @ weights) / rows / columns).max() < 1e-4
    assert not result[3].any() and not result[:, 7].any()


def test_what_is_not_finite_stays_in_its_row():
    rng = np.random.default_rng(2)
    x, weights = random_array(rng, (37, 101)), random_array(rng, (101, 67))
    x[2, 5], x[9, 100], x[36, 0] = np.nan, np.inf, -np.inf
    result, taken = multiply(x, weights)
    assert taken
    assert_close(result, np.einsum("mk,kn->mn", x, weights))


def test_a_filter_bank_keeps_its_quiet_bands():
    spectrum = np.tile(np.logspace(6, -9, 101, dtype="float32"), (37, 1))
    bands = np.maximum(2 - np.abs(np.arange(101)[:, None] - 1.5 * np.arange(67)), 0).astype("float32")
    result, taken = multiply(spectrum, bands)
    assert not taken
    np.testing.assert_allclose(result, spectrum @ bands, rtol=1e-5)


@pytest.mark.parametrize("odd", [np.inf, np.nan, 3e38])
def test_weights_that_cannot_be_balanced_are_multiplied_plainly(odd):
    weights = random_array(np.random.default_rng(3), (101, 67))
    weights[4, 6] = odd
    with using("paired"):
        assert "baton.direct_matmul" in operators(product(37, weights), target.host())


def test_exact_rules_it_out():
    module = product(37, random_array(np.random.default_rng(4), (101, 67)))
    with using("paired"):
        assert "baton.direct_matmul" in operators(module, target.host(), exact=True)


@settings(max_examples=settings().max_examples // 3)
@given(st.data())
def test_any_config_on_offer_keeps_the_result(data):
    def pair(*values):
        return data.draw(st.tuples(st.sampled_from(values), st.sampled_from(values)))

    rng, (inputs, outputs) = np.random.default_rng(0), pair(3, 33, 64)
    x, filters = random_array(rng, (2, *pair(14, 29), inputs)), random_array(rng, (*pair(1, 3, 5), inputs, outputs))
    window = {"strides": pair(1, 1, 2), "dilation": pair(1, 1, 3), "padding": pair(0, 2)}
    call = op(
        "nn.conv2d", ir.var("x", shape=x.shape), ir.const(filters), data_layout="NHWC", kernel_layout="HWIO", **window
    )
    offered, module = kernels.knobs(call, target.host(), "float32"), ir.IRModule.from_expr(call)
    with using(**{name: data.draw(st.sampled_from(values)) for name, values in offered.items()}):
        result = baton.compile(module, threads=2).run({"x": x})["out0"]
    assert_close(result, interpreter.run(module, {"x": x})["out0"], 5e-5)
