import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import assert_close, onnx_model, random_array, run_onnxruntime

from baton.cli.options import parse_shapes

RANDOM = np.random.default_rng(0)
INPUTS = {"x": random_array(RANDOM, (2, 3, 9, 9))}


@pytest.fixture
def baton(tmp_path, command_line):
    """Run the command in a folder that holds net.onnx and in.npz. Gives its status, its output and its errors."""
    nodes = "[stem] c = Conv(x, w)  [act] r = Relu(c)  [pool] y = GlobalAveragePool(r)"
    model = onnx_model(nodes, {"x": ("float32", ["n", 3, 9, 9])}, ["y"], {"w": random_array(RANDOM, (8, 3, 3, 3))})
    model.graph.node[0].name = "[bold]stem\x1b[2J"
    onnx.save(model, "net.onnx")
    np.savez("in.npz", **INPUTS)
    return command_line


def test_run_and_compile_agree_with_onnxruntime(baton):
    expected = run_onnxruntime(onnx.load("net.onnx"), INPUTS)["y"]
    assert baton("compile net.onnx --output net.baton")[0] == 0
    for model in ("net.onnx", "net.baton"):
        status, output, _ = baton(f"run {model} --inputs in.npz --output {model}.npz")
        assert status == 0 and output.startswith("y: float32[2, 8, 1, 1]")
        assert_close(np.load(f"{model}.npz")["y"], expected)


def test_inputs_can_be_made_up(baton):
    assert baton("run net.onnx --fill-mode ones --input-shapes x:[5,3,9,9] -o out.npz")[0] == 0
    expected = run_onnxruntime(onnx.load("net.onnx"), {"x": np.ones((5, 3, 9, 9), "float32")})
    assert_close(np.load("out.npz")["y"], expected["y"])
    status, output, errors = baton("run net.onnx")
    assert status == 0 and "[1, 8, 1, 1]" in output and "random" in errors and "Taking 1 for n" in errors


def test_inspect_counts_the_arithmetic(baton):
    status, output, _ = baton("inspect net.onnx --input-shapes x:[1,3,9,9]")
    assert status == 0
    assert re.search(r"input +x +float32 +\[1, 3, 9, 9\]", output) and re.search(r"output +y", output)
    assert re.search(rf"nn.conv2d +1 +{2 * 8 * 7 * 7 * 27 / 1e3:.3g} kFLOP", output)
    baton("compile net.onnx -o net.baton")
    assert "[n, 3, 9, 9]" in baton("inspect net.baton")[1]


def test_bench_shows_the_models_own_names_as_text(baton):
    status, output, _ = baton("bench net.onnx --inputs in.npz --repeat 3")
    assert status == 0 and "GFLOP/s" in output and "over 3 runs" in output
    assert r"[bold]stem\x1b[2J" in output and "pool" in output


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run absent.onnx -i in.npz -o out.npz", "cannot read absent.onnx"),
        ("run net.onnx -i other.npz -o out.npz", "missing input 'x'"),
        ("run net.onnx -o out.npz", "missing input 'x'"),
        ("run net.onnx -i wide.npz -o out.npz", "has shape [2, 4, 9, 9], and the model expects [n, 3, 9, 9]"),
        ("run net.onnx -i net.onnx -o out.npz", "not an .npz file"),
        ("run half.onnx -i in.npz -o out.npz", "truncated"),
        ("run half.baton -i in.npz -o out.npz", "truncated"),
        ("run scribbled.baton -i in.npz -o out.npz", "damaged"),
        ("run odd.onnx -i in.npz -o out.npz", "acme.Fold, in node 'y'\n  acme.Twist"),
        ("run net.onnx -i in.npz -o nowhere/out.npz", f"cannot write nowhere{os.sep}out.npz"),
        ("run net.onnx -i in.npz -o in.npz", "would destroy in.npz"),
        ("compile net.onnx -o net.onnx", "would destroy net.onnx"),
        ("compile net.onnx -o out.npz --target cuda", "unknown target 'cuda'"),
        ("bench net.baton --input-shapes z:[1]", "a shape is given for 'z'"),
    ],
)
def test_failures_name_their_cause(baton, tmp_path, line, cause):
    np.savez("other.npz", z=INPUTS["x"])
    np.savez("wide.npz", x=np.zeros((2, 4, 9, 9), "float32"))
    onnx.save(onnx_model("t = acme.Twist(x)  y = acme.Fold(t)", INPUTS, ["y"]), "odd.onnx")
    baton("compile net.onnx -o net.baton")
    for suffix in ("onnx", "baton"):
        (tmp_path / f"half.{suffix}").write_bytes((tmp_path / f"net.{suffix}").read_bytes()[:500])
    (tmp_path / "scribbled.baton").write_bytes(b"????" + (tmp_path / "net.baton").read_bytes()[4:])
    status, _, errors = baton(line)
    assert status == 1 and cause in errors
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize("line", ["run", "fly net.onnx", "compile net.onnx", "run net.onnx --input-shapes x:[a]"])
def test_a_wrong_command_line_exits_with_2(baton, line):
    assert baton(line)[0] == 2


def test_shapes_are_read_as_tvmc_wrote_them():
    text = "input:0:[1, 3,224], /a/b.c:[] mask:(1,128,)"
    assert parse_shapes(text) == {"input:0": (1, 3, 224), "/a/b.c": (), "mask": (1, 128)}


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="this system has no pseudo-terminals")
def test_the_demo_shows_progress_on_a_terminal_and_needs_no_other_program():
    near, far = os.openpty()
    environment = {k: v for k, v in os.environ.items() if k != "BATON_VERIFY"} | {"PATH": "", "TERM": "xterm"}
    command = [sys.executable, "-m", "baton", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=far, env=environment, text=True) as demo:
        os.close(far)
        screen = b""
        try:
            while chunk := os.read(near, 4096):
                screen += chunk
        except OSError:  # How Linux says that the far end has closed.
            pass
        output = demo.stdout.read()
    os.close(near)
    assert demo.returncode == 0 and "matches the NumPy interpreter" in output and "GFLOP/s" in output
    assert all(f"\n{step} " in output for step in ("Partition", "Calibrate", "Quantize", "Compile", "Compare"))
    assert all(float(share) > 90 for share in re.findall(r"([\d.]+)%", output.partition("Compare")[2]))
    assert b"Compiling" in screen
