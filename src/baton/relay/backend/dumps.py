"""A model's code as text files beside its package, for people to read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from baton.ir import IRModule
from baton.relay.backend.preparation import graph_lister


def dumps(module: IRModule, target: Any, languages: str | Sequence[str], package: Path) -> dict[Path, bytes]:
    """`languages` is a list, or names between commas. Each is the suffix that its file adds to the package's name."""
    names = filter(None, map(str.strip, languages.split(",") if isinstance(languages, str) else languages))
    texts = {name: str(module) if name == "relay" else graph_lister(module, target)(name) for name in names}
    return {Path(f"{package}.{name}"): text.encode() for name, text in texts.items()}
