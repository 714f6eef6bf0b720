"""`baton.onnx_backend`."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import onnx_model

from baton import onnx_backend
from baton.base.errors import InputError, UnsupportedError

X = np.arange(6, dtype="float32").reshape(2, 3)
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(FLOATS)


@pytest.fixture
def compiles(monkeypatch):
    modules, original = [], onnx_backend.compile
    monkeypatch.setattr(onnx_backend, "compile", lambda module, **options: modules.append(module) or original(module))
    return modules


def test_inputs_and_outputs_by_position_and_by_name(compiles):
    prepared = onnx_backend.prepare(onnx_model("y = Sub(a, b) z = Neg(a)", {"a": X, "b": X[0]}, ["z", "y", "z"]))
    np.testing.assert_array_equal(list(prepared.run([X, X[1]])), [-X, X - X[1], -X])
    np.testing.assert_array_equal(prepared.run({"b": X[0], "a": numpy_helper.from_array(X)})["y"], X - X[0])
    assert len(compiles) == 1
    for inputs, message in (([X], "1 inputs are given"), ({"a": X}, "missing input 'b'"), ({"c": X}, "'c' is given")):
        with pytest.raises(InputError, match=message):
            prepared.run(inputs)


def test_only_shape_operands_cause_another_compile(compiles):
    model = onnx_model("t = Mul(x, k) y = Unsqueeze(t, axes)", {"x": X, "k": X[0], "axes": np.array([0])}, ["y"])
    prepared = onnx_backend.prepare(model)
    for k, axis in ((X[0], 0), (X[1], 2), (X[1], 0), (X[0], 2)):
        np.testing.assert_array_equal(prepared.run([X, k, [axis]])[0], np.expand_dims(X * k, axis), strict=True)
    assert len(compiles) == 2


def test_sequences_and_optionals_in_and_out():
    nodes = """mapped = SequenceMap(s, x) <body = each (a, b) => (c) { c = Add(a, b) }>
        has = OptionalHasElement(o)  same = Identity(o)"""
    model = onnx_model(nodes, {"x": X[0]}, ["mapped", "has", "same"], opset=18)
    model.graph.node[0].attribute[0].g.output[0].type.CopyFrom(FLOATS)
    model.graph.input.add(name="s", type=SEQUENCE)
    model.graph.input.add(name="o", type=helper.make_optional_type_proto(FLOATS))
    prepared = onnx_backend.prepare(model)
    np.testing.assert_equal(tuple(prepared.run([X[0], [X, X[1]], None])), ([X + X[0], X[1] + X[0]], False, None))
    np.testing.assert_equal(tuple(prepared.run([X[0], [], X])), ([], True, X))


def test_sequence_whose_length_depends_on_data():
    nodes = """first = SequenceConstruct(x)  all = Loop(n, "", first) <body = step (i, c, s) => (c, next) {
        item = Cast<to = 1>(i)  next = SequenceInsert(s, item) }>"""
    [result] = onnx_backend.run_model(onnx_model(nodes, {"x": X, "n": np.array(0)}, ["all"]), [X, 2])
    np.testing.assert_equal(result, [X, 0, 1])
    assert [item.shape for item in result] == [X.shape, (), ()]


def test_run_node():
    [clipped] = onnx_backend.run_node(helper.make_node("Clip", ["x", "", "high"], ["y"]), [X, np.float32(2)])
    np.testing.assert_array_equal(clipped, np.minimum(X, 2))
    [old] = onnx_backend.run_node(helper.make_node("Clip", ["x"], ["y"], max=2.0), [X], opset_version=9)
    np.testing.assert_array_equal(old, clipped)


def test_gelu_is_accurate_in_its_tail():
    x = np.linspace(-6, -2, 41, dtype="float32")
    [y] = onnx_backend.run_node(helper.make_node("Gelu", ["x"], ["y"]), [x])
    np.testing.assert_allclose(y, [each * math.erfc(-each / math.sqrt(2)) / 2 for each in x.tolist()], rtol=1e-3)


def test_what_is_not_supported():
    known, unknown = (onnx_model(f"y = {name}(x)", {"x": X}, ["y"]) for name in ("Relu", "Unheard"))
    assert onnx_backend.is_compatible(known)
    assert not onnx_backend.is_compatible(unknown)
    assert not onnx_backend.is_compatible(known, "CUDA")
    with pytest.raises(UnsupportedError, match="Unheard"):
        onnx_backend.prepare(unknown)
    with pytest.raises(UnsupportedError, match="CUDA:1"):
        onnx_backend.prepare(known, "CUDA:1")
