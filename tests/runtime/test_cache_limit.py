"""The kernel cache keeps to its limit, and loses first what was used longest ago."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import baton
from baton.compiler.native import cache

ENTRY = bytes(40_000)


@pytest.fixture(autouse=True)
def small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("BATON_CACHE_MB", "1")
    monkeypatch.setattr(cache, "_in_memory", {})


def size():
    return sum(entry.stat().st_size for entry in cache.folder().iterdir())


@pytest.mark.parametrize("from_disk", [False, True])
def test_the_entries_in_use_stay(from_disk):
    names = [cache.key(str(number)) for number in range(80)]
    for number, name in enumerate(names):
        cache.write(name, ENTRY)
        os.utime(cache.folder() / name, (number, number))
        if from_disk:
            cache.clear_memory()
        assert cache.read(names[0]) == ENTRY and size() <= 1 << 20
    kept = {entry.name for entry in cache.folder().iterdir()}
    assert len(kept) > 20 and kept == {names[0], *names[1 - len(kept) :]}


def test_a_compile_prunes_what_it_finds_and_spares_other_files(network, check):
    cache.folder().mkdir()
    for name in ("notes.txt", ".baton-0123456789abcdef.tmp", cache.key("old")):
        (cache.folder() / name).write_bytes(bytes(2 << 20))
        os.utime(cache.folder() / name, (0, 0))
    check(baton.compile(network))
    (cache.folder() / "notes.txt").unlink()
    assert 0 < size() <= 1 << 20


def test_readers_writers_and_pruners_share_the_folder():
    def use(number):
        cache.write(cache.key(str(number)), ENTRY + bytes([number]))
        cache.clear_memory()
        return cache.read(cache.key(str(number // 2))) in (None, ENTRY + bytes([number // 2]))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(200)))


def test_no_room_at_all(network, check, monkeypatch):
    monkeypatch.setenv("BATON_CACHE_MB", "0")
    check(baton.compile(network))
    assert size() == 0


def test_a_bad_limit_is_named(network, monkeypatch):
    monkeypatch.setenv("BATON_CACHE_MB", "1G")
    with pytest.raises(baton.BatonError, match="BATON_CACHE_MB must be a whole number of megabytes, not '1G'"):
        baton.compile(network)
