"""Reading the table of nodes. A node is built when it is first needed, so what Baton has no use for is never read."""

import base64
import json
import operator
from collections.abc import Callable, Mapping
from typing import Any

from baton.base import dims, limits
from baton.base.dims import Symbol
from baton.base.errors import BatonError, FormatError, UnsupportedError
from baton.ir.adt import Constructor, TypeData
from baton.ir.expr import Call, Constant, Expr, GlobalVar, Op, Var
from baton.ir.functional import Function
from baton.ir.module import IRModule
from baton.ir.node import DictAttrs
from baton.ir.relations import EnvFunc
from baton.ir.span import SourceName, located
from baton.ir.table import attributes
from baton.ir.table.records import BY_KEY, OWN_ATTRS, SIZE, InPlace, Record, flag
from baton.ir.traversal import Steps, drive
from baton.ir.types import GlobalTypeVar, Type
from baton.runtime import dltensor
from baton.runtime.ndarray import NDArray

Entry = Mapping[str, Any]

# What code that trusts its arguments raises when a file gives it the wrong ones.
MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

_IN_PLACE: dict[str, Callable[[str], Any]] = {"int": int, "bool": flag, "float": float, "str": str, "dtype": str}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "tir.Add": operator.add,
    "tir.Sub": operator.sub,
    "tir.Mul": operator.mul,
    "tir.Div": operator.floordiv,  # Sizes are not negative, so the two kinds of division agree.
    "tir.FloorDiv": operator.floordiv,
    "tir.Mod": operator.mod,
    "tir.FloorMod": operator.mod,
    "tir.Min": dims.minimum,
    "tir.Max": dims.maximum,
}


def _tensor(text: str) -> NDArray:
    cursor = dltensor.Cursor(base64.b64decode(text, validate=True))
    return NDArray(dltensor.decode(cursor))


_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "EnvFunc": EnvFunc,
    "Op": Op.get,
    "SourceName": SourceName,
    "runtime.BoxBool": {"true": True, "false": False}.__getitem__,
    "runtime.BoxFloat": float,
    "runtime.BoxInt": lambda text: dims.immediate(int(text)),
    "runtime.NDArray": _tensor,
    "runtime.String": str,
}


def from_json(text: str | bytes, source: str = "the JSON") -> Any:
    reader = Reader(text, source)
    return reader.node(reader.root)


