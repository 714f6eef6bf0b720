import itertools

import numpy as np
import pytest

import baton
from baton import ir
from baton.base import dims, files, target
from baton.compiler.native import assembler, cache, kernel
from baton.ops.matmul import matmul


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.baton")
    return tmp_path / "model.baton"


def test_a_saved_model_keeps_its_symbolic_sizes(saved, check):
    loaded = baton.load_compiled(saved, threads=1)
    assert (loaded.input_names, loaded.output_names, loaded.threads) == (("x",), ("y",), 1)
    for rows in (1, 6, 97):
        check(loaded, rows)


def test_any_changed_or_missing_byte_is_noticed(saved):
    data, random = saved.read_bytes(), np.random.default_rng(0)
    for position in (*range(48), *random.integers(0, len(data), 100), len(data) - 1):
        for damaged in (data[:position], data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :]):
            saved.write_bytes(damaged)
            with pytest.raises(baton.BatonError, match=r"damaged|truncated|empty"):
                baton.load_compiled(saved)


def test_a_model_for_another_cpu_is_saved_but_does_not_run(network, tmp_path):
    other = "aarch64" if target.host().arch == "x86_64" else "x86_64"
    baton.compile(network, f"llvm -mtriple={other}-linux-gnu").save(tmp_path / "other.baton")
    with pytest.raises(baton.BatonError, match=f"compiled for {other}"):
        baton.load_compiled(tmp_path / "other.baton")


def test_missing_instructions_are_named():
    here = target.host()
    newer = target.Target(here.triple, "future", (*here.features, "amx-tile"))
    assert "amx-tile" in target.incompatibility(newer)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    with pytest.raises(baton.BatonError, match="No space left"), files.writing(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("kept", "old")]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_in_memory", {})
    return cache


def test_a_second_compile_neither_lowers_nor_assembles(network, check, own_cache, monkeypatch):
    baton.compile(network)
    own_cache._in_memory.clear()
    monkeypatch.setattr(kernel, "lower", None)
    monkeypatch.setattr(assembler, "assemble", None)
    check(baton.compile(network))


def test_a_kernel_serves_sizes_of_other_names(own_cache, monkeypatch):
    def product(rows, columns):
        rows, columns = dims.Symbol(rows), dims.Symbol(columns)
        x, y = ir.var("x", shape=(rows, 5)), ir.var("y", shape=(5, columns))
        return baton.compile(ir.IRModule.from_expr(matmul(x + 1, y)))

    models = [product("a", "b"), product("n", "m")]  # The second has them in the other order.
    monkeypatch.setattr(kernel, "lower", None)
    models += [product("b", "c"), product("b", "a")]
    rng = np.random.default_rng(0)
    for model, (rows, columns) in itertools.product(models, [(3, 70), (70, 3)]):
        x, y = rng.random((rows, 5), np.float32), rng.random((5, columns), np.float32)
        [result] = model.run({"x": x, "y": y}).values()
        np.testing.assert_allclose(result, (x + 1) @ y, rtol=1e-5)


def test_damaged_cache_entries_are_made_again(network, check, own_cache):
    baton.compile(network)
    entries = sorted(own_cache.folder().iterdir())
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-1])
        own_cache._in_memory.clear()
        check(baton.compile(network))


def test_a_cache_that_cannot_be_written_is_no_error(network, check, own_cache, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    check(baton.compile(network))
