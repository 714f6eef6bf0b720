import subprocess
import sys

import numpy as np
import pytest
from support import assert_close, random_array

import baton
from baton import IRModule, relay
from baton.relay.backend import graph_executor
from baton.relay.backend.library import load_module
from baton.runtime import ndarray
from baton.runtime.values import RefValue
from baton.te.targets import Target, resolve

RANDOM = np.random.default_rng(0)
X, W = random_array(RANDOM, (3, 8)), random_array(RANDOM, (5, 8))
EXPECTED = np.maximum(X @ W.T, 0)


@pytest.fixture
def layer():
    return IRModule.from_expr(relay.nn.relu(relay.nn.dense(relay.var("x", shape=X.shape), relay.var("w"), units=5)))


def start(library):
    return graph_executor.GraphModule(library["default"](ndarray.cpu()))


def test_bound_parameters_are_no_longer_inputs(layer):
    executor = start(relay.build(layer, "llvm", params={"w": ndarray.array(W)}))
    executor.run(x=X, w=W)
    assert executor.get_num_inputs() == 1 and len(layer["main"].params) == 2
    assert_close(executor.get_output(0).numpy(), EXPECTED)


def test_the_result_of_build_unpacks_into_three(layer):
    graph, library, params = relay.build(layer, target="llvm")
    executor = graph_executor.create(graph, library, ndarray.cpu())
    executor.load_params(relay.save_param_dict({"w": W, **params}))
    executor.set_input(0, X)
    executor.run()
    assert_close(executor.get_output(0, ndarray.empty(EXPECTED.shape)).numpy(), EXPECTED)


def test_the_library_shows_its_code(layer):
    library = relay.build(layer, "llvm -mtriple=aarch64-linux-gnu").get_lib()
    assert "@llvm.fmuladd" in library.get_source() and "fmla" in library.get_source("asm")


def test_an_exported_library_runs_in_another_process(layer, tmp_path):
    relay.build(layer, "llvm", params={"w": W}).export_library(tmp_path / "net.so")
    np.savez(tmp_path / "in.npz", x=X)
    command = [sys.executable, "-m", "baton", "run", "net.so", "-i", "in.npz", "-o", "out.npz"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert_close(np.load(tmp_path / "out.npz")["out0"], EXPECTED)
    executor = start(load_module(tmp_path / "net.so"))
    executor.run(x=X)
    assert_close(executor.get_output(0).numpy(), EXPECTED)


def test_an_input_is_copied_unless_it_is_bound_without_a_copy():
    x = relay.var("x", shape=[4])
    executor, held = start(relay.build(IRModule.from_expr(relay.Tuple([-x, x])))), ndarray.array(np.ones(4, "float32"))
    for bind, seen in ((executor.set_input, 1), (executor.set_input_zero_copy, 2)):
        bind("x", held.copyfrom(np.ones(4)))
        held.copyfrom(np.full(4, 2))
        executor.run()
        assert [executor.get_output(i).numpy()[0] for i in range(2)] == [-seen, seen]
    executor.set_input("x", np.zeros(4))
    assert held.numpy()[0] == 2


def test_an_earlier_result_survives_the_next_run(layer):
    executor = start(relay.build(layer, params={"w": W}))
    executor.run(x=X)
    first = executor.get_output(0)
    executor.run(x=-X)
    assert_close(first.numpy(), EXPECTED)


def test_mistakes_are_named(layer):
    executor = start(relay.build(layer))
    with pytest.raises(baton.BatonError, match="no input 'y'; the inputs are 'x', 'w'"):
        executor.set_input("y", X)
    with pytest.raises(baton.BatonError, match=r"'x' has shape \[8, 3\]"):
        executor.set_input("x", X.T)
    with pytest.warns(UserWarning, match="'w' was never set"):
        executor.run(x=X)
    with pytest.raises(baton.BatonError, match=r"'x' has shape \[5, 8\]"):
        relay.build(layer, params={"x": W})
    with pytest.raises(baton.BatonError, match="does not compile for the target 'cuda'"):
        relay.build(layer, "cuda")
    with pytest.raises(baton.BatonError, match=r"takes \(x, w\), and is given 1 by position, 'v'"):
        relay.create_executor("debug", layer).evaluate()(X, v=W)


@pytest.mark.parametrize(
    "target",
    [
        "llvm -mcpu=core-avx2 -libs=cblas -keys=cpu -link-params",
        "llvm -target=x86_64-linux-gnu -mcpu=haswell --system-lib",
        {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mattr": ["+lzcnt", "+avx2"]},
        {"cpu": Target("llvm -mtriple=x86_64-linux-gnu -mcpu=znver2", host="llvm")},
    ],
)
def test_older_targets_are_understood(target):
    if "x86_64" not in str(target):
        target += " -mtriple=x86_64-linux-gnu"
    assert "avx2" in resolve(target).features


def test_the_interpreter_returns_closures_that_python_can_call():
    step, x = relay.var("step", "int32"), relay.var("x", "int32")
    add_three = relay.create_executor().evaluate(relay.Function([step], relay.Function([x], x + step)))(3)
    assert add_three(4).numpy() == 7


def test_the_interpreter_writes_through_a_reference_that_it_is_given():
    cell, held = relay.var("cell", relay.RefType(relay.scalar_type("int32"))), RefValue(20)
    relay.create_executor().evaluate(relay.Function([cell], relay.RefWrite(cell, relay.RefRead(cell) + 1)))(held)
    assert held.value.numpy() == 21


@pytest.mark.parametrize("kind", ["debug", "graph", "vm"])
def test_an_expression_may_call_the_modules_own_main(kind, layer):
    twice = layer.get_global_var("main")(relay.const(X), relay.const(W)) * relay.const(2.0)
    assert_close(relay.create_executor(kind, layer).evaluate(twice).numpy(), 2 * EXPECTED)
