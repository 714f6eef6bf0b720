"""Files that hold a Relay program, as text or as JSON."""

import json
import os
import re
from pathlib import Path

import baton.ops  # noqa: F401  Registers the operators.
from baton.base import files
from baton.base.errors import FormatError
from baton.ir import Expr, IRModule
from baton.ir.table.reader import from_json

_SUFFIXES = (".relay", ".rly", ".json")
_OPENING = re.compile(r'\s*(\{\s*"|#\[|//|/\*|%\d|(def|type|extern|fn|free_var|let)\b)')


def is_relay(path: files.PathLike) -> bool:
    """By its name or by how it starts. No ONNX file starts with text."""
    with files.reading(path) as file:
        head = file.read(4096)
    if _OPENING.match(head.decode(json.detect_encoding(head), "replace")):
        return True
    return Path(path).suffix.lower() in _SUFFIXES and not head.startswith(b"\x08")


def read(path: files.PathLike) -> IRModule:
    """A module that has a `main`, with its types not yet inferred. A file may also hold one expression."""
    name = os.fspath(path)
    with files.reading(path) as file:
        content = file.read()
    files.reject_impostor(path, content[:256])
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeError as error:
        raise FormatError(f"{name} is not Relay text or JSON: {error}") from None
    if re.match(r'\s*\{\s*"', text) or (name.lower().endswith(".json") and "#[version" not in text):
        program = from_json(text, name)
    else:
        from baton.ir.text.parser import parse_module

        program = parse_module(text, name)
    if isinstance(program, Expr):
        return IRModule.from_expr(program)
    if not isinstance(program, IRModule):
        raise FormatError(f"{name} holds a {type(program).__name__}, not a module or a function")
    if "main" not in program:
        found = ", ".join(f"@{function.name_hint}" for function in program.functions) or "no function"
        raise FormatError(f"{name} has no @main to run; it defines {found}")
    return program
