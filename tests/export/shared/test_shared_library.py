"""A model as a shared library, called from C."""

import ctypes
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from support import assert_close, onnx_model, random_array, run_onnxruntime

import baton
from baton import ir, relay
from baton.compat._api.contrib import cc
from baton.ops import interpreter
from baton.relay import testing

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="linking needs a C compiler")
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
RNG = np.random.default_rng(0)
LAYER = onnx_model(
    "t = MatMul(x, w) y = Relu(t)",
    {"x": (np.dtype("float32"), ("batch", 64))},
    ["y"],
    {"w": random_array(RNG, (64, 96))},
)


def run_c(folder, text, libraries, stdin=b"", compiler="cc", emulator=()):
    (folder / "main.c").write_text(text)
    command = [compiler, *STRICT, "main.c", *libraries, "-Wl,-rpath,$ORIGIN", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.run(
        [*emulator, folder / "main"], input=stdin, capture_output=True, check=True, timeout=100
    ).stdout


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def test_two_libraries_link_into_a_program_that_chooses_the_sizes_and_forks(tmp_path, command_line):
    onnx.save(LAYER, tmp_path / "layer.onnx")
    assert command_line("compile layer.onnx --output layer.so")[0] == 0
    odd = relay.var("int */ ??/", shape=(96,))
    baton.export_shared_library(ir.IRModule.from_expr(-odd), tmp_path / "other.so", prefix="other")
    program = """
        #define _POSIX_C_SOURCE 200809L
        #include <stdio.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "layer.h"
        #include "other.h"
        static float x[300 * 64], y[300 * 96], z[OTHER_OUTPUT_0_COUNT];
        int main(void) {
            int64_t shape[2];
            int status;
            model_output_0_shape(300, shape);
            model_set_threads(2);
            if (shape[0] != 300 || shape[1] != 96 || !fread(x, 4 * model_input_0_count(300), 1, stdin)) return 1;
            if (model_run(x, y, 1) || model_run(x, y, -1) != MODEL_STATUS_BAD_SIZE) return 2;
            if (fork()) return wait(&status) < 0 || status;
            if (model_run(x, y, 300) || other_run(y, z)) return 3;
            return !fwrite(y, sizeof y, 1, stdout) || !fwrite(z, sizeof z, 1, stdout);
        }
    """
    x = random_array(RNG, (300, 64))
    printed = np.frombuffer(run_c(tmp_path, program, ["layer.so", "other.so"], x.tobytes()), "float32")
    expected = run_onnxruntime(LAYER, {"x": x})["y"]
    assert_close(printed.reshape(301, 96), np.concatenate([expected, -expected[:1]]))


def test_many_threads_call_it_at_once(tmp_path):
    baton.export_shared_library(LAYER, path := tmp_path / "a name, with $igns.so")
    library, x = ctypes.CDLL(path), random_array(RNG, (200, 64))
    assert not hasattr(library, "baton_main") and not hasattr(library, "launch")

    def call(batch):
        y = np.empty((batch, 96), "float32")
        assert library.model_run(address(x), address(y), ctypes.c_int64(batch)) == 0
        return y

    expected = run_onnxruntime(LAYER, {"x": x})["y"]
    with ThreadPoolExecutor(4) as threads:
        for y in threads.map(call, range(0, 200, 7)):
            assert_close(y, expected[: len(y)])


def test_a_status_says_what_went_wrong(tmp_path):
    inputs = {"x": (np.dtype("float32"), ("rows", 2)), "i": (np.dtype("int64"), (1,))}
    nodes = "[pairs] t = Reshape(x, shape) [pick] y = Gather(t, i)"
    baton.export_shared_library(onnx_model(nodes, inputs, ["y"], {"shape": np.array([-1, 4])}), tmp_path / "model.so")
    library, x, y = ctypes.CDLL(tmp_path / "model.so"), np.arange(8, dtype="float32"), np.empty(4, "float32")
    library.model_status_text.restype = ctypes.c_char_p

    def run(index, rows):
        status = library.model_run(address(x), address(i := np.array([index])), address(y), ctypes.c_int64(rows))
        del i
        return library.model_status_text(status).decode()

    assert run(1, 4) == "success" and y.tolist() == [4, 5, 6, 7]
    assert "the sizes do not suit" in run(0, 3) and "pairs" in run(0, 3)
    assert "<value>" in run(9, 4) and "pick" in run(9, 4) and library.model_fault_value() == 9


def test_a_loop_runs_in_it(tmp_path):
    text = """#[version = "0.0.5"]
        def @halve(%x: float32, %n: int32) -> int32 { if (%x > 1f) { @halve(%x / 2f, %n + 1) } else { %n } }
        def @main(%x: float32) { @halve(%x, 0) }"""
    baton.export_shared_library(relay.parser.fromtext(text), tmp_path / "loop.so")
    x, count = np.array(1000, "float32"), np.array(0, "int32")
    assert ctypes.CDLL(tmp_path / "loop.so").model_run(address(x), address(count)) == 0 and count == 10


@pytest.mark.skipif(
    not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])), reason="needs an AArch64 compiler and QEMU"
)
def test_resnet18_runs_on_aarch64(tmp_path, command_line):
    net = testing.resnet.resnet([2, 2, 2, 2], 4, [8, 8, 16, 16, 32], 10, (1, 3, 40, 40), bottle_neck=False)
    module, params = testing.create_workload(net)
    module["main"] = relay.build_module.bind_params_by_name(module["main"], params)
    (tmp_path / "net.relay").write_text(module.astext(show_meta_data=True))
    flags = "--target-llvm-mtriple aarch64-linux-gnu --cross-compiler aarch64-linux-gnu-gcc"
    assert command_line(f"compile net.relay --output net.so {flags}")[0] == 0
    program = """
        #include <stdio.h>
        #include "net.h"
        static float x[MODEL_INPUT_0_COUNT], y[MODEL_OUTPUT_0_COUNT];
        int main(void) {
            model_set_threads(2);
            return !fread(x, sizeof x, 1, stdin) || model_run(x, y) || !fwrite(y, sizeof y, 1, stdout);
        }
    """
    x, emulator = 30 * random_array(RNG, (1, 3, 40, 40)), ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    printed = run_c(tmp_path, program, ["net.so"], x.tobytes(), "aarch64-linux-gnu-gcc", emulator)
    [expected] = interpreter.run(module, {"data": x}).values()
    assert expected.std() > 0.01
    assert_close(np.frombuffer(printed, "float32").reshape(1, 10), expected, 1e-4)


