"""The cache of compiled ONNX models. A hit imports neither the compiler nor `onnx`.

The digest of a model's content names its interface, which lists its side files. The digests of them all name a `.baton`
file, together with the options, the CPU and Baton's source. So an entry cannot go stale. One that is damaged, or cannot
be written, is made again.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import llvmlite
import xxhash

from baton.base import cache, files, side_files, target
from baton.base.errors import BatonError, FormatError
from baton.base.precision import Precision
from baton.runtime import storage
from baton.runtime.interface import Interface
from baton.runtime.storage import Compiled

if TYPE_CHECKING:
    from onnx import ModelProto

_DEFAULT_MEGABYTES = 4096
_PIECE = 1 << 18  # Bytes that are hashed while they are in the CPU's cache.


class OnnxSource:
    """An ONNX file, or the bytes of one, as it was when this object was made."""

    def __init__(self, model: files.PathLike | bytes) -> None:
        self.model = model if isinstance(model, bytes) else Path(model).absolute()
        self.name = "the model" if isinstance(model, bytes) else os.fspath(model)
        own = _digest(model)
        entry = _entry("interface", own)
        known = _read_interface(entry)
        if not known:
            from baton.frontends.onnx.interface import interface_of
            from baton.frontends.onnx.reader import parse, read_alone

            known = interface_of(parse(model, self.name) if isinstance(model, bytes) else read_alone(model))
            if _digest(model) == own:
                _write_interface(entry, known)
        self.interface = known
        self._digests = [own, *self._side_digests()]

    def read(self) -> ModelProto:
        from baton.frontends.onnx import reader

        proto = reader.parse(self.model, self.name) if isinstance(self.model, bytes) else reader.read(self.model)
        if not self.is_unchanged():
            raise FormatError(f"{self.name} has changed since it was opened; open it again")
        return proto

    def hold(self) -> None:
        """Keep the content in memory, for a compile that comes later. The file may be gone by then."""
        if not isinstance(self.model, bytes) and not self.interface.side_files:
            with files.reading(self.model) as file:
                self.model = file.read()

    def compiled(
        self, build: Callable[[], Compiled], machine: target.Target, precision: Precision, **options: object
    ) -> Compiled:
        """What `build` gives, or gave. The `repr` of `options` has to tell all else that decides it."""
        if None in self._digests or machine.scalar or _is_steered():  # A key cannot tell C compilers apart.
            return build()
        given = sorted((name, value) for name, value in options.items() if value not in (None, {}))
        entry = _entry(self._digests, machine, precision, given, target.host(), llvmlite.__version__)
        if _limit():
            with suppress(BatonError):
                cache.mark_used(entry)
                return storage.read(entry)
        built = build()
        if self.is_unchanged():
            size = built.weight_bytes + (len(built.origin.onnx) if built.origin else 0)
            with suppress(OSError, BatonError), _adding(entry, size) as file:
                storage.dump(built, file)
            cache.prune(entry.parent, _limit())
        return built

    def _side_digests(self) -> Iterator[str | None]:
        """None for a file that the importer will refuse."""
        for location in self.interface.side_files:
            path = None if isinstance(self.model, bytes) else side_files.find(self.model, location)
            yield _digest(path) if path else None

    def is_unchanged(self) -> bool:
        with suppress(BatonError):
            return [_digest(self.model), *self._side_digests()] == self._digests
        return False


def onnx_file(model: object) -> OnnxSource | None:
    if isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".onnx"):
        with suppress(FormatError):  # The importer can tell what it is.
            return OnnxSource(model)
    return None


def _is_steered() -> bool:
    """Whether a dump of the passes or one of TVM's `with` blocks has a say. Such a block has imported the options."""
    options = sys.modules.get("baton.compiler.options")
    return bool(os.environ.get("BATON_DUMP") or (options and options.current_scope() != options.Scope()))


def _limit() -> int:
    return cache.limit("BATON_MODEL_CACHE_MB", _DEFAULT_MEGABYTES)


def _entry(*key: object) -> Path:
    return cache.root() / "models" / xxhash.xxh3_128_hexdigest(ascii((cache.source_digest(), key)).encode())


def _digest(model: files.PathLike | bytes) -> str:
    if isinstance(model, bytes):
        return xxhash.xxh3_128_hexdigest(model)
    digest, piece = xxhash.xxh3_128(), memoryview(bytearray(_PIECE))
    with files.reading(model) as file:
        while length := file.readinto(piece):  # type: ignore[attr-defined]
            digest.update(piece[:length])
    return digest.hexdigest()


def _read_interface(entry: Path) -> Interface | None:
    cache.mark_used(entry)
    with suppress(OSError):
        content = entry.read_bytes()
        if content[:16] == xxhash.xxh3_128_digest(content[16:]):
            return Interface.from_json(content[16:])
    return None


def _write_interface(entry: Path, interface: Interface) -> None:
    text = interface.to_json()
    with suppress(OSError, BatonError), _adding(entry, len(text)) as file:
        file.write(xxhash.xxh3_128_digest(text) + text)


@contextmanager
def _adding(entry: Path, size: int) -> Iterator[BinaryIO]:
    """For about `size` bytes. The folder is its owner's alone, since it holds weights."""
    if size >= _limit():
        raise BatonError("the entry is larger than the cache")
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    cache.prune(entry.parent, _limit() - size)
    if size > shutil.disk_usage(entry.parent).free // 4:
        raise BatonError("the disk is nearly full")
    with files.writing(entry) as file:
        yield file
