"""What a compiled model tells of itself, and `run` with `out`."""

import numpy as np
import onnx
import pytest
from support import onnx_model

import baton

X = np.random.default_rng(0).standard_normal((4, 4), np.float32)
OPEN = ("float32", ["n", 4])


@pytest.fixture(scope="module")
def two():
    return baton.compile(onnx_model("t = Transpose(x)  c = Concat<axis=0>(x, x)", {"x": OPEN}, ["t", "c"]))


def test_shapes_and_types(two):
    assert two.inputs == (("x", ("n", 4), "float32"),)
    assert [(info.name, info.shape, info.dtype) for info in two.outputs] == [
        ("t", (4, "n"), "float32"),
        ("c", ("2*n", 4), "float32"),
    ]


def test_metadata_lasts(tmp_path):
    model, metadata = onnx_model("y = Neg(x)", {"x": X}, ["y"]), {"character": '的\n"\\\t', "": "1"}
    onnx.helper.set_model_props(model, metadata)
    (tmp_path / "model.relay").write_text(baton.load(model).astext(), "utf-8")
    baton.compile(tmp_path / "model.relay").save(tmp_path / "model.baton")
    assert baton.load_compiled(tmp_path / "model.baton").metadata == metadata


def test_a_quantized_model_keeps_its_metadata(tmp_path):
    model = onnx_model("y = MatMul(x, w)", {"x": X}, ["y"], {"w": X})
    onnx.helper.set_model_props(model, {"character": "abc"})
    baton.save_onnx(baton.quantize(baton.load(model), [{"x": X}]), tmp_path / "int8.onnx")
    assert [(each.key, each.value) for each in onnx.load(tmp_path / "int8.onnx").metadata_props] == [
        ("character", "abc")
    ]


@pytest.mark.parametrize("place", [np.empty_like, lambda x: np.empty((4, 8), "float32")[:, ::2], lambda x: x])
def test_outputs_go_where_they_are_wanted(two, place):
    x = X.copy()
    outputs = two.run({"x": x}, out={"t": (array := place(x))})
    assert outputs["t"] is array and list(outputs) == ["t", "c"]
    np.testing.assert_equal(outputs, {"t": X.T, "c": np.concatenate([X, X])})


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"t": np.zeros((4, 3), "float32")}, r"out\['t'\] is float32\[4, 3\], and the output is float32\[4, 4\]"),
        ({"t": np.zeros((4, 4))}, "is float64"),
        ({"t": np.broadcast_to(np.float32(0), (4, 4))}, "can be written to"),
        ({"z": X}, "the outputs are 't', 'c'"),
        ([X], "must be a dict"),
    ],
)
def test_a_wrong_array_is_refused(two, out, message):
    with pytest.raises(baton.BatonError, match=message):
        two.run({"x": X}, out)


@pytest.mark.parametrize(("nodes", "dtype"), [("y = Neg(new)", "float32"), ("y = NonZero(new)", "int64")])
def test_a_wrong_array_leaves_the_state_as_it_was(nodes, dtype):
    x, shape = np.ones(1, "float32"), (1,) if dtype == "float32" else (1, 1)
    graph = onnx_model(f"new = Add(x, old)  {nodes}  sum = Abs(new)", {"x": x, "old": x}, ["y", "sum", "new"])
    model = baton.compile(graph, state={"old": "new"})
    with pytest.raises(baton.BatonError, match="out"):
        model.run({"x": x}, {"y": np.zeros((*shape[1:], 2), dtype)})
    assert model.run({"x": x}, {"y": np.zeros(shape, dtype)})["sum"] == 1
