"""Relay's ahead-of-time executor, its archives, and the helpers that test its C."""

import json
import shutil
import subprocess
import tarfile

import numpy as np
import pytest

import baton
import baton.compat._api.testing.aot as aot
from baton import relay
from baton.compat._api import micro
from baton.compat._api.micro.testing.aot_test_utils import AOT_DEFAULT_RUNNER, parametrize_aot_options
from baton.compat._api.micro.testing.utils import get_conv2d_relay_module, mlf_extract_workspace_size_bytes
from baton.ir import IRModule
from baton.relay.backend import Executor, Runtime
from baton.relay.backend.aot import AotModule
from baton.relay.backend.library import load_module

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="running C needs a C compiler")
STRUCTS = Executor("aot", {"interface-api": "c", "unpacked-api": True})
GRID = np.arange(24, dtype="float32").reshape(6, 4)


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-std=c99 -Wall -Wextra -Werror")


def two_of_three_parts():
    parts = relay.split(grid := relay.var("grid", shape=GRID.shape), 3).astuple()
    return relay.Function([grid], relay.Tuple([relay.TupleGetItem(parts, 2), relay.TupleGetItem(parts, 0)]))


def field_of_constants():
    return relay.Function([], relay.TupleGetItem(relay.Tuple([relay.const(7), relay.const(2.5)]), 0))


@needs_compiler
@parametrize_aot_options
def test_tuples_go_through_each_interface(interface_api, use_unpacked_api, test_runner):
    parts = aot.generate_ref_data(two_of_three_parts(), {"grid": GRID})
    np.testing.assert_equal(parts, {"output0": GRID[4:], "output1": GRID[:2]})
    assert aot.generate_ref_data(field_of_constants(), {}) == {"output": 7}
    models = [
        aot.AOTTestModel(IRModule.from_expr(two_of_three_parts()), {"grid": GRID}, parts),
        aot.AOTTestModel(IRModule.from_expr(field_of_constants()), {}, {"output": np.int32(7)}, name="second"),
    ]
    assert aot.compile_and_run(models, test_runner, interface_api, use_unpacked_api)


@needs_compiler
def test_the_earlier_forms_of_compile_and_run():
    for target_options in ("", "--unpacked-api=1"):
        aot.compile_and_run(
            field_of_constants(), [], aot.generate_ref_data(field_of_constants(), {}), target_options, True
        )
    aot.compile_and_run(two_of_three_parts(), {"grid": GRID}, [GRID[4:], GRID[:2]], "c", True, False)
    with pytest.raises(AssertionError, match=r"'output1'.* wrong in 8 of 8 elements: element 0 is 0.0, and 8.0 is"):
        aot.compile_and_run(two_of_three_parts(), [GRID], [GRID[4:], GRID[2:4]], "", False)


@needs_compiler
def test_parameters_odd_names_a_runner_and_a_checker(tmp_path, capsys):
    a, b, c, w = (relay.var(name, shape=(3,), dtype="int8") for name in ("in:0", "in/0", "errno", "w"))
    inputs, seen = {"in:0": [1, 2, 3], "in/0": [1, 1, 1], "errno": [0, 0, 9]}, []
    model = aot.AOTTestModel(
        relay.Function([a, b, c, w], a * w - b + c), inputs, {"y": [1, 3, 15]}, 1, params={"w": np.int8([2] * 3)}
    )
    runner = aot.AOTTestRunner(includes=["errno.h"], prologue='printf("%d\\n", TVMGEN_DEFAULT_IN_0_SIZE);')
    aot.compile_and_run(model, runner, "c", True, test_dir=tmp_path, verbose=True, checker=seen.append)
    assert capsys.readouterr().out == "3\n" and seen == [str(tmp_path / "test")]
    assert (
        "void *in_0;\n    void *in_0_1;\n    void *errno_;"
        in (tmp_path / "test/codegen/host/include/tvmgen_default.h").read_text()
    )
    with pytest.raises(AssertionError, match="element 2 is 14"):
        aot.compile_and_run(model._replace(output_tolerance=None), AOT_DEFAULT_RUNNER, "packed", False)


@pytest.mark.parametrize("target", ["llvm", pytest.param("c", marks=needs_compiler)])
def test_the_executor_runs_from_python(target, tmp_path, monkeypatch):
    monkeypatch.delenv("CFLAGS")
    module = IRModule.from_expr(two_of_three_parts())
    last, _ = relay.create_executor("aot", module, target=target).evaluate()(GRID)
    np.testing.assert_equal(last.numpy(), GRID[4:])
    assert relay.create_executor("aot", target=target).evaluate(field_of_constants())().numpy() == 7
    built = relay.build(module, target, executor=Executor("aot"), runtime=Runtime("cpp"))
    built.export_library(tmp_path / "model.so")
    for library in (built, load_module(tmp_path / "model.so")):
        executor = AotModule(library["default"]())
        executor.run(grid=GRID)
        assert (executor.get_input_name(0), executor.get_num_outputs()) == ("grid", 2)
        np.testing.assert_equal(executor.get_output(1).numpy(), GRID[:2])


