"""An unchanged model is compiled once, and a changed one never gets another's code."""

import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import onnx_model

import baton
from baton import relay
from baton.export import compiling
from baton.runtime import storage

X = np.ones((1, 100_000), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("BATON_MODEL_CACHE_MB")
    return tmp_path / "cache" / "models"


@pytest.fixture
def compiles(monkeypatch):
    calls, build = [], compiling.build_any
    monkeypatch.setattr(compiling, "build_any", lambda *arguments: calls.append(1) or build(*arguments))
    return calls


def save(path, value, **options):
    weights = {"w": np.arange(X.size, dtype="float32") + value}
    path.parent.mkdir(exist_ok=True)
    onnx.save(onnx_model("y = Mul(x, w)", {"x": ("float32", ["n", X.size])}, ["y"], weights), path, **options)
    return path


def first(path, **options):
    return baton.compile(path, **options).run({"x": X})["y"][0, 0]


def test_the_content_and_the_options_are_the_key(tmp_path, compiles, folder):
    path = save(tmp_path / "a.onnx", 1)
    assert [first(path), first(shutil.copy(path, tmp_path / "b.onnx"), threads=1)] == [1, 1] and len(compiles) == 1
    times = path.stat()
    os.utime(save(path, 2), ns=(times.st_atime_ns, times.st_mtime_ns))
    assert first(path) == 2
    for options in ({"exact": True}, {"precision": "fast"}, {"shapes": {"x": X.shape}}, {"target": "llvm -mattr=-fma"}):
        compiles.clear()
        assert [first(path, **options), first(path, **options)] == [2, 2] and len(compiles) == 1
    with relay.qnn.op.requantize_config(rounding="TONEAREST"):
        assert first(path) == 2 and len(compiles) == 2
    assert folder.stat().st_mode & 0o077 == 0


def test_the_command_runs_from_the_cache(command_line, tmp_path, monkeypatch):
    save(tmp_path / "a.onnx", 1)
    for rows in (1, 2):
        np.savez(f"{rows}.npz", x=np.repeat(X, rows, 0))
        assert f"y: float32[{rows}, 100000] = 1.0 2.0" in command_line(f"run a.onnx -i {rows}.npz")[1]
    assert "agrees" in command_line("run a.onnx -i 1.npz --check")[2]
    monkeypatch.delattr(compiling, "build_model")
    assert "y: float32[1, 100000] = 1.0 2.0" in command_line("run a.onnx -i 1.npz")[1]


def test_side_files_are_part_of_the_key(tmp_path, compiles):
    a, b = (save(tmp_path / f"{n}/m.onnx", n, save_as_external_data=True, location="weights") for n in (1, 2))
    assert a.read_bytes() == b.read_bytes()
    assert [first(a), first(b), first(a), first(b)] == [1, 2, 1, 2] and len(compiles) == 2
    (a.parent / "weights").unlink()
    with pytest.raises(baton.BatonError, match="weights"):
        first(a)


def test_a_file_that_changes_during_its_compile_is_not_stored(tmp_path, monkeypatch):
    path, build = save(tmp_path / "a.onnx", 1), compiling.build_any
    with monkeypatch.context() as patch:
        patch.setattr(compiling, "build_any", lambda *arguments: save(path, 2) and build(*arguments))
        assert first(path) == 2
    assert first(save(path, 1)) == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-20] + bytes(20)])
def test_a_damaged_entry_is_made_again(tmp_path, folder, compiles, damage):
    first(path := save(tmp_path / "a.onnx", 1))
    for entry in folder.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert [first(path), first(path)] == [1, 1] and len(compiles) == 2


def test_it_keeps_to_its_limit_and_to_what_is_in_use(tmp_path, folder, compiles, monkeypatch):
    monkeypatch.setenv("BATON_MODEL_CACHE_MB", "1")
    for value in (1, 2, 1, 3, 1):
        assert first(save(tmp_path / "a.onnx", value)) == value
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 1 << 20
        for entry in folder.iterdir():  # The clock of a file system is coarse.
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    assert len(compiles) == 3


def test_a_limit_of_nothing_stores_nothing(tmp_path, folder, monkeypatch):
    monkeypatch.setenv("BATON_MODEL_CACHE_MB", "0")
    assert first(save(tmp_path / "a.onnx", 1)) == 1 and not folder.exists()


def test_a_full_disk_costs_only_time(tmp_path, folder, monkeypatch):
    def dump(compiled, file):
        file.write(bytes(100_000))
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(storage, "dump", dump)
    assert first(save(tmp_path / "a.onnx", 1)) == 1
    assert sum(entry.stat().st_size for entry in folder.iterdir()) < 10_000


def test_processes_share_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_MODEL_CACHE_MB", "1")  # For two of the three, so that each prunes the other's.
    paths = [str(save(tmp_path / f"{value}.onnx", value)) for value in range(3)]
    script = f"""
import baton, numpy
for value, path in [*enumerate({paths})] * 2:
    assert baton.compile(path).run({{"x": numpy.ones({X.shape})}})["y"][0, 0] == value"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]


def test_a_folder_that_cannot_be_made(tmp_path, folder):
    folder.parent.write_text("a file")
    assert first(save(tmp_path / "a.onnx", 1)) == 1
