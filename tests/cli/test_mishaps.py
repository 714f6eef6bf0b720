"""A full disk, a signal, a damaged cache or a second compile loses nothing and leaves nothing behind."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import assert_close

import baton

resource = pytest.importorskip("resource", reason="these mishaps are staged with POSIX's signals and limits")

MODEL = "def @main(%x: Tensor[(64, 64), float32]) { sum(nn.dense(tanh(%x), %x), axis=[1]) }"
X = np.random.default_rng(0).standard_normal((64, 64), np.float32)

# The command, which says when it has come to a stage. `wait` holds it there.
HELD = """
import ctypes, os, sys, time
from baton.cli import interrupts, main

interrupts._GRACE = 600  # However busy the machine is, the cleaning up gets to finish.

def wait(*args):
    print("there", flush=True)
    for _ in range(6000):  # A signal that comes just before a sleep is handled only after it.
        time.sleep(0.1)
{}
main()
"""
STAGES = {
    "importing": "sys.meta_path.insert(0, type('Slow', (), {'find_spec': wait}))",
    "reading": "from baton.base import files; files.reject_impostor = wait",
    "writing": "from baton.runtime import npz; npz.np.lib.format.write_array = lambda f, *_, **__: wait(f.write(b'1'))",
    "native code": """
from baton.runtime import CompiledModel
interrupts._GRACE = 0.1
mutex, lock = ctypes.create_string_buffer(64), ctypes.CDLL(None).pthread_mutex_lock
CompiledModel.run = lambda *_: (lock(mutex), print("there", flush=True), lock(mutex))  # No signal ends this call.
""",
    "workers": """
from baton.compiler.native import assembler
import stuck
def finish(self, *_):
    self._pool = assembler.Pool(stuck.job)
    for name in "12":
        self._pool.submit(name, name.encode())
    self._pool.grow(2)
    list(self._pool.answers())
assembler.Assembler.finish = finish
""",
}
# Each worker holds the write end of a pipe for as long as it lives.
STUCK = """
import os, time
def job(request):
    os.write(os.open("../alive", os.O_WRONLY), request)
    time.sleep(600)
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start the command in a folder that holds a model, its inputs and an earlier result."""
    (tmp_path / "work").mkdir()
    (tmp_path / "stuck.py").write_text(STUCK)
    monkeypatch.chdir(tmp_path / "work")
    Path("net.relay").write_text(MODEL)
    baton.compile("net.relay").save("net.baton")
    Path("result").write_text("earlier")
    np.savez("in.npz", x=X)
    started = []

    def run(line, stage="", most_bytes=None, stdout=subprocess.PIPE):
        def prepare():
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell ignores it in a background job.
            if most_bytes:
                resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

        script = HELD.format(f"sys.path.append({str(tmp_path)!r})\n{stage}")
        command = [sys.executable, "-B", "-c", script, *line.split()]
        options = {"env": os.environ | {"BATON_CACHE_DIR": str(tmp_path / "cache")}, "preexec_fn": prepare}
        started.append(subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()
    assert sorted(path.name for path in Path().iterdir()) == ["in.npz", "net.baton", "net.relay", "result"]
    assert not list(tmp_path.rglob("*.tmp"))


def ending(process):
    errors = process.communicate(timeout=120)[1]
    return process.returncode, errors


@pytest.mark.parametrize(
    ("stage", "number"),
    [
        ("importing", signal.SIGINT),
        ("reading", signal.SIGINT),
        ("native code", signal.SIGINT),
        ("writing", signal.SIGTERM),
    ],
)
def test_signal_ends_the_command_quietly(start, stage, number):
    process = start("run net.baton -i in.npz -o result", STAGES[stage])
    assert process.stdout.readline() == "there\n"
    process.send_signal(number)
    assert ending(process) in [(-number, ""), (128 + number, "")]
    assert Path("result").read_text() == "earlier"


def test_draft_is_removed_where_files_must_have_names(start):
    process = start("run net.baton -i in.npz -o result", "del os.O_TMPFILE\n" + STAGES["writing"])
    assert process.stdout.readline() == "there\n" and list(Path().glob("*.tmp"))
    process.terminate()
    assert ending(process) == (-signal.SIGTERM, "") and Path("result").read_text() == "earlier"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_the_command(start, number):
    os.mkfifo("../alive")
    process = start("compile net.relay -o result", STAGES["workers"])
    with os.fdopen(os.open("../alive", os.O_RDONLY | os.O_NONBLOCK), "rb") as alive:
        assert select.select([alive], [], [], 120)[0], "no worker started"
        os.set_blocking(alive.fileno(), True)
        assert sorted(alive.read(2)) == sorted(b"12")
        process.send_signal(number)
        assert ending(process) == (-number, "")
        assert alive.read() == b""


def test_full_disk_keeps_the_earlier_file(start):
    for line in ("compile net.relay -o result", "run net.baton -i in.npz -o result"):
        assert ending(start(line, most_bytes=200)) == (1, "error: cannot write result: File too large\n")
        assert Path("result").read_text() == "earlier"


def test_full_standard_output_is_an_error(start):
    with Path("../output").open("w") as output:
        assert ending(start("--version", most_bytes=3, stdout=output)) == (1, "error: File too large\n")


def test_two_compiles_at_once_share_a_file_and_mend_the_cache(start):
    for count in (2, 1):
        processes = [start("compile net.relay -o result") for _ in range(count)]
        assert [ending(process)[0] for process in processes] == [0] * count
        assert_close(baton.load_compiled("result").run({"x": X})["out0"], (np.tanh(X) @ X.T).sum(1))
        entries = list(Path("../cache/kernels").iterdir())
        assert entries and all(entry.stat().st_size > 17 for entry in entries)
        for entry in entries:
            entry.write_bytes(entry.read_bytes()[:17])
