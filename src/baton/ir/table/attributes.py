"""How attributes are stored, which is apart from how operators define them. attributes.txt has the facts."""

import dataclasses
import json
import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any

from baton.base.dims import Dim
from baton.base.errors import BatonError, FormatError
from baton.ir.expr import Op
from baton.ir.node import DictAttrs
from baton.ir.operator import Attrs

_KINDS: dict[str, Any] = {"int": int, "bool": int, "float": int | float, "str": str, "dtype": str | None}
_SCALARS = {
    "int": (int | Dim, "a whole number"),
    "bool": (int, "True or False"),
    "float": (int | float | Dim, "a number"),
    "str": (str | None, "a string"),
}

# Fields that change no result: hints for TVM's schedulers, and those that an operator shares and does not read.
_HINTS = ("auto_scheduler_rewritten_layout", "meta_schedule_original_shape")
_UNREAD = {
    "arange": ("start", "stop", "step"),  # They repeat the inputs.
    "dyn.nn.upsampling": ("scale_h", "scale_w"),
    "dyn.nn.upsampling3d": ("scale_d", "scale_h", "scale_w"),
    "dyn.one_hot": ("depth",),
    "gather_nd": ("index_rank",),
    "sort": ("dtype",),
}


class NamedAttrs(DictAttrs):
    """Attributes that belong to no operator yet, and the name of their record."""

    def __init__(self, type_key: str, entries: Mapping[str, Any]) -> None:
        super().__init__(entries)
        self.type_key = type_key


@dataclass(frozen=True)
class Field:
    kind: str  # A key of _KINDS, or "" for a field that refers to a node.
    default: Any

    def holds(self, value: Any) -> bool:
        return not self.kind or isinstance(value, _KINDS[self.kind])


@dataclass(frozen=True)
class Layout:
    type_key: str
    fields: Mapping[str, Field]


@cache
def layouts() -> dict[str, Layout]:
    """Each record, by its type key and by the names of its operators."""
    text = files(__package__).joinpath("attributes.txt").read_text(encoding="utf-8")
    found: dict[str, Layout] = {}
    for name, operators, entries in re.findall(r"^(\w+) \(([^)]*)\)(.*(?:\n .*)*)", text, re.MULTILINE):
        fields = {
            field: Field(kind, _tuples(json.loads(default)) if default else MISSING)
            for field, kind, default in re.findall(r"(\w+)(?::(\w+))?(?:=(\S+))?", entries)
        }
        layout = Layout(f"relay.attrs.{name}", fields)
        found.update(dict.fromkeys([layout.type_key, *operators.split()], layout))
    return found


def _tuples(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _stored_fields(op: Op) -> Mapping[str, Field]:
    return layouts()[op.name].fields if op.name in layouts() else {}


def _own_fields(op: Op) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(op.definition)


@cache
def _own_defaults(op: Op) -> dict[str, Any]:
    return {field.name: field.default for field in _own_fields(op)}


@cache
def _scalars(op: Op) -> dict[str, tuple[Any, str]]:
    """The fields that are declared as one number or string, with what may stand for that."""
    declared = {field.name: getattr(field.type, "__name__", field.type) for field in _own_fields(op)}
    return {name: _SCALARS[kind] for name, kind in declared.items() if kind in _SCALARS}


@cache
def implied(op: Op) -> dict[str, Any]:
    """What each attribute of `op` is where a stored program does not say. MISSING, if it has to."""
    values = dict(_own_defaults(op))
    for name, field in _stored_fields(op).items():
        if name in values and field.default is not MISSING and (field.default is not None or values[name] is MISSING):
            values[name] = field.default
    return values


def to_print(attrs: Attrs) -> dict[str, Any]:
    """The fields that a call shows in text: those that have no stored default, or differ from it."""
    stored, assumed, values = _stored_fields(attrs.op), implied(attrs.op), vars(attrs)

    def is_shown(name: str) -> bool:
        default = stored[name].default if name in stored else assumed[name]
        unset = default is None and values[name] in (None, "")
        return bool(values[name] != assumed[name] or not (unset or values[name] == default))

    return {name: values[name] for name in {**stored, **assumed} if name in assumed and is_shown(name)}


def for_operator(op: Op, given: Mapping[str, Any]) -> Attrs:
    """The attributes of a stored call of `op`."""
    stored, own, values = _stored_fields(op), _own_defaults(op), dict(implied(op))
    for name, value in given.items():
        field = stored.get(name)
        if name in own:
            no_dtype = field and field.kind == "dtype" and not value and own[name] in (None, "")
            values[name] = own[name] if no_dtype else value
        elif name in _HINTS or name in _UNREAD.get(op.name, ()):
            continue
        elif not field:
            nearest = "".join(f"; the nearest is {match}" for match in get_close_matches(name, own, 1))
            raise FormatError(f"{op.name} has no attribute {name}{nearest}")
        elif value not in (None, "", (), field.default):
            raise FormatError(f"{op.name} with {name}={value!r} is not supported")
    if missing := [name for name, value in values.items() if value is MISSING]:
        raise FormatError(f"{op.name} needs the attribute {missing[0]}")
    try:
        attrs = op.definition(**values)
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        raise FormatError(f"an attribute of {op.name} has a value of the wrong kind: {error}") from error
    for name, (classes, description) in _scalars(op).items():
        if not isinstance(attrs[name], classes):
            raise FormatError(f"the attribute {name} of {op.name} must be {description}, not {attrs[name]!r}")
    return attrs


def to_store(attrs: Attrs | NamedAttrs) -> tuple[Layout, dict[str, Any]] | None:
    """The record for `attrs` with a value for each field, or None if no record would bring them back whole."""
    layout = layouts().get(attrs.op.name if isinstance(attrs, Attrs) else attrs.type_key)
    if layout is None:
        return None
    values = {name: None if field.default is MISSING else field.default for name, field in layout.fields.items()}
    own = _own_defaults(attrs.op) if isinstance(attrs, Attrs) else {}
    for name, value in dict(attrs).items():
        if name in values:
            values[name] = value
            if value is None and layout.fields[name].kind and own.get(name) is not None:
                return None
        elif value != own.get(name, MISSING):
            return None
    return (layout, values) if all(layout.fields[name].holds(value) for name, value in values.items()) else None


def make_attrs(type_key: str, fields: Mapping[str, Any]) -> DictAttrs:
    """A record by its name, with its defaults. A call of an operator takes from it the fields that it has."""
    given = {name: _tuples(value) for name, value in fields.items()}
    if type_key == "DictAttrs":
        return DictAttrs(given)
    if not type_key.endswith("Attrs"):
        raise BatonError(f"{type_key!r} is not the name of a record of attributes")
    if type_key not in layouts():  # The attributes of a user's own operator.
        return NamedAttrs(type_key, given)
    known = layouts()[type_key].fields
    if unknown := given.keys() - known.keys() - set(_HINTS):
        raise BatonError(f"{type_key} has no field {min(unknown)}; its fields are {', '.join(known)}")
    values = {name: given.get(name, field.default) for name, field in known.items()}
    if missing := [name for name, value in values.items() if value is MISSING]:
        raise BatonError(f"{type_key} needs the field {missing[0]}")
    return NamedAttrs(type_key, {n: "" if v is None and known[n].kind == "dtype" else v for n, v in values.items()})