def test_an_archive_needs_no_compiler_and_describes_its_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    weight = np.ones((8, 3, 5, 5), "int8")
    built = relay.build(
        get_conv2d_relay_module(),
        "c -mcpu=cortex-m4",
        executor=STRUCTS,
        runtime=Runtime("crt"),
        params={"weight": weight},
    )
    path = micro.export_model_library_format(built, tmp_path / "model.tar")
    with tarfile.open(path) as archive:
        metadata = json.load(archive.extractfile("./metadata.json"))
        assert {"./codegen/host/src/default_lib0.c", "./parameters/default.params", "./src/default.relay"} < {
            *archive.getnames()
        }
    [main] = (module := metadata["modules"]["default"])["memory"]["functions"]["main"]
    assert (metadata["version"], module["executors"], module["target"]) == (7, ["aot"], ["c -mcpu=cortex-m4"])
    assert main["inputs"] == {"data": {"dtype": "int8", "size": 3 * 64 * 64}}
    assert main["outputs"] == {"output": {"dtype": "int32", "size": 4 * 8 * 64 * 64}}
    assert main["io_size_bytes"] == 35 * 64 * 64 and main["constants_size_bytes"] >= weight.size
    assert mlf_extract_workspace_size_bytes(path) == main["workspace_size_bytes"]
    assert "tvmgen_default_run" in built.lib.get_source()


@needs_compiler
def test_tvmcs_flags_take_a_tflite_file_to_firmware(tmp_path, command_line, test_data):
    from frontends.tflite.building import Reference

    shutil.copy(test_data / "mlperf-tiny/kws_ref_model.tflite", tmp_path / "kws.tflite")
    status, _, errors = command_line(
        "compile kws.tflite --target=c --target-c-mcpu=cortex-m4 --runtime=crt --executor=aot --module-name=kws"
        " --executor-aot-interface-api=c --executor-aot-unpacked-api=1 --pass-config tir.usmp.enable=1"
        " --pass-config tir.disable_vectorize=1 --output-format=mlf --output kws.tar"
    )
    assert status == 0, errors
    with tarfile.open(tmp_path / "kws.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "tvmgen_kws.h"
        static int8_t x[TVMGEN_KWS_INPUT_1_SIZE], y[TVMGEN_KWS_IDENTITY_SIZE];
        int main(void) {
            struct tvmgen_kws_inputs inputs = {.input_1 = x};
            struct tvmgen_kws_outputs outputs = {.Identity = y};
            if (!fread(x, sizeof x, 1, stdin) || tvmgen_kws_run(&inputs, &outputs)) return 1;
            return !fwrite(y, sizeof y, 1, stdout);
        }
    """)
    sources = ["main.c", *(tmp_path / "codegen/host/src").iterdir()]
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-Icodegen/host/include", *sources], check=True)
    reference = Reference((tmp_path / "kws.tflite").read_bytes())
    inputs = reference.random_inputs(np.random.default_rng(0))
    done = subprocess.run(["./a.out"], input=inputs["input_1"].tobytes(), capture_output=True, check=True)
    assert done.stdout == reference.run(inputs)["Identity"].tobytes()


def test_what_cannot_be_done_is_named(tmp_path):
    module = IRModule.from_expr(two_of_three_parts())
    x = relay.var("x", shape=(2,))
    refusals = {
        "unpacked-api": lambda: relay.build(module, "c", executor=Executor("aot", {"interface-api": "c"})),
        "no option 'speed'": lambda: Executor("aot", {"speed": 3}),
        '"c" or "packed"': lambda: Executor("aot", {"interface-api": True}),
        "part of a C name": lambda: relay.build(module, "c", executor=STRUCTS, mod_name="a-b"),
        "closures": lambda: relay.build(relay.Function([x], relay.Function([], x)), "c", executor=STRUCTS),
        "unbounded shapes": lambda: relay.build(relay.Function([x], relay.argwhere(x)), "c", executor=STRUCTS),
        'executor "aot"': lambda: micro.export_model_library_format(relay.build(module, "llvm"), tmp_path / "a.tar"),
        "different names": lambda: micro.export_model_library_format(
            [relay.build(module, "c", executor=STRUCTS)] * 2, tmp_path / "a.tar"
        ),
    }
    for message, attempt in refusals.items():
        with pytest.raises(baton.BatonError, match=message):
            attempt()
    assert not list(tmp_path.iterdir())