def test_what_is_missing_is_named_and_the_old_file_stays(tmp_path, monkeypatch):
    (path := tmp_path / "model.so").write_text("old")
    with pytest.raises(baton.BatonError, match="virtual machine"):
        baton.export_shared_library(ir.IRModule.from_expr(relay.argwhere(relay.var("x", shape=(3,)))), path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(baton.BatonError, match="the system's linker"):
        baton.export_shared_library(LAYER, path)
    with pytest.raises(baton.BatonError, match=r"aarch64-linux-gnu-gcc is not there.*--cross-compiler"):
        baton.export_shared_library(
            LAYER, path, "llvm -mtriple=aarch64-linux-gnu", cross_compiler="aarch64-linux-gnu-gcc"
        )
    assert [file.name for file in tmp_path.iterdir()] == ["model.so"] and path.read_text() == "old"


def test_tvms_helper_links_sources(tmp_path):
    (tmp_path / "seven.c").write_text("int seven(void) { return SEVEN; }")
    cc.cross_compiler("cc", ["-DSEVEN=7"])("seven.so", ["seven.c"], cwd=tmp_path)
    assert ctypes.CDLL(tmp_path / "seven.so").seven() == 7


def test_a_name_with_a_version_is_a_library_and_the_users_header_is_spared(tmp_path, command_line):
    (tmp_path / "m.relay").write_text("def @main(%x: Tensor[(2), float32]) { negative(%x) }")
    (header := tmp_path / "libm2.h").write_text("int mine(void);")
    assert "libm2.h would destroy" in command_line("compile m.relay -o libm2.so.1.0")[2]
    header.unlink()
    assert command_line("compile m.relay -o libm2.so.1.0")[0] == 0 and "model_run" in header.read_text()
    x, y = np.float32([1, -2]), np.zeros(2, "float32")
    assert ctypes.CDLL(tmp_path / "libm2.so.1.0").model_run(x.ctypes, y.ctypes) == 0 and y.tolist() == [-1, 2]
