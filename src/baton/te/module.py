"""Compiled code as Relay programs handle it: a module of named functions that can be exported and loaded."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from baton.base.errors import BatonError, UnsupportedError
from baton.base.files import PathLike, writing
from baton.runtime.ndarray import Device


class BenchmarkResult:
    """Seconds for one call, from each repeat."""

    def __init__(self, results: Iterable[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(self.results), statistics.median(self.results)
        self.min, self.max, self.std = min(self.results), max(self.results), statistics.pstdev(self.results)

    def __repr__(self) -> str:
        figures = (f"{name} {getattr(self, name) * 1e3:.4f} ms" for name in ("mean", "median", "min", "max", "std"))
        return ", ".join(figures)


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
        **_: object,
    ) -> Callable[..., BenchmarkResult]:
        """A function that times `repeat` batches of at least `number` calls, after one call to warm up."""
        function = self[func_name]

        def batch(args: tuple[Any, ...]) -> float:
            start, calls = time.perf_counter(), 0
            while calls < max(number, 1) or time.perf_counter() - start < min_repeat_ms / 1e3:
                function(*args)
                calls += 1
            return (time.perf_counter() - start) / calls

        def measure(*args: Any) -> BenchmarkResult:
            function(*args)
            return BenchmarkResult(batch(args) for _ in range(repeat))

        return measure
