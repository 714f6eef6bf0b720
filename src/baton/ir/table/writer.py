"""Writing the table of nodes."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from baton.base import dims
from baton.base.dims import Dim, Size
from baton.base.errors import UnsupportedError
from baton.ir.expr import Call, Constant, Expr, GlobalVar, Op
from baton.ir.module import IRModule
from baton.ir.node import DictAttrs
from baton.ir.operator import Attrs
from baton.ir.relations import EnvFunc
from baton.ir.span import SourceName, Span
from baton.ir.table import attributes
from baton.ir.table.records import OWN_ATTRS, InPlace, Record, record_of
from baton.ir.types import TensorType
from baton.runtime import dltensor
from baton.runtime.ndarray import NDArray

Entry = dict[str, Any]

_VERSION = {"tvm_version": "0.18.0"}  # The format's version is that of the release that defined it.
_WITHOUT_SPAN = ("Span", "GlobalTypeVar", "relay.Id", "relay.Clause")
_BY_VALUE = (str, bool, int, Dim, TensorType, SourceName, Span)  # Equal ones share a node.


def to_json(root: Any) -> str:
    writer = _Writer()
    number = writer.number(root)
    entries = [json.dumps(writer.entry(value)) for value in writer.queue]  # The queue grows as it is read.
    nodes, tensors = ",\n    ".join(entries), ",".join(f'\n    "{text}"' for text in writer.tensors)
    return (
        f'{{\n  "root": {number},\n  "nodes": [\n    {nodes}\n  ],\n'
        f'  "b64ndarrays": [{tensors}],\n  "attrs": {json.dumps(_VERSION)}\n}}'
    )


def type_key(value: Any) -> str:
    """The name of the kind of node that holds `value`."""
    if isinstance(value, Dim):
        return _outermost(value)[0]
    record = record_of(value)
    return record.type_key if record else "runtime.NDArray" if isinstance(value, NDArray) else type(value).__name__


def _outermost(size: Dim) -> tuple[str, tuple[Size, ...]]:
    """The last operation in working out `size`, and its operands."""
    match size:
        case dims.Unknown():
            return "tir.Any", ()
        case dims.Symbol():
            return "tir.SizeVar", ()
        case dims.FloorDiv():
            return "tir.FloorDiv", (size.numerator, size.divisor)
        case dims.Extreme():
            return f"tir.{size.kind.title()}", tuple(size.operands)
    atoms, factor = next(iter(size.terms.items()))
    if len(size.terms) > 1:
        first = dims.product([factor, *atoms])
        return "tir.Add", (first, size - first)
    return "tir.Mul", (atoms[0], dims.product([factor, *atoms[1:]]))


def _base64(array: Any) -> str:
    return base64.b64encode(dltensor.encode(np.asarray(array))).decode()


def _text(key: str, text: str) -> Entry:
    if text.isascii() and text.isprintable():
        return {"type_key": key, "repr_str": text} if text else {"type_key": key}
    return {"type_key": key, "repr_b64": base64.b64encode(text.encode(errors="surrogatepass")).decode()}


def _in_place(value: Any) -> str:
    return (
        str(int(value)) if isinstance(value, int) else repr(float(value)) if isinstance(value, float) else value or ""
    )


class _Stored:
    """An entry that is ready, but for the numbers of the nodes in `links`."""

    def __init__(self, key: str, fields: Mapping[str, str], links: Mapping[str, Any]) -> None:
        self.key, self.fields, self.links = key, fields, links


class _Writer:
    def __init__(self) -> None:
        self.queue: list[Any] = [None]  # It keeps every value alive, so that none's id is used again.
        self.tensors: list[str] = []
        self._numbers: dict[object, int] = {id(None): 0}

    def number(self, value: Any) -> int:
        kind = Dim if isinstance(value, Dim) else type(value)  # A symbol is the same whichever class made it.
        dtype = "" if kind is Dim else getattr(value, "dtype", "")
        key = (kind, value, dtype) if isinstance(value, _BY_VALUE) else id(value)
        if key not in self._numbers:
            self._numbers[key] = len(self.queue)
            self.queue.append(value)
        return self._numbers[key]

    def _node(self, key: str, fields: Mapping[str, str], links: Mapping[str, Any]) -> Entry:
        numbers = {name: str(self.number(value)) for name, value in links.items()}
        return {"type_key": key, "attrs": {**fields, **numbers}}

    def entry(self, value: Any) -> Entry:
        if record := record_of(value):
            return self._record(record, value)
        match value:
            case None:
                return {"type_key": ""}
            case tuple() | list():
                return {"type_key": "Array", "data": list(map(self.number, value))}
            case _Stored():
                return self._node(value.key, value.fields, value.links)
            case Attrs():
                return self._node(OWN_ATTRS, {}, {"op": value.op, "__dict__": dict(vars(value))})
            case attributes.NamedAttrs():
                own = _Stored(OWN_ATTRS, {"name": value.type_key}, {"__dict__": dict(value)})
                return self.entry(self._standard(value) or own)
            case DictAttrs():
                return self._node("DictAttrs", {}, {"__dict__": dict(value)})
            case Mapping() if all(isinstance(key, str) for key in value):
                return {"type_key": "Map", "keys": list(value), "data": list(map(self.number, value.values()))}
            case Mapping():
                return {"type_key": "Map", "data": [self.number(part) for pair in value.items() for part in pair]}
            case IRModule():
                return self._module(value)
        return self._leaf(value.item() if isinstance(value, np.generic) else value)

    def _leaf(self, value: Any) -> Entry:
        match value:
            case str():
                return _text("runtime.String", value)
            case Op():
                return _text("Op", value.name)
            case SourceName():
                return _text("SourceName", value.name)
            case EnvFunc():
                return _text("EnvFunc", value.name)
            case NDArray() | np.ndarray():
                return _text("runtime.NDArray", _base64(value))
            case bool():
                return _text("runtime.BoxBool", str(value).lower())
            case int() | float():
                key, usual = (
                    ("IntImm", dims.immediate(value).dtype) if isinstance(value, int) else ("FloatImm", "float64")
                )
                return self._node(
                    key, {"dtype": getattr(value, "dtype", usual), "value": _in_place(value)}, {"span": None}
                )
            case Dim():
                key, operands = _outermost(value)
                named = {"name": value.name, "type_annotation": None} if isinstance(value, dims.Symbol) else {}
                return self._node(
                    key, {"dtype": "int32"}, {**named, **dict(zip("ab", operands, strict=False)), "span": None}
                )
        raise UnsupportedError(
            f"a {type(value).__name__} cannot be saved: only a program's parts, numbers, strings, lists and maps can"
        )

    def _record(self, record: Record, node: Any) -> Entry:
        fields: dict[str, str] = {}
        links: dict[str, Any] = {} if record.type_key in _WITHOUT_SPAN else {"span": None}
        if isinstance(node, Expr):
            links.update(_checked_type_=node.known_type, virtual_device_=None)
        if isinstance(node, GlobalVar):
            links.update(struct_info_=None)
        if isinstance(node, Call) and isinstance(node.op, Op):
            stored = (self._standard(node.attrs) or node.attrs) if vars(node.attrs) else None
            links.update(op=node.op, args=node.args, attrs=stored, type_args=(), span=node.span)
        elif isinstance(node, Constant):
            fields["data"], links["span"] = str(len(self.tensors)), node.span
            self.tensors.append(_base64(node.value))
        else:
            for name, kind in record.fields.items():
                if type(kind) is InPlace:
                    fields[name] = _in_place(getattr(node, name))
                else:
                    links[name] = getattr(node, name)
        return self._node(record.type_key, fields, links)

    def _standard(self, attrs: Attrs | attributes.NamedAttrs) -> _Stored | None:
        if (found := attributes.to_store(attrs)) is None:
            return None
        layout, values = found
        fields = {name: _in_place(value) for name, value in values.items() if layout.fields[name].kind}
        return _Stored(layout.type_key, fields, {name: value for name, value in values.items() if name not in fields})

    def _module(self, module: IRModule) -> Entry:
        links = {
            "functions": module.functions,
            "type_definitions": module.type_definitions,
            "global_var_map_": {name.name_hint: name for name in module.functions},
            "global_type_var_map_": {name.name_hint: name for name in module.type_definitions},
            "source_map": _Stored("SourceMap", {}, {"source_map": {}}),
            "attrs": module.attrs,
            "global_infos": {},
        }
        return self._node("IRModule", {}, links)
