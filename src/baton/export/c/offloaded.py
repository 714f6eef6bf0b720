"""The C that a back end gives for a subgraph, as a part of the model's own file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base import dims, target
from baton.base.dtypes import Array
from baton.base.errors import BatonError, UnsupportedError
from baton.compiler.vm.subgraphs import Planned, for_backend
from baton.export.c import names
from baton.runtime.backends import CSource

PARAMETERS = (
    "const void *const *inputs",
    "void *const *outputs",
    "const void *const *weights",
    "const int64_t *sizes",
    "void *workspace",
)
_DIRECTIVE = r"^[ \t]*\#(?:\\\r?\n|[^\n])*"
_SKIPPED = re.compile(rf"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|{_DIRECTIVE}""", re.S | re.M)
_TAGS = ("struct", "union", "enum")
_ATTRIBUTES = ("__attribute__", "__declspec", "_Alignas")


@dataclass(frozen=True)
class Unit:
    """One subgraph: a static function with the `PARAMETERS`."""

    text: str
    weights: tuple[Array, ...]
    workspace_bytes: int
    flags: tuple[str, ...]  # What its back end asks of the C compiler.


def unit(planned: Planned, name: str, calibration: Any) -> Unit:
    backend: Any = planned.find()
    if not hasattr(backend, "source"):
        raise UnsupportedError(
            f"subgraph {planned.name!r} cannot become C: its back end, {planned.backend!r}, is not a baton.CBackend"
        )
    with planned.blamed("compile"):
        if not isinstance(source := backend.source(for_backend(planned, target.C, calibration)), CSource):
            raise BatonError(f"source() must give a baton.CSource, and gave {type(source).__name__}")
    title = names.comment(f"Subgraph {planned.name!r}, as the back end {planned.backend!r} wrote it.")
    weights, workspace_bytes = tuple(map(np.asarray, source.weights)), dims.evaluate(source.workspace_bytes, {})
    return Unit(f"/* {title} */\n{_enclosed(source.text, name)}", weights, workspace_bytes, tuple(backend.flags))


def _enclosed(text: str, name: str) -> str:
    """A translation unit whose own names and macros reach no other part of the file."""
    renamed = {"BATON_ENTRY": name} | {own: f"{name}_{own}" for own in _own_names(text) if own != "BATON_ENTRY"}
    macros = re.findall(r"^[ \t]*#[ \t]*define[ \t]+([A-Za-z]\w*)", text, re.M)
    return "\n".join(
        [
            *(f"#define {old} {new}" for old, new in renamed.items() if old not in macros),
            text.strip(),
            *(f"#undef {macro}" for macro in dict.fromkeys([*renamed, *macros])),
        ]
    )


def _tokens(text: str) -> Iterator[str]:
    """Without comments, literals, directives and attributes. `(*` is one token, since a declarator may start so."""
    depth, in_attribute = 0, False
    for token in re.findall(r"\w+|\(\s*\*|\S", _SKIPPED.sub(" ", text)):
        if token in _ATTRIBUTES:
            in_attribute = True
        elif in_attribute:
            depth += (token[0] == "(") - (token == ")")
            in_attribute = depth > 0
        else:
            yield "".join(token.split())


def _own_names(text: str) -> list[str]:
    """What a translation unit declares for itself alone: static functions and data, types, and enumerators."""
    tokens = ["", "", *_tokens(text), ""]
    found: list[str] = []
    brackets: list[str] = []  # Those that are open: "body", "enum", "declarator" or "other".
    is_private = in_initializer = False
    for earlier, before, token, after in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False):
        at_top = not in_initializer and all(kind == "declarator" for kind in brackets)
        if token[0] in "([{":
            brackets.append(_bracket(earlier, before, token) if at_top else "other")
        elif token in ")]}":
            if brackets and brackets.pop() == "body":
                is_private = False
        elif not brackets and token in ";,=":
            in_initializer, is_private = token == "=", is_private and token != ";"
        elif at_top and token in ("static", "typedef"):
            is_private = True
        elif token.isidentifier():
            is_tag = before in _TAGS and after == "{"
            is_enumerator = brackets[-1:] == ["enum"] and before in "{,"
            is_declared = at_top and is_private and after in ("(", ")", "[", "=", ",", ";")
            if is_tag or is_enumerator or is_declared:
                found.append(token)
    return list(dict.fromkeys(found))


def _bracket(earlier: str, before: str, token: str) -> str:
    if token == "{":
        return "body" if before == ")" else "enum" if "enum" in (earlier, before) else "other"
    return "declarator" if token == "(*" else "other"
