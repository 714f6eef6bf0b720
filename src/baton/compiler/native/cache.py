"""The kernel cache, in memory and on disk.

Machine code is keyed by the hash of its LLVM IR, which spells out its structure and its target, together with the
versions of what compiles it. So an entry cannot go stale. One that is damaged, or cannot be written, is made again.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

import llvmlite

from baton.base import cache, files
from baton.base.errors import BatonError
from baton.base.version import __version__

_MOST_IN_MEMORY = 4096
_DEFAULT_MEGABYTES = 256
_in_memory: dict[str, bytes] = {}
_allowances: dict[Path, int] = {}  # The bytes that this process may add to a folder before it measures it again.


def folder() -> Path:
    return cache.root() / "kernels"


def key(text: str) -> str:
    return hashlib.blake2b(f"{__version__} {llvmlite.__version__} {text}".encode(), digest_size=16).hexdigest()


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.blake2b(name.encode() + code, digest_size=16).digest()


def _keep(name: str, code: bytes) -> bytes:
    if len(_in_memory) >= _MOST_IN_MEMORY:
        _in_memory.clear()
    _in_memory[name] = code
    return code


def clear_memory() -> None:
    """Forget the entries that this process holds. Those on disk stay."""
    _in_memory.clear()


def read(name: str) -> bytes | None:
    path = folder() / name
    cache.mark_used(path)
    if code := _in_memory.get(name):
        return code
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:16] == _seal(name, entry[16:]):
            return _keep(name, entry[16:])
    return None


def write(name: str, code: bytes) -> None:
    place, limit = folder(), cache.limit("BATON_CACHE_MB", _DEFAULT_MEGABYTES)
    entry = _seal(name, _keep(name, code)) + code
    with suppress(OSError, BatonError):
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        with files.writing(place / name) as file:
            file.write(entry)
    _allowances[place] = _allowances.get(place, 0) - cache.on_disk(len(entry))
    if _allowances[place] < 0:
        _allowances[place] = limit // 10
        cache.prune(place, limit - limit // 10)
