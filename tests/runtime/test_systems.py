"""What differs between operating systems. CI also runs this file on Windows' CPython and on AArch64's."""

import ctypes
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import assert_close

import baton
from baton import relay, te
from baton.base import files, system, target
from baton.compiler.codegen.llvm.assemble import assemble, assembly
from baton.compiler.driver import build
from baton.compiler.options import Options
from baton.runtime import native, pool
from baton.runtime.ndarray import NDArray
from baton.te import tir

RNG = np.random.default_rng(0)
NEGATION = baton.IRModule.from_expr(-relay.var("x", shape=(4,)))
TRIPLES = {
    "Linux": f"{target.host().arch}-linux-gnu",
    "macOS": f"{target.host().arch}-apple-darwin",
    "Windows": f"{target.host().arch}-pc-windows-msvc",
}
HERE = system.of(target.host().triple)


def test_workers_that_have_fallen_asleep_wake_and_share_the_work(model, check):
    for rows in range(200, 220):
        check(model, rows)
        time.sleep(0.002 * (rows % 2))


def test_a_file_opens_only_on_the_system_that_it_is_for(tmp_path):
    for name, triple in TRIPLES.items():
        baton.compile(NEGATION, f"llvm -mtriple={triple}").save(tmp_path / "größe 模型.baton")
        if name == HERE:
            assert baton.load_compiled(tmp_path / "größe 模型.baton").run({"x": np.ones(4, "float32")})["out0"][0] == -1
        else:
            with pytest.raises(baton.BatonError, match="it was compiled for"):
                baton.load_compiled(tmp_path / "größe 模型.baton")


def test_kernels_and_the_pool_assemble_for_macos():
    machine = target.parse("llvm -mtriple=arm64-apple-darwin -mcpu=apple-m2")
    x, w = relay.var("x", shape=(5, 32), dtype="int8"), RNG.integers(-100, 100, (24, 32), "int8")
    sums = relay.nn.dense(x, relay.const(w), out_dtype="int32")
    objects = build(baton.IRModule.from_expr(relay.nn.softmax(sums.astype("float32"))), Options(machine)).objects
    threads = f'target triple = "{machine.triple}"\n{pool.source(machine)}'
    mach_o_for_arm64 = bytes.fromhex("cffaedfe0c000001")
    assert {code[:8] for code in (*objects, assemble(threads.encode()))} == {mach_o_for_arm64}


def test_the_pool_orders_its_memory_on_aarch64():
    """No emulator on x86 shows a missing barrier, so this reads the code: only claiming a task may be unordered."""
    machine = target.parse("llvm -mtriple=aarch64-linux-gnu")
    launch = assembly(f'target triple = "{machine.triple}"\n{pool.source(machine)}').partition("\nlaunch:")[2]
    launch = launch.partition(".Lfunc_end")[0]
    assert launch.count("ldaxr") == launch.count("stlxr") >= 3 and launch.count("ldar") >= 2


@pytest.mark.parametrize("name", ["macOS", "Windows"])
def test_a_shared_library_is_only_for_linux(name, tmp_path):
    with pytest.raises(baton.BatonError, match=f"only for Linux, not for {name}"):
        baton.export_shared_library(NEGATION, tmp_path / "model.so", f"llvm -mtriple={TRIPLES[name]}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_c_runtime_has_every_function(dtype):
    unary = "exp exp2 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh floor ceil trunc"
    arities = dict.fromkeys(unary.split(), 1) | dict.fromkeys(["power", "fmod", "atan2", "hypot"], 2)
    x = te.placeholder((3,), dtype)

    def computed(name):
        return te.compute((3,), lambda i: getattr(tir, name)(*(x[i], x[2 - i])[: arities[name]]))

    results = list(map(computed, arities))
    plainest = f"llvm -mtriple={target.host().triple}"  # It has the fewest instructions to stand in for calls.
    kernel = te.build(te.create_schedule([y.op for y in results]), [x, *results], plainest)
    data = np.array([0.1, 0.4, 0.8], dtype)
    arrays = [NDArray(data.copy()) for _ in range(1 + len(results))]
    kernel(*arrays)
    for actual, (name, arity) in zip(arrays[1:], arities.items(), strict=True):
        assert_close(actual.numpy(), getattr(np, name)(*(data, data[::-1])[:arity]))


def test_a_frame_of_many_pages_is_probed():
    """Windows grows a stack one page at a time, and a new thread's has few."""
    text = f"""target triple = "{target.host().triple}"
    define i32 @deep() {{
      %frame = alloca [200000 x i8]
      store volatile i32 7, ptr %frame
      %value = load volatile i32, ptr %frame
      ret i32 %value
    }}"""
    library, results = native.link([assemble(text.encode())], ["deep"]), []
    thread = threading.Thread(target=lambda: results.append(ctypes.CFUNCTYPE(ctypes.c_int32)(library["deep"])()))
    thread.start()
    thread.join()
    assert results == [7]


def test_a_file_that_is_open_is_replaced_or_kept_whole(tmp_path):
    (path := tmp_path / "result").write_bytes(b"old")
    with path.open("rb") as reader:
        if HERE == "Windows":
            with pytest.raises(baton.BatonError, match="a program has it open"):
                files.write_together({path: b"new"})
            threading.Timer(0.02, reader.close).start()
        files.write_together({path: b"new"})
    assert path.read_bytes() == b"new" and os.listdir(tmp_path) == ["result"]  # noqa: PTH208


def test_a_worker_answers_and_can_tell_when_its_parent_ends():
    script = """
import binascii, os, subprocess, sys
from baton.base import workers
worker = workers.Worker(binascii.hexlify)
assert worker.ask(bytes(range(256))) == bytes(range(256)).hex().encode()
watch = f"from baton.base import system; system.wait_for_parent({os.getpid()}); print('gone')"
watcher = subprocess.Popen([sys.executable, "-c", watch], stdin=subprocess.PIPE)
os._exit(0)
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=120).strip() == b"gone"


def test_ctrl_c_unwinds_the_command_and_ends_it_quietly():
    script = """
import signal, time
from baton.cli import interrupts
interrupts._GRACE = 600
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it in a background job.
with interrupts.stopping_cleanly():
    try:
        signal.raise_signal(signal.SIGINT)
        time.sleep(60)
    finally:
        print("tidy", flush=True)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (130 if HERE == "Windows" else -2, "tidy\n", "")


def test_caches_and_cores_are_known():
    here = target.host()
    assert 16 << 10 <= here.l1_bytes <= here.l2_bytes
    assert 1 <= target.available_cores() <= len(system.allowed_cpus()) <= os.cpu_count()
