"""The models of MLPerf Tiny as C: on this machine, and as the example's firmware on emulated Cortex-M cores."""

import json

import numpy as np
import pytest
from export.c.building import CORTEX_M4, STRICT, build, call, on_the_board, run, tool
from support import assert_close

import baton
from baton import ir, relay
from baton.ops import interpreter

ARENAS = {"ad01_int8": 1000, "kws_ref_model": 17_600, "pretrainedResnet_quant": 54_100, "vww_96_int8": 60_900}


@pytest.fixture(scope="module", params=ARENAS)
def network(request, test_data, tmp_path_factory):
    """The file, the folder of its C, some inputs, and what LiteRT's reference kernels make of them."""
    from frontends.tflite.building import Reference

    path, folder = test_data / "mlperf-tiny" / f"{request.param}.tflite", tmp_path_factory.mktemp(request.param)
    baton.export_c(path, folder, with_main=True)
    reference, rng = Reference(path.read_bytes()), np.random.default_rng(0)
    # Full-range noise alone drives most of these models to one answer.
    samples = [{name: x // spread for name, x in reference.random_inputs(rng).items()} for spread in (1, 2, 4, 16)]
    return path, folder, samples, list(map(reference.run, samples))


def test_it_gives_the_reference_bits_under_the_sanitizers(network):
    path, folder, samples, expected = network
    description, program = json.loads((folder / "model.json").read_text()), build(folder)
    np.testing.assert_equal([run(program, description, inputs) for inputs in samples], expected)
    assert description["arena_bytes"] <= ARENAS[path.stem]


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
def test_it_fits_a_core_and_gives_the_reference_bits_there(network, core, tmp_path):
    path, _, samples, expected = network
    assert baton.export_c(path, tmp_path, target=f"c -mcpu={core}")["arena_bytes"] <= ARENAS[path.stem]
    data = b"".join(x.tobytes() for inputs in samples for x in inputs.values())
    lines = on_the_board(tmp_path, data, f"CORE={core}").decode()
    scores = [array.ravel() for outputs in expected for array in outputs.values()]
    assert lines.splitlines() == [f"class {row.argmax()}, scores {' '.join(map(str, row))}" for row in scores]
    flash, data = map(int, call(tool("arm-none-eabi-size"), tmp_path / "firmware.elf").stdout.split()[6:8])
    assert flash + data <= path.stat().st_size + 24_000


def test_floats_and_64_bit_integers_on_the_board(tmp_path):
    rng, x = np.random.default_rng(0), relay.var("x", shape=(1, 2, 6, 6))
    y = relay.nn.conv2d(x, relay.const(rng.standard_normal((5, 2, 3, 3), "float32")), padding=1)
    y = relay.nn.softmax(relay.sin(y), 1) + (y.astype("int64") * 2**40 / 7**13).astype("float32")
    module, inputs = ir.IRModule.from_expr(y), {"x": rng.standard_normal((1, 2, 6, 6), "float32")}
    assert baton.export_c(module, tmp_path)["math_functions"] == ["sinf"]
    call(tool("arm-none-eabi-gcc"), *STRICT, *CORTEX_M4, "-Os", "-Wcast-align", "-c", "model.c", cwd=tmp_path)
    (tmp_path / "raw.c").write_text("""
        #include "board.h"
        #include "model.h"
        int main(void) {
            static float x[MODEL_INPUT_0_COUNT], y[MODEL_OUTPUT_0_COUNT];
            static model_arena arena;
            if (!board_read(x, sizeof x) || model_run(x, y, &arena)) return 1;
            board_write(y, sizeof y);
        }\n""")
    actual = np.frombuffer(on_the_board(tmp_path, inputs["x"].tobytes(), f"APP={tmp_path}/raw.c"), "float32")
    assert_close(actual, interpreter.run(module, inputs)["out0"].ravel())
