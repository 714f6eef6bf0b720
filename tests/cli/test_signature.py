"""`--signature` reaches the importer from every command that takes a model."""

from pathlib import Path

import numpy as np
import pytest
from frontends.tflite.building import Op, T, build, edited, schema, with_subgraphs

X = np.float32([3, -2])


@pytest.fixture
def command(command_line):
    def sign(model):
        model.signatureDefs = [schema.SignatureDefT([], [], *each) for each in [("serving_default", 0), ("square", 1)]]

    graphs = [build(Op(name, [T((2,), name="x")], [T(name="y")])) for name in ("NEG", "SQUARE")]
    Path("m.tflite").write_bytes(edited(with_subgraphs(*graphs), sign))
    np.savez("in.npz", x=X)
    return command_line


def test_the_signature_that_is_named_runs(command):
    assert command("compile m.tflite --signature square -o m.baton")[0] == 0
    for model, expected in [("m.tflite", -X), ("m.tflite --signature square", X * X), ("m.baton", X * X)]:
        assert command(f"run {model} -i in.npz -o out.npz")[0] == 0
        np.testing.assert_array_equal(np.load("out.npz")["y"], expected)
    assert "give --signature to `baton compile`" in command("run m.baton --signature square")[2]


@pytest.mark.parametrize(
    "start",
    ["bench", "inspect", "tune -o r", "partition --backend vta", "calibrate --data in.npz", "quantize --data in.npz"],
)
def test_one_that_is_not_there_is_an_error(command, start):
    status, _, errors = command(f"{start} m.tflite --signature absent")
    assert status == 1 and "no signature 'absent'" in errors
