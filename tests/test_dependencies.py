"""What fails with releases just below the lower bounds in pyproject.toml."""

import ml_dtypes
import numpy as np
import pytest
from support import onnx_model

import baton
from baton.cli.commands import app

VALUES = np.float32([1.5, -0.25, 3])


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_onnx_gives_narrow_weights_as_numbers(dtype):
    model = onnx_model("v = Cast<to=1>(w)  y = Add(x, v)", {"x": VALUES}, ["y"], {"w": VALUES.astype(dtype)}, opset=21)
    np.testing.assert_array_equal(baton.compile(model).run({"x": VALUES})["y"], 2 * VALUES)


def test_numpy_takes_inputs_by_dlpack():
    class Foreign:
        __dlpack__, __dlpack_device__ = VALUES.__dlpack__, VALUES.__dlpack_device__

    model = baton.compile(onnx_model("y = Neg(x)", {"x": VALUES}, ["y"]))
    np.testing.assert_array_equal(model.run({"x": Foreign()})["y"], -VALUES)


@pytest.mark.parametrize("name", [each.name or each.callback.__name__ for each in app.registered_commands])
def test_typer_gives_each_commands_usage(command_line, name):
    status, output, _ = command_line(f"{name} --help")
    assert status == 0 and output.startswith(f"Usage: baton {name} ")
    status, _, errors = command_line(f"{name} --nonsense")
    assert status == 2 and "--nonsense" in errors


def test_typer_names_a_missing_argument(command_line):
    status, _, errors = command_line("inspect")
    assert status == 2 and "Missing argument 'MODEL'" in errors
