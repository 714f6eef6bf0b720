"""Fast precision on AArch64, where a few rows read float16 weights."""

import shutil

import numpy as np
import pytest
from compiler.kernels.test_narrow_weights import algorithms, dense
from export.shared.test_shared_library import run_c

import baton
from baton import ir

MACHINE, COMPILER = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1", "aarch64-linux-gnu-gcc"
WEIGHTS = np.random.default_rng(0).standard_normal((131, 200), np.float32) * np.float32(
    1e-6
)  # All subnormal as they are.


@pytest.mark.parametrize(
    ("rows", "precision", "odd", "expected"),
    [
        (1, "fast", 0, "halved"),
        (1, "float32", 0, "direct"),
        (64, "fast", 0, "direct"),
        (1, "fast", 1e-20, "direct"),
        (1, "fast", np.inf, "direct"),
    ],
)
def test_weights_are_rounded_only_where_that_gains_and_keeps_each(rows, precision, odd, expected):
    weights = WEIGHTS.copy()
    weights[0, 0] = odd
    assert algorithms(dense(ir.const(weights), rows), MACHINE, precision) == [expected]


@pytest.mark.skipif(not all(map(shutil.which, [COMPILER, "qemu-aarch64"])), reason="needs an AArch64 compiler and QEMU")
def test_each_output_is_within_its_own_bound(tmp_path):
    x = np.random.default_rng(1).standard_normal((2, 200), np.float32)
    x[1, 7] = 3e38
    module = dense(ir.const(WEIGHTS), 2)
    baton.export_shared_library(module, tmp_path / "net.so", target=MACHINE, cross_compiler=COMPILER, precision="fast")
    program = """
        #include <stdio.h>
        #include "net.h"
        static float x[MODEL_INPUT_0_COUNT], y[MODEL_OUTPUT_0_COUNT];
        int main(void) { return !fread(x, sizeof x, 1, stdin) || model_run(x, y) || !fwrite(y, sizeof y, 1, stdout); }
    """
    printed = run_c(
        tmp_path, program, ["net.so"], x.tobytes(), COMPILER, ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    )
    wide = x.astype("float64")
    errors = np.abs(np.frombuffer(printed, "float32").reshape(2, -1) - wide @ WEIGHTS.T) / (abs(wide) @ abs(WEIGHTS.T))
    assert 1e-5 < errors.max() < 1e-3
