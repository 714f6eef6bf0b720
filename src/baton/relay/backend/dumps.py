"""A model's code as text files beside its package, for people to read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from baton.ir import IRModule
from baton.relay.backend.preparation import graph_lister


def dump_paths(languages: str | Sequence[str], package: Path) -> dict[str, Path]:
    """`languages` is a list, or names between commas. Each is the suffix that its file adds to the package's name."""
    names = filter(None, map(str.strip, languages.split(",") if isinstance(languages, str) else languages))
    return {name: Path(f"{package}.{name}") for name in names}


def dumps(module: IRModule, target: Any, languages: str | Sequence[str], package: Path) -> dict[Path, bytes]:
    return {
        path: (str(module) if name == "relay" else graph_lister(module, target)(name)).encode()
        for name, path in dump_paths(languages, package).items()
    }
