"""An input that has an initializer takes it as a default, which a given value replaces."""

import pickle

import numpy as np
import pytest
from support import assert_close, onnx_model, run_onnxruntime

import baton
from baton import onnx_backend, relay
from baton.base.errors import InputError
from baton.ops import interpreter

RANDOM = np.random.default_rng(0)
X, WEIGHT, OTHER = (RANDOM.standard_normal(shape, "float32") for shape in ((2, 3), (3, 4), (3, 4)))
BIAS = np.float32([1, 2, 3, 4])


def model_of(ir_version=8):
    nodes = "t = MatMul(x, w)  u = Add(t, b)  y = ReduceSum(u, axes)"
    defaults = {"w": WEIGHT, "b": BIAS, "axes": np.array([0])}
    model = onnx_model(nodes, {"x": ("float32", ["rows", 3]), **defaults}, ["y"], defaults, 18)
    model.ir_version = ir_version
    return model


def expected(**given):
    return run_onnxruntime(model_of(), {"x": X, **given})["y"]


def reopened(compiled, folder):
    compiled.save(folder / "model.baton")
    return baton.load_compiled(folder / "model.baton")


@pytest.mark.parametrize("via", [lambda m, _: m, reopened, lambda m, _: pickle.loads(pickle.dumps(m))])
def test_each_run_may_replace_other_defaults(via, tmp_path):
    compiled = via(baton.compile(model_of()), tmp_path)
    assert compiled.input_names == ("x",)
    for given in {"w": OTHER}, {}, {"w": -OTHER, "b": -BIAS}, {"axes": np.array([1])}, {"axes": np.array([0])}:
        assert_close(compiled.run({"x": X, **given})["y"], expected(**given))


def test_given_value_is_checked_like_any_input():
    compiled = baton.compile(model_of(), shapes={"x": X.shape})
    with pytest.raises(InputError, match=r"'b' has shape \[1\]"):
        compiled.run({"x": X, "b": BIAS[:1]})
    with pytest.raises(InputError, match="'x' has shape"):
        compiled.run({"x": X[:1], "b": BIAS})


@pytest.mark.parametrize("loaded", [False, True])
def test_params_replace_a_default_and_the_others_stay_replaceable(loaded):
    compiled = baton.compile(baton.load(model_of()) if loaded else model_of(), params={"w": OTHER})
    assert_close(compiled.run({"x": X})["y"], expected(w=OTHER))
    assert_close(compiled.run({"x": X, "b": -BIAS})["y"], expected(w=OTHER, b=-BIAS))


def test_old_model_that_lists_its_weights_keeps_them_once(tmp_path):
    compiled = reopened(baton.compile(model_of(3)), tmp_path)
    assert b"ReduceSum" not in (tmp_path / "model.baton").read_bytes()
    with pytest.raises(InputError, match="'w' became a constant"):
        compiled.run({"x": X, "w": OTHER})
    assert_close(baton.compile(model_of(3), params={"w": OTHER}).run({"x": X})["y"], expected(w=OTHER))
    shaped = baton.compile(model_of(3), shapes={"w": OTHER.shape})
    assert_close(shaped.run({"x": X, "w": OTHER})["y"], expected(w=OTHER))


def test_changed_module_refuses_to_replace_a_default():
    module = relay.transform.FoldConstant()(baton.load(model_of()))
    with pytest.raises(InputError, match="'w' became a constant"):
        baton.compile(module).run({"x": X, "w": OTHER})
    with pytest.raises(InputError, match="'w' became a constant"):
        baton.compile(module, params={"w": OTHER})
    with pytest.raises(InputError, match="'w' became a constant"):
        interpreter.run(module, {"x": X, "w": OTHER})


def test_backend():
    prepared = onnx_backend.prepare(model_of())
    for given in {"w": OTHER}, {}, {"axes": np.array([1])}:
        assert_close(prepared.run({"x": X, **given})["y"], expected(**given))


@pytest.mark.parametrize("name", ["model.onnx", "model.baton"])
def test_command(name, tmp_path, command_line):
    (tmp_path / "model.onnx").write_bytes(model_of().SerializeToString())
    np.savez(tmp_path / "in.npz", x=X, w=OTHER)
    assert command_line("compile model.onnx --output model.baton")[0] == 0
    assert command_line(f"run {name} --inputs in.npz --output out.npz")[0] == 0
    assert_close(np.load(tmp_path / "out.npz")["y"], expected(w=OTHER))
