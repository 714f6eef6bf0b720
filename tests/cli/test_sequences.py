"""`--state`, and sequences of inputs, through the commands."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_close, onnx_model, runs_c

F = "float32"
XS = np.random.default_rng(0).standard_normal((11, 1, 3)).astype(F)


@pytest.fixture
def command(command_line):
    sums = onnx_model("new_h = Add(h, x) y = Neg(new_h)", {"x": (F, ["n", 3]), "h": (F, ["n", 3])}, ["y", "new_h"])
    inputs = {"x": (F, ["new", 3]), "past": (F, ["old", 3])}
    onnx.save(sums, "sums.onnx")
    onnx.save(onnx_model("present = Concat<axis=0>(past, x) y = Neg(present)", inputs, ["y", "present"]), "all.onnx")
    np.savez("stacked.npz", x=XS)
    Path("calls").mkdir()
    for number, x in enumerate(XS):
        np.savez(f"calls/{number}.npz", x=x)
    return command_line


@pytest.mark.parametrize(
    "arguments",
    [
        "sums.onnx --state h=new_h -i stacked.npz --sequence --check --profile --repeat 2",
        pytest.param("sums.onnx --state auto -i calls --target c", marks=runs_c),
        "sums.baton -i stacked.npz --sequence",
    ],
)
def test_the_calls_run_in_turn(command, arguments):
    assert command("compile sums.onnx --state auto -o sums.baton")[0] == 0
    status, _, errors = command(f"run {arguments} -o out.npz")
    assert status == 0, errors
    assert list(np.load("out.npz")) == ["y"]
    assert_close(np.load("out.npz")["y"], -XS.cumsum(0))


def test_shapes_may_change_from_call_to_call(command):
    np.savez("prompt.npz", x=XS[:4, 0])
    status, _, errors = command("run all.onnx --state auto -i prompt.npz -i calls/4.npz -o out.npz --check")
    assert (status, "agrees with the interpreter" in errors) == (0, True)
    np.testing.assert_equal(dict(np.load("out.npz")), {"y/0": -XS[:4, 0], "y/1": -XS[:5, 0]})


def test_other_commands_know_of_state(command):
    assert command("bench all.onnx --state auto --repeat 2")[0] == 0
    assert "state past float32" in " ".join(command("inspect all.onnx --state auto")[1].split())
    status, printed, _ = command("calibrate sums.onnx --state auto --data stacked.npz")
    assert status == 0
    assert f"{-XS.cumsum(0).min():.5g}" in printed


def test_a_quantized_model_keeps_its_state(command):
    weight, inputs = np.eye(3, dtype=F), dict.fromkeys("xh", (F, [1, 3]))
    onnx.save(onnx_model("new_h = Add(h, x) y = MatMul(new_h, w)", inputs, ["y", "new_h"], {"w": weight}), "cell.onnx")
    assert command("quantize cell.onnx --state auto --data stacked.npz --tolerance 1 -o small.baton")[0] == 0
    assert command("run small.baton -i stacked.npz --sequence -o out.npz")[0] == 0
    np.testing.assert_allclose(np.load("out.npz")["y"], XS.cumsum(0), atol=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--state h", "INPUT=OUTPUT"),
        ("--state h=y --state h=new_h", "each input once"),
        ("--state auto --sequence", "it needs --inputs"),
        ("--state auto --sequence -i scalar.npz", "'x' has shape []"),
        ("--state auto -i calls/0.npz -i wider.npz", "call 1: n is 2 in these inputs, and 1 in the state"),
        ("--state auto -i calls -o calls/3.npz", str(Path("calls/3.npz"))),
    ],
)
def test_mistakes_are_named(command, arguments, message):
    np.savez("scalar.npz", x=np.float32(1))
    np.savez("wider.npz", x=XS[:2, 0])
    status, _, errors = command(f"run sums.onnx {arguments}")
    assert status != 0
    assert message in errors
