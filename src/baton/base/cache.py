"""The folders of the caches, each of which keeps to a limit.

A file's time of modification is that of its last use, and the oldest go when the folder outgrows its limit. That takes
no lock: a process that loses an entry to another's pruning makes it again.
"""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
import xxhash

from baton.base.errors import BatonError

SOURCE = Path(__file__).parents[1]
_BLOCK = 4096  # A file takes whole blocks of the disk.
_OURS = re.compile(r"[0-9a-f]{32}|\.baton-\w+\.tmp")  # An entry, or the draft of one that a killed process left.


def root() -> Path:
    return Path(os.environ.get("BATON_CACHE_DIR") or platformdirs.user_cache_dir("baton")).expanduser()


def limit(variable: str, default: int) -> int:
    """In bytes. The environment's `variable` and the `default` are in megabytes."""
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal():
        raise BatonError(f"{variable} must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


@cache
def source_digest() -> str:
    """Any change to Baton's source may change what a model compiles to."""
    digest = xxhash.xxh3_128()
    for folder, subfolders, names in os.walk(SOURCE):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py"):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (twice as quick)
                    digest.update(file.read())
    return digest.hexdigest()


def mark_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def on_disk(size: int) -> int:
    return size + -size % _BLOCK


def prune(folder: Path, room: int) -> None:
    """Keep the entries that were used last, as far as they fit in `room` bytes."""
    entries = []
    with suppress(OSError), os.scandir(folder) as listing:
        for entry in listing:
            if _OURS.fullmatch(entry.name):
                with suppress(OSError):
                    status = entry.stat()
                    entries.append((status.st_mtime_ns, on_disk(status.st_size), entry.name))
    for _, size, name in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                (folder / name).unlink()
