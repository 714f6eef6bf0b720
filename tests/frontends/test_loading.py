"""Relay files through `baton.load`, `baton.compile` and the command, and ONNX through `relay.frontend`."""

import numpy as np
import onnx
import pytest
from frontends import samples
from support import assert_close, onnx_model, random_array, run_onnxruntime

import baton
from baton import BatonError, ir, relay
from baton.frontends.relay_json import save_json

DENSE = "def @main(%x: Tensor[(?, 3), float32], %w: Tensor[(2, 3), float32]) { let %y = nn.dense(%x, %w); (%y, -%y) }"
X, WEIGHT = samples.X[[0, 1, 0, 1]], samples.X / 4


@pytest.fixture
def command(tmp_path, command_line):
    """Run the command in a folder that holds a dense layer, its weight and its input."""
    (tmp_path / "net.relay").write_text(DENSE)
    (tmp_path / "net.json").write_text(save_json(relay.parse(DENSE)))
    relay.save_param_dict_to_file({"w": WEIGHT}, "net.params")
    relay.save_param_dict_to_file({"w": WEIGHT.astype("float16")}, "net.safetensors")
    np.savez("in.npz", x=X)
    return command_line


@pytest.mark.parametrize("source", ["net.relay --params net.params", "net.json --params net.safetensors"])
def test_run_and_compile(command, source):
    assert command(f"compile {source} -o net.baton")[0] == 0
    for model in (source, "net.baton"):
        assert command(f"run {model} --inputs in.npz -o out.npz")[0] == 0
        outputs = np.load("out.npz")
        assert list(outputs) == ["out0", "out1"]
        assert_close(outputs["out1"], -X @ WEIGHT.T)


def test_the_other_commands(command):
    assert "nn.dense" in command("inspect net.relay --params net.params")[1]
    assert "Latency" in command("bench net.json --params net.params --input-shapes x:[4,3] --repeat 2")[1]
    assert command("run net.relay")[1].startswith("out0: float32[1, 2]")


def test_names_that_the_model_lacks_are_warnings(command):
    np.savez("more.npz", x=X, w=WEIGHT, out0=X)
    status, _, errors = command("run net.relay --inputs more.npz")
    assert (status, errors) == (0, "warning: the model has no input named 'out0'\n")
    with pytest.warns(UserWarning, match="the model has no parameter named 'out0'"):
        baton.load("net.relay", params="more.npz")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run net.relay --inputs in.npz", "missing input 'w' (float32[2, 3]); given: 'x'; weights may be given with"),
        ("run net.relay --params net.relay", "net.relay is neither a TVM parameter file nor safetensors"),
        ("run net.relay --params wrong.npz", "parameter 'x' has shape [3], and the model expects [?, 3]"),
        ("run net.relay --params net.params --inputs wrong.npz", "input 'x' has shape [3], and the model expects"),
        ("run net.relay --params net.params -o net.params", "would destroy net.params"),
        ("run net.params", "net.params holds parameters"),
        ("run library.relay", "library.relay has no @main to run; it defines @helper"),
        ("run graph.json", "graph.json is a graph executor's plan"),
    ],
)
def test_errors(command, tmp_path, line, message):
    np.savez("wrong.npz", x=samples.W, w=samples.W)
    (tmp_path / "library.relay").write_text("def @helper() { 1 }")
    (tmp_path / "graph.json").write_text('{"nodes": [], "heads": []}')
    status, _, errors = command(line)
    assert status == 1 and message in errors


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("write", [ir.IRModule.astext, save_json])
def test_a_file_is_known_by_its_content_however_it_is_saved(tmp_path, encoding, write):
    module = samples.with_metadata()
    (tmp_path / "model").write_text(write(module), encoding, newline="\r\n")
    ir.assert_structural_equal(baton.load(tmp_path / "model"), module)


def test_a_file_may_hold_an_expression_that_needs_its_inputs_to_be_typed(tmp_path):
    (tmp_path / "f.relay").write_text("fn (%x, %w) { %x * %w }")
    model = baton.compile(tmp_path / "f.relay", shapes={"x": (4, 3)}, params={"w": samples.W})
    assert_close(model.run({"x": X})["out0"], X * samples.W)


def test_shapes_settle_the_sizes_that_follow_from_them(tmp_path):
    (tmp_path / "a.json").write_text(save_json(relay.parse(DENSE)))
    assert baton.load(tmp_path / "a.json", {"x": (5, 3)})["main"].ret_type.fields[1].shape == (5, 2)
    (tmp_path / "b.relay").write_text(samples.with_metadata().astext())
    assert baton.load(tmp_path / "b.relay", {"in put:0": (5, 3)})["main"].ret_type.shape == (6, 3)


def test_compile_takes_a_module_and_keeps_a_copy_of_its_parameters():
    weight = samples.W.copy()
    model = baton.compile(relay.parse(samples.SOURCE), params={"w": weight})
    weight[:] = 0
    for actual, expected in zip(model.run({"x": samples.X}).values(), samples.expected(), strict=True):
        assert_close(actual, expected)


@pytest.fixture
def onnx_layer():
    rng = np.random.default_rng(0)
    weights = {"w": random_array(rng, (3, 4)), "b": np.zeros(4, "float32"), "to": np.array([-1, 2])}
    nodes = "p = MatMul(x, w)  q = Add(p, b)  y = Reshape(q, to)"
    return onnx_model(nodes, {"x": ("float32", ["n", 3])}, ["y"], weights)


@pytest.mark.parametrize(("freeze", "names"), [(True, []), (False, ["w", "b"])])
def test_from_onnx(onnx_layer, freeze, names):
    module, params = relay.frontend.from_onnx(onnx_layer, {"x": X.shape}, freeze_params=freeze)
    assert list(params) == names and [p.name_hint for p in module["main"].params] == ["x", *names]
    actual = relay.create_executor("graph", module).evaluate()(X, **params)
    assert_close(actual.numpy(), run_onnxruntime(onnx_layer, {"x": X})["y"])


def test_from_onnx_overrides():
    model = onnx_model("y = Neg(x)", {"x": ("float32", ["n", 3])}, ["y"])
    module, _ = relay.frontend.from_onnx(model, {"x": [relay.Any(), 3]}, {"x": "int32"}, opset=13)
    assert module["main"].ret_type == ir.TensorType([relay.Any(), 3], "int32")
    assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    with pytest.raises(BatonError, match="uses opset 1;"):
        relay.frontend.from_onnx(model, opset=1)


def test_an_onnx_model_takes_parameters_too():
    model = onnx_model("y = Mul(x, w)", {"x": X, "w": samples.W}, ["y"])
    assert_close(baton.compile(model, params={"w": samples.W}).run({"x": X})["y"], X * samples.W)
