"""ONNX's random operators: their distributions, and when two draws are the same."""

import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import assert_close, onnx_model

import baton
from baton.ops import interpreter

COUNT = 40_000
X = np.ones(COUNT, "float32")


def compiled(nodes, outputs="y", threads=2, weights=None):
    return baton.compile(onnx_model(nodes, {"x": ("float32", ["n"])}, list(outputs), weights), threads=threads)


@pytest.mark.parametrize(
    ("node", "cdf"),
    [
        ("RandomUniformLike<low=-1.0, high=3.0, seed=1.0>", lambda y: (y + 1) / 4),
        ("RandomUniformLike<dtype=11, seed=2.0>", lambda y: y),
        ("RandomNormalLike<mean=2.0, scale=3.0, seed=3.0>", np.vectorize(lambda y: math.erfc((2 - y) / 18**0.5) / 2)),
    ],
    ids=["uniform", "float64", "normal"],
)
def test_numbers_follow_their_distribution(node, cdf):
    y = compiled(f"y = {node}(x)").run({"x": X})["y"].astype("float64")
    assert np.abs(cdf(np.sort(y)) - np.linspace(0, 1, COUNT)).max() < 2 / COUNT**0.5  # Kolmogorov and Smirnov.
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 4 / COUNT**0.5


def test_discrete_outcomes_have_their_frequencies():
    chances = np.float32([[0.1, 0.6, 0.3]])
    nodes = f"y = Multinomial<sample_size={COUNT}, seed=1.0>(logits) q = Mul(x, p) z = Bernoulli<seed=2.0>(q)"
    drawn = compiled(nodes, "yz", weights={"logits": np.log(chances), "p": np.float32(0.2)}).run({"x": X})
    np.testing.assert_allclose(np.bincount(drawn["y"][0]) / COUNT, chances[0], atol=0.01)
    assert drawn["z"].mean() == pytest.approx(0.2, abs=0.01)


def test_each_node_draws_afresh_on_each_run():
    model = compiled("y = RandomNormal<shape=[500]>() z = RandomNormal<shape=[500]>() w = Neg(y)", "yzw")
    first, second = model.run({"x": X}), model.run({"x": X})
    np.testing.assert_array_equal(first["w"], -first["y"])
    assert np.abs(np.corrcoef([first["y"], first["z"], second["y"]]) - np.eye(3)).max() < 0.4


def test_one_draw_serves_both_sides_of_a_shape_that_depends_on_data():
    nodes = "r = RandomUniform<shape=[50]>() c = Greater(r, half) y = Compress(r, c) z = Identity(r)"
    drawn = compiled(nodes, "yz", weights={"half": np.float32(0.5)}).run({"x": X})
    np.testing.assert_array_equal(drawn["y"], drawn["z"][drawn["z"] > 0.5])


def test_a_seed_fixes_the_numbers_whatever_runs_the_model():
    model = onnx_model("y = RandomUniformLike<seed=7.0>(x)", {"x": X}, ["y"])
    expected = interpreter.run(baton.load(model), {"x": X})["y"]
    for threads in 1, 2:
        np.testing.assert_array_equal(baton.compile(model, threads=threads).run({"x": X})["y"], expected)


def test_dropout_in_training():
    inputs = {"x": X, "rate": np.array(0.25, "float32"), "on": np.array(True)}
    model = onnx_model("y, m = Dropout<seed=5>(x, rate, on) z = Dropout(x, rate, on)", inputs, ["y", "m", "z"])
    run, (y, mask, _) = baton.compile(model).run, ReferenceEvaluator(model).run(None, inputs)
    trained = run(inputs)
    assert_close(trained["y"], y.astype("float32"))
    np.testing.assert_array_equal(trained["m"], mask)
    np.testing.assert_allclose(np.unique(trained["z"]), [0, 4 / 3], rtol=1e-6)
    assert trained["z"].mean() == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(run(inputs | {"on": np.array(False)})["z"], X)
