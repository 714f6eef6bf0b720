"""Building generated C as a user would, under the strictest flags, and running it."""

import shutil
import subprocess

import numpy as np
import pytest
from support import ROOT, assert_close

import baton
from baton.base import dtypes
from baton.ops import interpreter

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic")
SANITIZED = ("-O0", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
CORTEX_M4 = ("-mcpu=cortex-m4", "-mthumb")
FIRMWARE = ROOT / "examples/firmware"


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def call(*command, stdin=b"", cwd=None, status=0):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, cwd=cwd, timeout=120)
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return done


def build(folder, *flags, compiler="gcc"):
    """The program of the model.c and the main.c in `folder`."""
    call(tool(compiler), *STRICT, *(flags or SANITIZED), "model.c", "main.c", "-lm", "-o", "program", cwd=folder)
    return folder / "program"


def run(program, description, inputs):
    data = call(program, stdin=b"".join(inputs[port["name"]].tobytes() for port in description["inputs"])).stdout
    outputs, start = {}, 0
    for port in description["outputs"]:
        part = data[start : (start := start + port["bytes"])]
        outputs[port["name"]] = np.frombuffer(part, dtypes.to_numpy(port["dtype"])).reshape(port["shape"])
    assert start == len(data)
    return outputs


def standalone(module, inputs, folder, *flags, **options):
    """The outputs of the module's C, which is built with the sanitizers unless `flags` are given."""
    shapes = {name: array.shape for name, array in inputs.items()}
    description = baton.export_c(module, folder, with_main=True, shapes=shapes, **options)
    return run(build(folder, *flags), description, inputs)


def check(module, inputs, folder, *flags, tolerance=None, **options):
    """Compare the module's C with the NumPy references."""
    actual, expected = standalone(module, inputs, folder, *flags, **options), interpreter.run(module, inputs)
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name], tolerance)


def on_the_board(folder, data, *settings):
    for name in ("arm-none-eabi-gcc", "qemu-system-arm"):
        tool(name)
    make = (tool("make"), "--silent", "-C", FIRMWARE, f"BUILD={folder}", *settings)
    call(*make)
    return call(*make, "run", stdin=data).stdout
