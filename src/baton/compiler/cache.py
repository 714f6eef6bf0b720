"""The kernel cache, in memory and on disk.

A kernel's key is the hash of its LLVM IR, which spells out its structure and its target, together with the versions
of what compiles it. So an entry cannot go stale. One that is damaged, or cannot be written, is simply compiled again.
"""

import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import llvmlite
import platformdirs

from baton import files, target, workers
from baton._version import __version__
from baton.codegen.llvm.assemble import assemble
from baton.errors import BatonError

_TEXT_FOR_A_WORKER = 400_000  # Bytes of IR that take LLVM a good deal longer than it takes to start a process.
_MOST_WORKERS = 8
_MOST_IN_MEMORY = 4096
_in_memory: dict[str, bytes] = {}


def folder() -> Path:
    return Path(os.environ.get("BATON_CACHE_DIR") or platformdirs.user_cache_dir("baton")).expanduser() / "kernels"


def key(text: str) -> str:
    return hashlib.blake2b(f"{__version__} {llvmlite.__version__} {text}".encode(), digest_size=16).hexdigest()


def objects(texts: Mapping[str, str], progress: Callable[[int], None]) -> list[bytes]:
    """The machine code for each text, by its key. `progress` hears how many are ready."""
    found = {name: code for name in texts if (code := _in_memory.get(name) or _read(name))}
    missing = sorted((name for name in texts if name not in found), key=lambda name: -len(texts[name]))
    requests = [texts[name].encode() for name in missing]
    processes = min(
        target.available_cores(), _MOST_WORKERS, len(missing), sum(map(len, requests)) // _TEXT_FOR_A_WORKER
    )
    progress(len(found))
    for index, code in workers.run_all(assemble, requests, processes):
        found[missing[index]] = code
        _write(missing[index], code)
        progress(len(found))
    if len(_in_memory) > _MOST_IN_MEMORY:
        _in_memory.clear()
    _in_memory.update(found)
    return [found[name] for name in texts]


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.blake2b(name.encode() + code, digest_size=16).digest()


def _read(name: str) -> bytes | None:
    with suppress(OSError):
        entry = (folder() / name).read_bytes()
        if entry[:16] == _seal(name, entry[16:]):
            return entry[16:]
    return None


def _write(name: str, code: bytes) -> None:
    with suppress(OSError, BatonError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with files.writing(folder() / name) as file:
            file.write(_seal(name, code) + code)
