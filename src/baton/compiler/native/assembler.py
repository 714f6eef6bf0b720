"""LLVM's share of a compile. Worker processes do it while this one lowers the next kernels."""

from collections.abc import Mapping
from contextlib import closing

from baton.base import target
from baton.base.progress import Progress, quiet
from baton.base.workers import Pool
from baton.compiler.codegen.llvm.assemble import assemble
from baton.compiler.native import cache

_TEXT_FOR_A_WORKER = 120_000  # Bytes of IR that take LLVM about as long as it takes to start a process.
_MOST_WORKERS = 8


class Assembler:
    """For one compile. `finish` ends its workers; so does `close`, for a compile that fails before that."""

    def __init__(self) -> None:
        self._pool = Pool(assemble)
        self._found: dict[str, bytes | None] = {}  # None is on its way.
        self._texts: dict[str, str] = {}
        self._text_bytes = 0

    def start(self, key: str, source: bytes | str) -> None:
        """`source` is machine code, or LLVM IR to make it from unless the cache has it."""
        if key in self._found:
            return
        self._found[key] = source if isinstance(source, bytes) else cache.read(key)
        if isinstance(source, str) and self._found[key] is None:
            self._texts[key] = source
            self._pool.submit(key, source.encode())
            self._text_bytes += len(source)
            if wanted := self._text_bytes // _TEXT_FOR_A_WORKER:
                self._pool.grow(min(wanted, target.available_cores() - 1, _MOST_WORKERS))

    def source(self, key: str) -> bytes | str | None:
        """What this compile, or an earlier one, has for `key`."""
        return self._texts.get(key) or cache.read(key)

    def finish(self, sources: Mapping[str, bytes | str], progress: Progress = quiet) -> list[bytes]:
        """The machine code for each key."""
        with closing(self):
            for key, source in sources.items():
                self.start(key, source)
            ready = {key: code for key, code in self._found.items() if code is not None}
            progress("Compiling", len(ready), len(self._found))
            for key, code in self._pool.answers():
                ready[key] = code
                cache.write(key, code)
                progress("Compiling", len(ready), len(self._found))
            return [ready[key] for key in sources]

    def close(self) -> None:
        self._pool.close()
        self._found.clear()
        self._texts.clear()
