"""Products in int16: near the float answer, never overflowing, and smaller to store."""

import numpy as np
import pytest
from compiler.kernels.layers import op
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random_array

import baton
from baton import ir
from baton.base import dims, target
from baton.compiler.options import scope
from baton.ops import interpreter
from baton.ops.recurrence import Recurrence

pytestmark = pytest.mark.skipif(target.host().arch != "x86_64", reason="only x86 has int16 products")

MACHINES = ["llvm", "llvm -mattr=-avx512f", "llvm -mcpu=x86-64"]


def dense(x, weights):
    return op("nn.dense", x, ir.Constant(weights))


def rounded(result, machine="llvm", threads=2):
    with scope(lambda *_: {"algorithm": "rounded"}):
        model = baton.compile(ir.IRModule.from_expr(result), machine, threads, precision="fast")
    return lambda x: model.run({"x": x})["out0"]


def error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(1, 500), st.integers(1, 700), st.integers(1, 150), st.sampled_from(MACHINES), st.booleans())
def test_a_dense_layer_is_near_numpy(rows, depth, columns, machine, is_open):
    rng = np.random.default_rng([rows, depth, columns])
    x, weights, bias = (random_array(rng, shape) for shape in [(rows, depth), (columns, depth), (columns,)])
    data = ir.var("x", shape=(dims.Symbol("rows") if is_open else rows, depth))
    run = rounded(op("add", dense(data, weights), ir.Constant(bias)), machine)
    scale = np.linalg.norm(x, axis=1)[:, None] * np.linalg.norm(weights, axis=1)
    assert (np.abs(run(x) - (x.astype("float64") @ weights.T + bias)) <= 1e-4 * scale + 1e-6).all()


@pytest.mark.parametrize(
    ("name", "shape", "filters", "window"),
    [
        ("nn.conv1d", (2, 5, 40), (7, 5, 3), {"dilation": (3,), "padding": (2,)}),
        ("nn.conv2d", (1, 3, 21, 20), (18, 3, 7, 7), {"strides": (2, 2), "padding": (3, 3)}),
        ("nn.conv3d", (1, 6, 5, 6, 7), (9, 6, 3, 3, 3), {"padding": (1, 1, 1)}),
        ("nn.conv2d_transpose", (1, 8, 6, 5), (8, 10, 4, 4), {"strides": (2, 2), "padding": (1, 1)}),
    ],
)
def test_each_kind_of_convolution_is_rounded(name, shape, filters, window):
    rng = np.random.default_rng(0)
    x, weights = random_array(rng, shape), ir.Constant(random_array(rng, filters))
    run = rounded(op(name, ir.var("x", shape=shape), weights, **window))
    assert 3e-6 < error(run(x), interpreter.evaluate(op(name, ir.Constant(x), weights, **window))) < 1e-3


@pytest.mark.parametrize("depth", [2, 4, 4096, 32768])
def test_a_row_parallel_to_a_column_does_not_overflow(depth):
    signs = np.random.default_rng(depth).choice(np.float32([-1, 1]), (8, depth))
    assert error(rounded(dense(ir.var("x", shape=signs.shape), signs))(signs), signs @ signs.T) < 5e-3


def test_a_large_input_with_small_weights_costs_the_others_no_digits():
    rng = np.random.default_rng(1)
    x, weights = random_array(rng, (30, 256)), random_array(rng, (64, 256))
    x[:, 7], weights[:, 7] = x[:, 7] * 3000, weights[:, 7] / 3000
    assert 3e-6 < error(rounded(dense(ir.var("x", shape=x.shape), weights))(x), x @ weights.T) < 5e-4


def test_two_layers_in_a_chain_give_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(2)
    x, first, second = (random_array(rng, shape) for shape in [(900, 48), (96, 48), (40, 96)])
    result = dense(op("nn.relu", dense(ir.var("x", shape=x.shape), first)), second)
    one, three = (rounded(result, threads=n)(x) for n in (1, 3))
    assert one.tobytes() == three.tobytes() and error(one, np.maximum(x @ first.T, 0) @ second.T) < 5e-4


def test_a_saved_model_is_half_the_size_and_gives_the_same_bits(tmp_path):
    rng = np.random.default_rng(3)
    inputs, weights = {"x": random_array(rng, (64, 1024))}, random_array(rng, (1024, 1024))
    module = ir.IRModule.from_expr(dense(ir.var("x", shape=(64, 1024)), weights))
    model = baton.compile(module, precision="fast")
    model.save(path := tmp_path / "fast.baton")
    assert path.stat().st_size < 0.55 * weights.nbytes
    assert baton.load_compiled(path).run(inputs)["out0"].tobytes() == model.run(inputs)["out0"].tobytes()


@pytest.mark.parametrize(("scale", "least_error"), [(0.1, 2e-6), (1e-7, 0), (1e5, 0)])
def test_a_recurrent_layer_has_float16_weights_if_they_are_in_its_range(scale, least_error):
    rng, hidden = np.random.default_rng(4), 70
    gates, weights = random_array(rng, (9, 1, 1, 1, hidden)), random_array(rng, (1, 1, hidden, hidden)) * scale
    layer = Recurrence(cell="rnn")
    rest = weights, random_array(rng, (1, 1, 1, hidden)) / scale / 10, np.zeros((1, layer.kind.vectors, hidden), "f")
    rest = [ir.Constant(each) for each in (*rest, np.int64([1]))]
    actual = rounded(layer(ir.var("x", shape=gates.shape), *rest))(gates)
    assert least_error <= error(actual, interpreter.evaluate(layer(ir.Constant(gates), *rest))) < 2e-3
