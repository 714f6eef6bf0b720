"""`baton quantize`, and the report."""

import numpy as np
import onnx
import pytest
from support import onnx_model, run_onnxruntime
from transforms.quantization.networks import error, texts, textual

import baton


@pytest.fixture
def files(tmp_path):
    model = textual()
    model.graph.node[-1].name = "<b>[red]project"
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", ids=np.arange(80).reshape(8, 10))
    return tmp_path


@pytest.mark.parametrize("name", ["small.onnx", "small.baton"])
def test_the_command_writes_a_small_model_and_says_what_it_cost(command_line, files, name):
    status, output, _ = command_line(f"quantize model.onnx --data data.npz --output {name} --report page.html")
    assert status == 0 and "2 of 2 layers, with 100.0% of the multiply-adds" in output and "<b>[red]project" in output
    assert "as fast" in output or "SLOWER" in output
    assert "&lt;b&gt;[red]project" in (files / "page.html").read_text()
    [inputs] = texts(1)
    if name.endswith(".onnx"):
        actual = run_onnxruntime(onnx.load(files / name), inputs)
        assert (files / name).stat().st_size < 0.35 * (files / "model.onnx").stat().st_size
    else:
        actual = baton.load_compiled(files / name).run(inputs)
    assert error(actual["features"], run_onnxruntime(textual(), inputs)["features"]) < 0.04


def test_the_report_says_what_stayed_float_and_when_int8_is_slower():
    report = baton.quantize_and_report(textual(), [{"ids": np.arange(10)[None]}], keep_float=["embed"])
    embed, project = report.layers
    assert (embed.is_int8, embed.reason, embed.error) == (False, "it was asked to", None)
    assert project.is_int8 and project.multiply_adds == 10 * 64 * 48 and project.error == pytest.approx(report.error)
    assert report.float_bytes - report.int8_bytes == pytest.approx(3 * 64 * 48, rel=0.1)
    report.int8_seconds = 2 * report.float_seconds
    assert "it was asked to" in str(report) and "int8 is SLOWER on this CPU, by 2.00x" in str(report)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("model.onnx --data data.npz --output model.onnx", 1, "would destroy model.onnx"),
        ("model.onnx --data data.npz --output small.txt", 2, "must end in .onnx, .baton"),
        ("model.onnx --data empty --output small.onnx", 1, "holds no .npz or .npy files"),
        ("model.onnx --data wrong.npy --output small.onnx", 1, "the model expects [batch, length]"),
        ("loop.onnx --data data.npz --output small.onnx", 1, "any model can be written as .baton"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(command_line, files, line, status, message):
    (files / "empty").mkdir()
    np.save(files / "wrong.npy", np.zeros((2, 3, 4, 5), np.int64))
    arms = "then_branch = t () => (float[1] a) { a = Neg (x) }, else_branch = e () => (float[1] b) { b = Exp (x) }"
    onnx.save(
        onnx_model(f"y = If <{arms}> (c)", {"c": ("bool", []), "x": ("float32", [1])}, ["y"]), files / "loop.onnx"
    )
    actual, _, errors = command_line(f"quantize {line}")
    assert actual == status and message in errors and not list(files.glob("small.*"))
