"""Kernels in the loop language as JSON: a table of nodes, each of which refers to earlier ones by position.

The names of the classes and of their fields are part of the format, so a new field needs a default.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from baton.base import dims
from baton.base.dims import Dim, Symbol
from baton.base.errors import BatonError, FormatError
from baton.ir import GlobalVar, Steps, drive, loops

_FORMAT, _VERSION = "baton.loops", 1
_MARK = re.compile(rf'"format"\s*:\s*"{re.escape(_FORMAT)}"'.encode())


@dataclass(frozen=True, eq=False)
class LoopFunction:
    """The loops of one kernel. It `is_spatial` if it reduces over nothing."""

    code: loops.Function
    is_spatial: bool


class LoopModule:
    """Kernels by name, or by global variable."""

    def __init__(self, functions: Mapping[str, LoopFunction]) -> None:
        self.functions = {GlobalVar(name): function for name, function in functions.items()}

    def get_global_vars(self) -> list[GlobalVar]:
        return list(self.functions)

    def __getitem__(self, name: str | GlobalVar) -> LoopFunction:
        named = {variable.name_hint: function for variable, function in self.functions.items()}
        if (key := getattr(name, "name_hint", name)) not in named:
            raise BatonError(f"the module has no function {key!r}; it has {', '.join(named)}")
        return named[str(key)]

    def __repr__(self) -> str:
        return f"<LoopModule of {', '.join(variable.name_hint for variable in self.functions)}>"


_CLASSES: dict[str, Any] = {
    name: kind
    for name in loops.__all__
    if isinstance(kind := getattr(loops, name), type) and hasattr(kind, "__dataclass_fields__")
} | {"LoopFunction": LoopFunction}


def to_json(module: LoopModule) -> str:
    rows: list[Any] = []
    positions: dict[int, int] = {}
    symbols: dict[Symbol, int] = {}

    def number(symbol: Symbol) -> str:
        """Fresh symbols may share a name."""
        return str(symbols.setdefault(symbol, len(symbols)))

    def encode(value: Any) -> Steps[Any]:
        if isinstance(value, Dim):
            return {"size": dims.to_json(value, number)}
        if isinstance(value, list | tuple):
            items = []
            for item in value:
                items.append((yield encode(item)))
            return items if isinstance(value, tuple) else {"block": items}
        if isinstance(value, float):  # JSON has no infinity.
            return {"float": repr(value)}
        if value is None or isinstance(value, int | str):
            return value
        if id(value) not in positions:
            kind = next(each for each in type(value).__mro__ if _CLASSES.get(each.__name__) is each)
            row = {}
            for field in fields(kind):
                row[field.name] = yield encode(getattr(value, field.name))
            positions[id(value)] = len(rows)
            rows.append([kind.__name__, row])
        return {"node": positions[id(value)]}

    functions = {variable.name_hint: drive(encode(function)) for variable, function in module.functions.items()}
    extents: dict[Symbol, Any] = {}
    while waiting := [symbol for symbol in symbols if symbol not in extents]:
        extents |= {
            symbol: None if symbol.extent is None else dims.to_json(symbol.extent, number) for symbol in waiting
        }
    # In the order in which they were made, which is that of the terms of a sum.
    declared = [
        [number(symbol), symbol.name, symbol != Symbol(symbol.name), extents[symbol]]
        for symbol in sorted(symbols, key=lambda symbol: symbol.key)
    ]
    return json.dumps(
        {"format": _FORMAT, "version": _VERSION, "symbols": declared, "nodes": rows, "functions": functions}
    )


def is_loop_json(text: object) -> bool:
    return isinstance(text, str | bytes) and bool(_MARK.search(text.encode() if isinstance(text, str) else text))


def from_json(text: str | bytes) -> LoopModule:
    nodes: list[Any] = []
    symbols: dict[str, Symbol] = {}

    def decode(value: Any) -> Any:
        match value:
            case {"size": size}:
                return dims.from_json(size, symbols.__getitem__)
            case {"block": items}:
                return list(map(decode, items))
            case {"float": number}:
                return float(number)
            case {"node": position}:
                return nodes[position]
        return tuple(map(decode, value)) if isinstance(value, list) else value

    try:
        stored = json.loads(text)
        if (found := stored["version"]) != _VERSION:
            raise FormatError(f"the loops have format version {found!r}, and this release reads version {_VERSION}")
        for key, name, is_fresh, extent in stored["symbols"]:
            limit = None if extent is None else decode({"size": extent})
            symbols[key] = Symbol.fresh(name, limit) if is_fresh else Symbol(name)
        for kind, row in stored["nodes"]:
            nodes.append(_CLASSES[kind](**{name: decode(value) for name, value in row.items()}))
        return LoopModule({name: decode(function) for name, function in stored["functions"].items()})
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"the JSON of the loops is truncated or damaged: {error!r}") from error
