import numpy as np
import pytest
from compiler.kernels.layers import LAYERS, ONE_OF_EACH, WINOGRAD, example, op, operators
from support import assert_close, random_array

import baton
from baton import ir
from baton.base import dims, target
from baton.compiler.driver import build
from baton.compiler.options import Options
from baton.ops import interpreter


@pytest.mark.parametrize("name", LAYERS)
def test_is_right_and_the_same_on_any_number_of_threads(name):
    module, inputs, expected = example(name)
    assert LAYERS[name][0] in operators(module, target.parse("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"))
    artifact = build(module, Options(target.host()))
    one, two, three = (baton.CompiledModel(artifact, threads).run(inputs)["out0"] for threads in (1, 2, 3))
    assert_close(one, expected)
    assert one.tobytes() == two.tobytes() == three.tobytes()


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_symbolic_sizes(name):
    module, inputs, expected = example(name, symbolic=True)
    assert_close(baton.compile(module, threads=2).run(inputs)["out0"], expected)


def test_one_compiled_model_serves_every_number_of_rows():
    rng = np.random.default_rng(0)
    x, weight = random_array(rng, (512, 37)), random_array(rng, (37, 53))
    result = op("nn.softmax", op("nn.matmul", ir.var("x", shape=(dims.Symbol("rows"), 37)), ir.const(weight)))
    model, powers = baton.compile(ir.IRModule.from_expr(result), threads=2), np.exp(x.astype("float64") @ weight)
    expected = (powers / powers.sum(-1, keepdims=True)).astype("float32")
    for rows in range(513):
        assert_close(model.run({"x": x[:rows]})["out0"], expected[:rows])


def test_one_compiled_attention_serves_every_length():
    rng, queries, positions = np.random.default_rng(0), dims.Symbol("queries"), dims.Symbol("positions")
    shapes = {"q": (2, queries, 8), "k": (2, 8, positions), "v": (2, positions, 8), "bias": (positions,)}
    module = ir.IRModule.from_expr(op("baton.attention", *(ir.var(name, shape=s) for name, s in shapes.items())))
    model = baton.compile(module, threads=2)
    for lengths in [*enumerate(range(70, -1, -1)), (3, 1100)]:
        sizes = dict(zip((queries, positions), lengths, strict=True))
        inputs = {name: random_array(rng, [dims.evaluate(n, sizes) for n in s]) for name, s in shapes.items()}
        assert_close(model.run(inputs)["out0"], interpreter.run(module, inputs)["out0"])


def test_exact_keeps_a_nan_or_an_infinity_within_its_window():
    module, inputs, _ = example("winograd")
    inputs["x0"][0, 3, 5, 6], inputs["x0"][0, 7, 30, 0] = np.nan, np.inf
    actual = baton.compile(module, threads=2, exact=True).run(inputs)["out0"]
    assert WINOGRAD not in operators(module, target.host(), exact=True)
    assert (~np.isfinite(actual)).any(axis=1).sum() == 9 + 6
    assert_close(actual, interpreter.run(module, inputs)["out0"])


@pytest.mark.parametrize("name", ["matmul", "depthwise", "max pool", "softmax", "layer norm", "attention"])
def test_non_finite_values_reach_only_what_depends_on_them(name):
    module, inputs, _ = example(name)
    inputs["x0"].flat[[5, inputs["x0"].size // 2, -1]] = np.nan, np.inf, -np.inf
    actual = baton.compile(module, threads=2).run(inputs)["out0"]
    assert np.isnan(actual).any()
    assert_close(actual, interpreter.run(module, inputs)["out0"])


@pytest.mark.parametrize(("rows", "depth", "columns"), [(0, 3, 5), (3, 0, 5), (3, 5, 0)])
@pytest.mark.parametrize("symbolic", [False, True])
def test_empty_products(rows, depth, columns, symbolic):
    m, k, n = map(dims.Symbol, "mkn") if symbolic else (rows, depth, columns)
    module = ir.IRModule.from_expr(op("nn.matmul", ir.var("a", shape=(m, k)), ir.var("b", shape=(k, n))) + 1.0)
    inputs = {"a": np.ones((rows, depth), "float32"), "b": np.ones((depth, columns), "float32")}
    assert_close(baton.compile(module).run(inputs)["out0"], inputs["a"] @ inputs["b"] + 1)


def test_an_empty_depth_reads_nothing():
    bias = np.arange(1, 65, dtype="float32")  # Stored where the panels would be.
    product = op("nn.dense", ir.var("x", shape=(3, 0)), ir.const(np.zeros((64, 0)))) + ir.const(bias)
    result = baton.compile(ir.IRModule.from_expr(product)).run({"x": np.full((3, 1), np.nan, "float32")[:, :0]})
    assert_close(result["out0"], np.tile(bias, (3, 1)))
