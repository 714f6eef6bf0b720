"""A model's code as text files beside its package, for people to read."""

from collections.abc import Sequence
from typing import Any

from baton import files
from baton.ir import IRModule
from baton.relay.backend.preparation import graph_lister


def write_dumps(module: IRModule, target: Any, languages: str | Sequence[str], package: files.PathLike) -> None:
    """`languages` is a list, or names between commas. Each is the suffix that its file adds to the package's name."""
    for language in filter(None, map(str.strip, languages.split(",") if isinstance(languages, str) else languages)):
        text = str(module) if language == "relay" else graph_lister(module, target)(language)
        with files.writing(f"{package}.{language}") as file:
            file.write(text.encode())
