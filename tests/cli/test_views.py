"""What the commands show is fit to read."""

import re
import sys

import numpy as np
import onnx
import pytest
from support import onnx_model

from baton.cli.commands import app

RANDOM = np.random.default_rng(0)


@pytest.fixture
def baton(command_line):
    """In a folder with deep.onnx, of 40 kernels, and positions.onnx, which has a table of 512."""
    layers = (f"p{i} = MatMul(h{i}, w)  h{i + 2} = Softmax(p{i})" for i in range(0, 40, 2))
    weight = RANDOM.standard_normal((64, 64), np.float32)
    onnx.save(onnx_model(" ".join(layers), {"h0": ("float32", ["n", 64])}, ["h40"], {"w": weight}), "deep.onnx")
    weights = {"table": np.ones((512, 4), "float32"), "zero": np.int64([0])}
    nodes = "n = Shape<start=1, end=2>(x)  rows = Slice(table, zero, n)  y = Add(x, rows)"
    onnx.save(onnx_model(nodes, {"x": ("float32", ["batch", "length", 4])}, ["y"], weights), "positions.onnx")
    return command_line


def test_help_has_whole_descriptions(command_line):
    output = "".join(command_line("--help")[1].split())
    assert all("".join(each.callback.__doc__.split()) in output for each in app.registered_commands)


def test_a_limit_on_a_size_is_said_in_words(baton):
    assert re.search(r"Needs +length to be at most 512", output := baton("inspect positions.onnx")[1])
    assert re.search(r"add +1 +512 FLOP", output) and "take 1 for batch, 128 for length" in output
    assert "(" not in output
    baton("compile positions.onnx -o positions.baton")
    status, _, errors = baton("run positions.baton --input-shapes x:[1,600,4]")
    assert status == 1 and "it needs length to be at most 512, and " in errors and "length = 600" in errors


def test_bench_shows_the_slowest_and_totals(baton):
    output = baton("bench deep.onnx --repeat 2")[1]
    shown, kernels = map(int, re.search(r"slowest (\d+) of (\d+) kernels", output).groups())
    totals = re.findall(r"^\w+ +(\d+) .* ([\d.]+)%", output.split("Kind of kernel")[1], re.MULTILINE)
    assert sum(int(count) for count, _ in totals) == kernels and output.count("%") == shown + len(totals)
    assert sum(float(share) for _, share in totals) == pytest.approx(100, abs=0.5)
    assert baton("bench deep.onnx --repeat 2 --top 0")[1].count("%") == kernels + len(totals)


def test_bench_against_onnxruntime(baton, monkeypatch):
    np.savez("in.npz", h0=RANDOM.standard_normal((3, 64)))  # In float64, which onnxruntime would refuse.
    status, output, _ = baton("bench deep.onnx -i in.npz --repeat 7 --against onnxruntime")
    assert status == 0 and output.count("over 7 runs") == 2 and re.search(r"is [\d.]+ times as fast", output)
    assert float(re.search(r"Error of 'h40' against onnxruntime: (\S+) of", output)[1]) < 1e-4
    assert "needs an ONNX file" in baton("bench in.npz --against onnxruntime")[2]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in baton("bench deep.onnx --against onnxruntime")[2]


def test_quantize_tells_its_stages_to_a_pipe(baton):
    onnx.save(
        onnx_model("y = MatMul(x, w)", {"x": ("float32", [1, 64])}, ["y"], {"w": np.eye(64, dtype="f")}), "m.onnx"
    )
    np.savez("samples.npz", x=RANDOM.standard_normal((4, 64), np.float32))
    status, output, errors = baton("quantize m.onnx --data samples.npz")
    assert status == 0 and errors.count("Observing") == 1 and "Observing" not in output