class Reader:
    """The names of globals and types stand for what `link` gives for them, if they belong to a text's module."""

    def __init__(self, text: str | bytes, source: str, link: Callable[[Any], Any] = lambda node: node) -> None:
        self._source, self._link = source, link
        try:
            table = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text, strict=False)
        except RecursionError:
            raise FormatError(f"{source} is nested too deeply: the limit is {limits.NESTING} levels") from None
        except ValueError as error:
            raise FormatError(f"{source} is truncated, damaged or not JSON: {error}") from None
        except TypeError:
            raise FormatError(f"{source} must be a string, not {type(text).__name__}") from None
        match table:
            case {"root": int(), "nodes": list()}:
                self.root, self._entries, self._tensors = table["root"], table["nodes"], table.get("b64ndarrays", [])
            case {"nodes": _, "heads": _}:
                raise FormatError(f"{source} is a graph executor's plan, not a Relay program; save_json writes those")
            case _:
                raise FormatError(f'{source} is not a Relay program: it needs a whole number "root" and a list "nodes"')
        self._built: dict[int, Any] = {}
        self._open: dict[int, None] = {}  # The nodes that are being built, the innermost last.
        self._constructors: dict[tuple[GlobalTypeVar, str], Constructor] = {}
        self._symbols: set[str] = set()
        self._attrs: dict[tuple[Op, int], Any] = {}

    def node(self, number: int) -> Any:
        return self._guarded(lambda: drive(self._node(number)))

    def sections(self) -> dict[str, list[int]]:
        """The numbers of the nodes under each key, where the root maps keys to arrays as in a text's metadata."""

        def read() -> dict[str, list[int]]:
            root = self._entries[self.root]
            pairs = zip(root.get("keys", ()), root.get("data", ()), strict=True)
            return {key: list(self._entries[number].get("data", ())) for key, number in pairs}

        sections: dict[str, list[int]] = self._guarded(read)
        return sections

    def _guarded(self, work: Callable[[], Any]) -> Any:
        try:
            with located(None):
                return work()
        except (BatonError, *MALFORMED) as error:
            place = f"node {next(reversed(self._open))} of {self._source}" if self._open else self._source
            if isinstance(error, UnsupportedError):
                raise UnsupportedError(f"{place} cannot be read: {error}") from None
            problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise FormatError(f"{place} is not valid: {problem}") from error

    def _node(self, number: int) -> Steps[Any]:
        if number in self._built:
            return self._built[number]
        if type(number) is not int or not 0 <= number < len(self._entries):
            raise FormatError(f"there is no node {number!r}")
        if number in self._open:
            raise FormatError(f"node {number} contains itself")
        self._open[number] = None
        entry = self._entries[number]
        if not (isinstance(entry, dict) and isinstance(entry.get("type_key"), str)):
            raise FormatError('it needs a string "type_key"')
        record = BY_KEY.get(entry["type_key"])
        value = self._built[number] = yield self._record(record, entry["attrs"]) if record else self._other(entry)
        del self._open[number]
        return value

    def _field(self, fields: Entry, name: str, kind: Any) -> Steps[Any]:
        number = int(fields[name])
        value = self._built[number] if number in self._built else (yield self._node(number))
        if isinstance(kind, list):
            value = () if value is None else value
            suits = isinstance(value, tuple) and all(isinstance(item, kind[0]) for item in value)
        else:
            suits = isinstance(value, kind)
        if not suits:
            raise FormatError(f"its {name} cannot be node {number}, a {self._entries[number]['type_key'] or 'null'}")
        return value

    def _record(self, record: Record, fields: Entry) -> Steps[Any]:
        values = []
        for name, kind in record.fields.items():
            values.append(kind.read(fields[name]) if type(kind) is InPlace else (yield self._field(fields, name, kind)))
        node = self._build(record.node, values)
        # An operator's result is always worked out afresh: kernels must not rest on what a file claims.
        is_derived = isinstance(node, Var) or (isinstance(node, Call) and isinstance(node.op, Op))
        if isinstance(node, Expr) and node.known_type is None and not is_derived and "_checked_type_" in fields:
            node.remember_type((yield self._field(fields, "_checked_type_", Type | None)))
        return node

    def _build(self, kind: type, values: list[Any]) -> Any:
        if kind is Constant:
            if not 0 <= values[0] < len(self._tensors):
                raise FormatError(f"there is no tensor {values[0]}")
            return Constant(_tensor(self._tensors[values[0]]), values[1])
        if kind is Call and isinstance(op := values[0], Op) and type(values[2]) is not op.definition:
            if (key := (op, id(values[2]))) not in self._attrs:
                self._attrs[key] = attributes.for_operator(op, values[2] or {})
            return Call(op, values[1], self._attrs[key], None, values[4])
        if kind is Call and not (values[2] is None or hasattr(values[2], "keys")):
            raise FormatError("its attrs are not attributes")
        if kind is Constructor:  # TVM holds a copy of a constructor for each type that it is used at.
            name, inputs, header, tag = values
            if (header, name) not in self._constructors:
                vars(constructor := Constructor(name, inputs, header))["tag"] = tag
                self._constructors[header, name] = self._link(constructor)
            return self._constructors[header, name]
        node = kind(*values)
        return self._link(node) if kind is GlobalVar or kind is GlobalTypeVar else node

    def _other(self, entry: Entry) -> Steps[Any]:
        key, fields = entry["type_key"], entry.get("attrs", {})
        if key in _FROM_TEXT:
            raw = base64.b64decode(entry.get("repr_b64", ""), validate=True).decode(errors="surrogatepass")
            return _FROM_TEXT[key](raw + entry.get("repr_str", ""))
        if key in ("Array", "Map"):
            items = []
            for number in entry.get("data", ()):
                items.append(self._built[number] if number in self._built else (yield self._node(number)))
            if key == "Array":
                return tuple(items)
            names, values = (entry["keys"], items) if entry.get("keys") else (items[::2], items[1::2])
            return dict(zip(names, values, strict=True))
        if key in ("", "VirtualDevice"):  # Everything runs on the one CPU.
            return None
        if key == "IRModule":
            return (yield self._module(fields))
        if key.endswith("Attrs"):
            return (yield self._attributes(key, fields))
        return (yield self._scalar(key, fields))

    def _module(self, fields: Entry) -> Steps[IRModule]:
        definitions = yield self._field(fields, "type_definitions", dict)
        functions = yield self._field(fields, "functions", dict)
        attrs = (yield self._field(fields, "attrs", DictAttrs | None)) if "attrs" in fields else None
        for table, name, kind in (functions, GlobalVar, Function), (definitions, GlobalTypeVar, TypeData):
            if not all(isinstance(key, name) and isinstance(value, kind) for key, value in table.items()):
                raise FormatError(f"it must map each {name.__name__} to a {kind.__name__}")
        return IRModule(functions, definitions, attrs)

    def _attributes(self, key: str, fields: Entry) -> Steps[Any]:
        if key in ("DictAttrs", OWN_ATTRS):
            values = yield self._field(fields, "__dict__", dict)
            if not all(isinstance(name, str) for name in values):
                raise FormatError("the name of an attribute is not a string")
            if "op" in fields:
                return attributes.for_operator((yield self._field(fields, "op", Op)), values)
            return DictAttrs(values) if key == "DictAttrs" else attributes.NamedAttrs(fields["name"], values)
        if key not in attributes.layouts():
            raise UnsupportedError(f"Baton has no operator with the attributes {key}")
        layout, values = attributes.layouts()[key], {}
        for name, text in fields.items():
            kind = layout.fields[name].kind if name in layout.fields else "str"
            values[name] = _IN_PLACE[kind](text) if kind else (yield self._field(fields, name, object))
        return attributes.NamedAttrs(key, values)

    def _scalar(self, key: str, fields: Entry) -> Steps[Any]:
        match key:
            case "IntImm":
                dtype, value = fields["dtype"], int(fields["value"])
                return bool(value) if dtype in ("bool", "uint1") else dims.IntImm(dtype, value)
            case "FloatImm":
                return float(fields["value"])
            case "tir.Any":
                return dims.ANY
            case "tir.StringImm":
                return (yield self._field(fields, "value", str))
            case "tir.Cast":
                return (yield self._field(fields, "value", SIZE))
            case "tir.Var" | "tir.SizeVar":
                name = yield self._field(fields, "name", str)
                if name in self._symbols:  # In TVM two variables of one name are different sizes.
                    name = f"{name}#{next(reversed(self._open))}"
                self._symbols.add(name)
                return Symbol(name)
        if key not in _ARITHMETIC:
            raise UnsupportedError(f"it is a {key}, which is no part of a Relay program")
        return _ARITHMETIC[key]((yield self._field(fields, "a", SIZE)), (yield self._field(fields, "b", SIZE)))
