"""What the names, numbers, types and attribute values in a text stand for."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from baton.base import dims, dtypes, limits
from baton.base.dims import Size
from baton.base.errors import BatonError, ParseError
from baton.ir import types
from baton.ir.adt import Constructor
from baton.ir.expr import GlobalVar, Op
from baton.ir.module import IRModule
from baton.ir.table.reader import MALFORMED, Reader
from baton.ir.table.records import SIZE
from baton.ir.text.spelling import ELEMENT_TYPE
from baton.ir.text.syntax import Piece, Source, Syntax, Token
from baton.ir.types import GlobalTypeVar, TensorType, Type, TypeCall, TypeKind, TypeVar

MetaTable = Mapping[str, Sequence[Any]]

_NUMBER = re.compile(r"(inf|nan|[\d.eE+-]+)([fiu]?)(\d*)")
_PRECEDENCE = {"==": 0, "!=": 0, "<": 1, ">": 1, "<=": 1, ">=": 1, "+": 2, "-": 2, "*": 3, "/": 3}
_SIZE_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "min": dims.minimum,
    "max": dims.maximum,
}
_WORDS = {"True": True, "False": False, "None": None, "nullptr": None}


def unquoted(text: str) -> str:
    """A name or a string without its quotes. TVM writes a backslash as it is, so an unknown escape is not an error."""
    if not text.startswith('"'):
        return text
    try:
        return str(json.loads(text, strict=False))
    except ValueError:
        return text[1:-1]


def by_precedence(operands: Sequence[Any], marks: Sequence[Token], combine: Callable[[Token, Any, Any], Any]) -> Any:
    """The value of `a + b * c`, given what stands between the marks."""
    values: list[Any] = [operands[0]]
    pending: list[Token] = []
    for mark, operand in [*zip(marks, operands[1:], strict=True), (None, None)]:
        while pending and (mark is None or _PRECEDENCE[pending[-1].text] >= _PRECEDENCE[mark.text]):
            values[-2:] = [combine(pending.pop(), *values[-2:])]
        if mark:
            pending.append(mark)
            values.append(operand)
    return values[0]


class Names:
    def __init__(self, source: Source, module: IRModule, given: MetaTable) -> None:
        self.source, self.module, self._given = source, module, given
        self.globals = {name.name_hint: name for name in module.functions}
        self.headers = {header.name_hint: header for header in module.type_definitions}
        self.constructors: dict[str, list[Constructor]] = {}
        for data in module.type_definitions.values():
            self.add_constructors(data.constructors)
        self._type_vars: dict[str, TypeVar] = {}
        self._sections: dict[str, list[int]] = {}
        if source.metadata is not None:
            try:
                self._reader = Reader(source.metadata, f"the metadata of {source.name.name}", self._link)
                self._sections = self._reader.sections()
            except BatonError as error:
                raise ParseError(str(error)) from None

    def add_constructors(self, constructors: Sequence[Constructor]) -> None:
        for case in constructors:
            self.constructors.setdefault(case.name_hint, []).append(case)

    @contextmanager
    def blaming(self, piece: Piece) -> Iterator[None]:
        """Report at `piece` whatever goes wrong inside."""
        try:
            yield
        except ParseError:
            raise
        except RecursionError:
            raise self.source.error(piece, f"this is nested too deeply: the limit is {limits.NESTING} levels") from None
        except (BatonError, *MALFORMED) as error:
            raise self.source.error(piece, error) from error

    def _link(self, node: GlobalVar | GlobalTypeVar | Constructor) -> Any:
        """The text's own node for one that the metadata names."""
        if isinstance(node, Constructor):
            return next((c for c in self.constructors.get(node.name_hint, ()) if c.belong_to is node.belong_to), node)
        known: Mapping[str, Any] = self.globals if isinstance(node, GlobalVar) else self.headers
        return known.get(node.name_hint, node)

    def meta(self, token: Token, kind: Any = object, role: str = "") -> Any:
        """The nodes given to the parser are numbered after the text's own."""
        key, _, digits = token.text[5:-1].partition("][")
        own, given = self._sections.get(key, []), self._given.get(key, ())
        with self.blaming(token):
            if (index := int(digits)) >= len(own) + len(given):
                fix = "" if self.source.metadata else "; astext() writes it, and str() and print() do not"
                raise BatonError(f"the #[metadata] section has no such entry{fix}")
            node = self._reader.node(own[index]) if index < len(own) else given[index - len(own)]
            if not isinstance(node, kind):
                raise BatonError(f"expected {role}, and this is a {type(node).__name__}")
        return node

    def _from_metadata(self, key: str, name: str) -> Any:
        """An expression that is printed alone carries the constructors and type names that it uses there."""
        nodes = (self._reader.node(number) for number in self._sections.get(key, ()))
        return next((node for node in nodes if getattr(node, "name_hint", None) == name), None)

    def constructor(self, token: Token) -> Constructor | None:
        if token.type == "META":
            case: Constructor = self.meta(token, Constructor, "a constructor")
            return case
        if (name := unquoted(token.text)) not in self.constructors and name not in Op.registry:
            with self.blaming(token):
                found = self._from_metadata("relay.Constructor", name)
            self.add_constructors([found] if isinstance(found, Constructor) else [])
        cases = self.constructors.get(name, [])
        if len(cases) > 1:
            owners = " and ".join(case.belong_to.name_hint for case in cases)
            raise self.source.error(token, f"{owners} each have a constructor named {name}")
        return cases[0] if cases else None

    def number(self, token: Token, negative: bool = False) -> tuple[int | float, str]:
        """A literal's value and element type."""
        found = _NUMBER.fullmatch(token.text)
        assert found
        digits, letter, bits = found.groups()
        with self.blaming(token):
            if letter == "f" or not (letter or digits.isdigit()):
                return -float(digits) if negative else float(digits), f"float{bits or 32}"
            if not digits.isdigit():
                raise BatonError("an integer has no fraction and no exponent")
            value = -int(digits) if negative else int(digits)
        width = bits or (32 if -(2**31) <= value < 2**31 else 64)
        return value, f"{'u' if letter == 'u' else ''}int{width}"

    def literal(self, token: Token, negative: bool) -> Any:
        value, dtype = self.number(token, negative)
        if dtype not in dtypes.ALL:
            raise self.source.error(token, f"there is no element type {dtype}")
        if isinstance(value, int):
            fits = dtypes.lowest(dtype) <= value <= dtypes.highest(dtype)
        else:  # The largest value's shortest spelling may round up.
            largest = np.finfo(dtype).max
            fits = token.text[0] in "in" or abs(value) <= max(float(largest), float(str(largest)))
        if not fits:
            raise self.source.error(token, f"this number does not fit in {dtype}")
        return np.array(value, dtype)

    def value(self, piece: Piece, lookup: Callable[[Token], Any], depth: int = 0) -> Any:
        """The value of an attribute. `lookup` finds variables."""
        limits.check_nesting(depth, "an attribute")
        match piece.type:
            case "NUMBER":
                return self.number(piece)[0]
            case "negative_value":
                return self.number(piece.children[0], negative=True)[0]
            case "NAME":
                return _WORDS.get(piece.text, unquoted(piece.text))
            case "META":
                return self.meta(piece)
            case "unknown":
                return dims.ANY
            case "list":
                return tuple(self.value(item, lookup, depth + 1) for item in piece.children)
            case "map":
                pairs = ([self.value(part, lookup, depth + 1) for part in e.children[:2]] for e in piece.children)
                return {pair[0]: pair[1] for pair in pairs}
        return lookup(piece)

    def enter_type_params(self, params: Syntax | None) -> tuple[list[TypeVar], dict[str, TypeVar]]:
        """Bring type parameters into scope. Gives them, and the scope to go back to with `leave_type_params`."""
        declared: dict[str, TypeVar] = {}
        for token, kind in (param.children for param in params.children) if params else ():
            if (name := unquoted(token.text)) in declared:
                raise self.source.error(token, f"two type parameters are named {name}")
            if kind and kind.text not in TypeKind.__members__:
                raise self.source.error(kind, f"the kinds of type are {', '.join(TypeKind.__members__)}")
            declared[name] = TypeVar(name, TypeKind[kind.text if kind else "Type"])
        outer = self._type_vars
        self._type_vars = outer | declared if declared else outer
        return list(declared.values()), outer

    def leave_type_params(self, outer: dict[str, TypeVar]) -> None:
        self._type_vars = outer

    def annotation(self, piece: Piece, place: Piece) -> Type | None:
        """The type that is written for `place`. A `_` is as good as none."""
        if piece is None or (piece.type == "NAME" and piece.text == "_"):
            return None
        with self.blaming(place):
            return self.type(piece)

    def type(self, piece: Piece) -> Type:
        match piece.type:
            case "META":
                found: Type = self.meta(piece, Type, "a type")
                return found
            case "NAME":
                return self._named_type(piece)
            case "tensor_type":
                *sizes, dtype = piece.children
                with self.blaming(dtype):
                    return TensorType(map(self._size, sizes), self._element_type(dtype))
            case "tuple_type":
                return types.TupleType(map(self.type, piece.children))
            case "function_type":
                params, outer = self.enter_type_params(piece.children[0])
                *args, result = map(self.type, piece.children[1:])
                self.leave_type_params(outer)
                return types.FuncType(args, result, params)
        head, *args = piece.children
        if piece.type == "type_call":
            return TypeCall(self._header(head), map(self.type, args))
        if head.text != "ref":
            raise self.source.error(head, f"a type's arguments go in square brackets, as in {head.text}[int32]")
        return types.RefType(self.type(args[0]))

    def _named_type(self, token: Token) -> Type:
        if token.text == "_":
            return types.IncompleteType()
        if (name := unquoted(token.text)) in self._type_vars:
            return self._type_vars[name]
        if ELEMENT_TYPE.fullmatch(token.text):
            return TensorType((), self._element_type(token))
        return TypeCall(self._header(token), ())

    def _element_type(self, token: Token) -> str:
        if token.text not in (*dtypes.ALL, "float", "int", "uint", "uint1"):
            raise self.source.error(token, f"there is no element type {token.text}; they are {', '.join(dtypes.ALL)}")
        return dtypes.name_of(token.text)

    def _header(self, token: Token) -> GlobalTypeVar:
        name = unquoted(token.text)
        header = self.headers.get(name) or self._from_metadata("GlobalTypeVar", name)
        if not isinstance(header, GlobalTypeVar):
            raise self.source.error(token, f"there is no type named {name}")
        return header

    def _size(self, piece: Piece) -> Size:
        size: Any = None
        match piece.type:
            case "NUMBER":
                size = self.number(piece)[0]
            case "QMARK":
                size = dims.ANY
            case "NAME":
                size = dims.Symbol(unquoted(piece.text))
            case "META":
                size = self.meta(piece)
            case "group":
                size = self._size(piece.children[1])
            case "negation":
                size = -self._size(piece.children[1])
            case "chain":
                size = by_precedence(list(map(self._size, piece.children[::2])), piece.children[1::2], self._combine)
            case "call" if len(piece.parts) == 3 and piece.parts[0].type == "NAME":
                size = self._combine(piece.parts[0], *map(self._size, piece.parts[1:]))
        if not isinstance(size, SIZE):
            raise self.source.error(piece, "a size is a whole number, a name, ? or arithmetic on those")
        return size

    def _combine(self, operation: Token, a: Size, b: Size) -> Any:
        if operation.text not in _SIZE_OPERATIONS:
            raise self.source.error(operation, f"the operations on sizes are {' '.join(_SIZE_OPERATIONS)}")
        return _SIZE_OPERATIONS[operation.text](a, b)
