"""How names, numbers, types and attributes are spelled."""

import json
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Dim
from baton.base.dtypes import Array
from baton.ir.adt import Constructor, TypeData
from baton.ir.expr import GlobalVar, Op, Var
from baton.ir.node import DictAttrs
from baton.ir.table import writer
from baton.ir.types import FuncType, GlobalTypeVar, RefType, TensorType, TupleType, Type, TypeCall, TypeKind, TypeVar

VERSION = "0.0.5"
DOTTED_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"

_PLAIN_NAME = re.compile(DOTTED_NAME, re.ASCII)
_PLAIN_VARIABLE = re.compile(r"[A-Za-z_]\w*(?:/\w+)*", re.ASCII)
_RESERVED = re.compile(
    r"_|def|else|extern|fn|free_var|if|let|match|meta|ref(_read|_write)?|type|Tensor|True|False|(inf|nan)f\d*(\..*)?"
)
_SUFFIXES = {"int32": "", "int16": "i16", "int64": "i64", "float16": "f16", "float32": "f", "float64": "f64"}
ELEMENT_TYPE = re.compile(r"bool|(?:u?int|b?float)\d*(?:x\d+)?")


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def name(text: str) -> str:
    """The name of a type, a constructor, an operator or an attribute."""
    plain = _PLAIN_NAME.fullmatch(text) and not _RESERVED.fullmatch(text) and not ELEMENT_TYPE.fullmatch(text)
    return text if plain else quoted(text)


def variable(sigil: str, text: str) -> str:
    return sigil + (text if _PLAIN_VARIABLE.fullmatch(text) else quoted(text))


def scalar(value: Array) -> str | None:
    """The literal that reads back as exactly this tensor, if there is one."""
    dtype = value.dtype.name
    if value.ndim == 0 and dtype == "bool":
        return str(bool(value))
    if value.ndim or dtype not in _SUFFIXES or not math.isfinite(value.item()):
        return None
    text = str(value[()])
    if dtype in dtypes.FLOATS and value.dtype.type(float(text)) != value:  # Reading rounds twice.
        text = repr(value.item())
    return text.removesuffix(".0") + _SUFFIXES[dtype]


class UniqueNames:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = Counter(dict.fromkeys(taken, 0))

    def take(self, hint: str) -> str:
        text = hint
        while text in self._counts:
            self._counts[hint] += 1
            text = f"{hint}{self._counts[hint]}"
        self._counts[text] = 0
        return text


class Speller:
    """Spells all but computations. What has no spelling goes into the metadata, and is referred to by number."""

    def __init__(self, definitions: Mapping[GlobalTypeVar, TypeData]) -> None:
        self.metadata: dict[str, list[Any]] = {}
        self.variables: dict[Var, str] = {}
        self._references: dict[Hashable, str] = {}
        self._type_vars: dict[TypeVar, str] = {}
        self._types = {header.name_hint: header for header in definitions}
        self._type_names = UniqueNames(self._types)
        cases = [case for data in definitions.values() for case in data.constructors]
        counts = Counter(case.name_hint for case in cases)
        self._constructors = {case.name_hint: case.belong_to if counts[case.name_hint] == 1 else None for case in cases}

    def forget_names(self) -> None:
        """Each definition in a module names its variables afresh."""
        self.variables, self._type_vars, self._type_names = {}, {}, UniqueNames(self._types)

    def meta(self, node: Any) -> str:
        key = node if isinstance(node, Dim) else id(node)
        if key not in self._references:
            section = self.metadata.setdefault(type_key := writer.type_key(node), [])
            self._references[key] = f"meta[{type_key}][{len(section)}]"
            section.append(node)
        return self._references[key]

    def operator(self, op: Op) -> str:
        return self.meta(op) if op.name in self._constructors else name(op.name)

    def constructor(self, case: Constructor) -> str:
        """Its name if that is enough. Where the text does not define it, the parser finds it in the metadata."""
        if case.name_hint not in self._constructors and case.name_hint not in Op.registry:
            self._constructors[case.name_hint] = case.belong_to
            self.meta(case)
        return name(case.name_hint) if self._constructors.get(case.name_hint) is case.belong_to else self.meta(case)

    def type_params(self, params: Sequence[TypeVar]) -> str:
        texts = []
        for param in params:
            if param not in self._type_vars:
                self._type_vars[param] = name(self._type_names.take(param.name_hint))
            kind = TypeKind(param.kind)
            texts.append(self._type_vars[param] + ("" if kind is TypeKind.Type else f": {kind.name}"))
        return f"[{', '.join(texts)}]" if texts else ""

    def types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self.type, types))

    def type(self, type_: Type) -> str:
        match type_:
            case TensorType():
                return (
                    f"Tensor[({', '.join(map(self.value, type_.shape))}), {type_.dtype}]"
                    if type_.shape
                    else type_.dtype
                )
            case TupleType():
                return f"({self.types(type_.fields)}{',' if len(type_.fields) == 1 else ''})"
            case FuncType() if not type_.type_constraints:
                params = self.type_params(type_.type_params)
                return f"fn {params}({self.types(type_.arg_types)}) -> {self.type(type_.ret_type)}"
            case RefType():
                return f"ref({self.type(type_.value)})"
            case TypeCall(func=GlobalTypeVar() as header) if self._is_named(header):
                return f"{name(header.name_hint)}[{self.types(type_.args)}]"
            case TypeVar() if type_ in self._type_vars:
                return self._type_vars[type_]
        return self.meta(type_)

    def _is_named(self, header: GlobalTypeVar) -> bool:
        text = header.name_hint
        if text not in self._types and self._type_names.take(text) == text:
            self._types[text] = header
            self.meta(header)
        return self._types.get(text) is header

    def attributes(self, fields: Mapping[str, Any]) -> list[str]:
        return [f"{name(key)}={self.value(value)}" for key, value in fields.items()]

    def value(self, value: Any) -> str:
        match value:
            case None | bool():
                return str(value)
            case int():
                return str(int(value))
            case str():
                return quoted(value)
            case float():
                return f"{float(value)!r}".removesuffix(".0") + "f"
            case np.generic():
                return self.value(value.item())
            case tuple() | list():
                return f"[{', '.join(map(self.value, value))}]"
            case Mapping() if not isinstance(value, DictAttrs):
                return "{" + ", ".join(f"{self.value(key)}={self.value(item)}" for key, item in value.items()) + "}"
            case Var() if value in self.variables:
                return self.variables[value]
            case GlobalVar():
                return variable("@", value.name_hint)
        return "?" if value is dims.ANY else self.meta(value)
