"""Compiled code as Relay programs handle it: a module of named functions that can be exported and loaded."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from baton.base.errors import BatonError, UnsupportedError
from baton.base.files import PathLike, writing
from baton.runtime.ndarray import Device
from baton.te.ignored import warn_ignored
from baton.te.timing import LARGER_THAN_CACHES, Timer

_CACHE_FLUSH = "cache_flush_cpu_non_first_arg"


class Module:
    """`content` is what was compiled. Its `save` writes the file of `export_library`."""

    type_key = "baton"
    imported_modules: tuple[Module, ...] = ()

    def __init__(self, functions: Mapping[str, Callable[..., Any]], content: Any = None) -> None:
        self._functions, self._content = functions, content

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return name in self._functions

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        if name not in self._functions:
            raise BatonError(f"the module has no function named {name!r}; it has {', '.join(self._functions)}")
        return self._functions[name]

    __getitem__ = get_function

    def export_library(self, file_name: PathLike, *args: object, **kwargs: object) -> None:
        """Write a file for `load_module`. Whatever its suffix, it is in Baton's format, so no linker is needed."""
        warn_unlinked(args, kwargs)
        if self._content is None:
            raise BatonError("a running executor cannot be exported; export what `build` returned")
        self._content.save(file_name)

    def get_source(self, fmt: str = "") -> str:
        """The kernels, as LLVM IR or with "asm" as assembly; for the target "c", as C."""
        if "get_source" not in self._functions:
            raise BatonError("only the library that `relay.build` returns can show its source")
        return str(self["get_source"](fmt or "ll"))

    def save(self, file_name: PathLike, fmt: str = "") -> None:
        """Write the source, in the language that `fmt` or the suffix names."""
        language = fmt or Path(file_name).suffix.lstrip(".")
        if language not in ("ll", "s", "asm", "c"):
            raise UnsupportedError(
                f"save writes .ll, .s and .c files, not {language!r}; export_library writes one to load"
            )
        source = self.get_source("asm" if language == "s" else language)
        with writing(file_name) as file:
            file.write(source.encode())

    def time_evaluator(
        self,
        func_name: str,
        dev: Device | None = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        cache_flush_bytes: int = 0,
        f_preproc: str = "",
    ) -> Timer:
        """A function that times `repeat` batches of at least `number` calls, after one call to warm up.

        With `cache_flush_bytes`, or TVM's flushing function as `f_preproc`, each batch starts with cold caches.
        """
        warn_ignored(f"the only one is {_CACHE_FLUSH!r}", f_preproc=f_preproc not in ("", _CACHE_FLUSH))
        flush_bytes = LARGER_THAN_CACHES if f_preproc == _CACHE_FLUSH else cache_flush_bytes
        cooldown = cooldown_interval_ms, repeats_to_cooldown
        return Timer(self[func_name], number, repeat, min_repeat_ms, *cooldown, flush_bytes)


def warn_unlinked(args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    """For what `export_library` is given after the path: a linker, and the linker's options."""
    reason = "the file is in Baton's format, for load_module; baton.export_shared_library links one for other programs"
    warn_ignored(reason, **{"fcompile": any(args), **kwargs})
