"""Relay's text format."""

import itertools
import json
import math
import re
from collections import Counter, defaultdict
from typing import Any

from baton.ir.adt import Constructor, Match, Pattern, PatternConstructor, PatternTuple, PatternVar, TypeData
from baton.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Op,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from baton.ir.module import IRModule
from baton.ir.operator import Attrs
from baton.ir.scopes import Scope, Scopes
from baton.ir.traversal import Steps, drive, free_vars

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SUFFIXES = {"int32": "", "int16": "i16", "int64": "i64", "float16": "f16", "float32": "f", "float64": "f64"}
_DEEPEST_INDENT = 32  # Beyond it the text would grow with the square of the nesting.

_Lines = list[Any]  # Strings, and lists for the blocks nested among them.


def to_text(program: Expr | IRModule) -> str:
    printer = Printer()
    return _render(printer.module(program) if isinstance(program, IRModule) else printer.expression(program))


def astext(node: Any, show_meta_data: bool, annotate: Any) -> str:
    return f'#[version = "0.0.5"]\n{node}'


def _render(lines: _Lines) -> str:
    rows, stack = [], [iter(lines)]
    while stack:
        for line in stack[-1]:
            if isinstance(line, list):
                stack.append(iter(line))
                break
            rows.append("  " * min(len(stack) - 1, _DEEPEST_INDENT) + line)
        else:
            stack.pop()
    return "\n".join(rows)


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)


def format_value(value: Any) -> str:
    """The value of an attribute."""
    match value:
        case str():
            return json.dumps(value, ensure_ascii=False)
        case float():
            return f"{value!r}f".replace(".0f", "f")
        case tuple() | list():
            return f"[{', '.join(map(format_value, value))}]"
    return str(value)


def format_attrs(attrs: Any) -> list[str]:
    fields = attrs.explicit() if isinstance(attrs, Attrs) else attrs or {}
    return [f"{_quoted(name)}={format_value(value)}" for name, value in fields.items()]


class Printer:
    """Prints each node once, in the innermost block that holds all its uses, and by name from then on."""

    def __init__(self) -> None:
        self.constants: list[Constant] = []  # Those printed as `meta[relay.Constant][i]`.
        self.names: dict[Expr, str] = {}
        self._numbers = itertools.count()
        self._taken: Counter[str] = Counter()
        self._scopes: Scopes
        self._blocks: defaultdict[Scope, _Lines] = defaultdict(list)

    def module(self, module: IRModule) -> _Lines:
        lines: _Lines = []
        for data in sorted(module.type_definitions.values(), key=lambda data: data.header.name_hint):
            lines += [*self._type_data(data), ""]
        for name, function in sorted(module.functions.items(), key=lambda item: item[0].name_hint):
            self._taken.clear()
            self.names = {node: text for node, text in self.names.items() if isinstance(node, Constant)}
            self._scopes = Scopes(function)
            lines += [*drive(self._function(function, f"def @{_quoted(name.name_hint)}")), ""]
        return lines

    def expression(self, root: Expr) -> _Lines:
        if isinstance(root, Var):
            return [self._declare(root)]
        self._scopes = Scopes(root)
        return [
            *(f"free_var {self._declare(v)};" for v in free_vars(root)),
            *drive(self._block(root, self._scopes.top)),
        ]

    def _type_data(self, data: TypeData) -> _Lines:
        params = f"[{', '.join(map(str, data.type_vars))}]" if data.type_vars else ""
        cases = [c.name_hint + (f"({', '.join(map(str, c.inputs))})," if c.inputs else ",") for c in data.constructors]
        return [f"type {data.header}{params} {{", cases, "}"]

    def _declare(self, variable: Var) -> str:
        annotation = f": {variable.type_annotation}" if variable.type_annotation else ""
        return self._variable(variable) + annotation

    def _variable(self, variable: Var) -> str:
        if variable not in self.names:
            name = hint = variable.name_hint or "v"
            while name in self._taken:
                self._taken[hint] += 1
                name = f"{hint}{self._taken[hint]}"
            self._taken[name] = 0
            self.names[variable] = f"%{_quoted(name)}"
        return self.names[variable]

    def _constant(self, constant: Constant) -> str:
        value, dtype = constant.value, constant.value.dtype.name
        if value.ndim == 0 and dtype == "bool":
            return str(bool(value))
        if value.ndim == 0 and dtype in _SUFFIXES and math.isfinite(value.item()):
            return str(value[()]).removesuffix(".0") + _SUFFIXES[dtype]
        if constant not in self.names:
            self.names[constant] = f"meta[relay.Constant][{len(self.constants)}]"
            self.constants.append(constant)
        return self.names[constant]

    def _atom(self, node: Expr) -> str | None:
        match node:
            case Var():
                return self._variable(node)
            case Constant():
                return self._constant(node)
            case GlobalVar():
                return f"@{_quoted(node.name_hint)}"
            case Op():
                return node.name
            case Constructor():
                return node.name_hint
        return self.names.get(node)

    def _name(self, node: Expr) -> Steps[str]:
        """How to refer to `node`, after binding it to a number if need be."""
        if (name := self._atom(node)) is None:
            text = yield self._text(node)
            name = self.names[node] = f"%{next(self._numbers)}"
            self._blocks[self._scopes.home[node]] += _wrap(f"{name} = ", text, ";")
        return name

    def _names(self, nodes: tuple[Expr, ...]) -> Steps[list[str]]:
        names = []
        for node in nodes:
            names.append(self._atom(node) or (yield self._name(node)))
        return names

    def _in_place(self, node: Expr) -> Steps[_Lines]:
        """The text of `node` itself if this is its only use, and otherwise its name."""
        if self._scopes.uses[node] > 1 or self._atom(node):
            return [(yield self._name(node))]
        text: _Lines = yield self._text(node)
        return text

    def _block(self, node: Expr, scope: Scope) -> Steps[_Lines]:
        lines = self._blocks[scope]
        while isinstance(node, Let) and self._scopes.uses[node] == 1:
            node = yield self._binding(node, scope)
        result = yield self._in_place(node)
        return [*lines, *result]

    def _binding(self, let: Let, scope: Scope) -> Steps[Expr]:
        declaration = self._declare(let.var)
        value = yield self._in_place(let.value)
        self._blocks[scope] += _wrap(f"let {declaration} = ", value, ";")
        return let.body

    def _function(self, function: Function, opening: str) -> Steps[_Lines]:
        type_params = f"[{', '.join(map(str, function.type_params))}]" if function.type_params else ""
        params = ", ".join([*map(self._declare, function.params), *format_attrs(function.attrs)])
        result = f" -> {function.ret_type}" if function.ret_type else ""
        body = yield self._block(function.body, self._scopes.inner[function][0])
        return [f"{opening}{type_params}({params}){result} {{", body, "}"]

    def _pattern(self, pattern: Pattern) -> str:
        match pattern:
            case PatternVar():
                return self._declare(pattern.var)
            case PatternTuple():
                return f"({', '.join(map(self._pattern, pattern.patterns))})"
            case PatternConstructor(constructor=constructor, patterns=fields):
                return constructor.name_hint + (self._pattern(PatternTuple(fields)) if fields else "")
        return "_"

    def _text(self, node: Expr) -> Steps[_Lines]:
        match node:
            case Function():
                text: _Lines = yield self._function(node, "fn ")
                return text
            case Let():  # As an operand, it binds its variable in the enclosing block.
                while isinstance(node, Let) and node not in self.names:
                    node = yield self._binding(node, self._scopes.home[node])
                    if self._scopes.uses[node] > 1:
                        break
                return list((yield self._in_place(node)))
            case If():
                condition = yield self._name(node.cond)
                then = yield self._block(node.true_branch, self._scopes.inner[node][0])
                otherwise = yield self._block(node.false_branch, self._scopes.inner[node][1])
                return [f"if ({condition}) {{", then, "} else {", otherwise, "}"]
            case Match():
                data, clauses = (yield self._name(node.data)), []
                for clause, scope in zip(node.clauses, self._scopes.inner[node], strict=True):
                    clauses += [f"{self._pattern(clause.lhs)} => {{", (yield self._block(clause.rhs, scope)), "},"]
                return [f"match{'' if node.complete else '?'} ({data}) {{", clauses, "}"]
            case Call():
                *args, callee = yield self._names((*node.args, node.op))
                bare = isinstance(node.op, Constructor) and not args
                return [callee if bare else f"{callee}({', '.join([*args, *format_attrs(node.attrs)])})"]
            case TupleGetItem():
                return [f"{(yield self._name(node.tuple_value))}.{node.index}"]
        operands = ", ".join((yield self._names(tuple(node.children))))
        if isinstance(node, Tuple):
            return [f"({operands}{',' * (len(node.fields) == 1)})"]
        keywords: dict[type, str] = {RefCreate: "ref", RefRead: "ref_read", RefWrite: "ref_write"}
        return [f"{keywords[type(node)]}({operands})"]


def _wrap(prefix: str, text: _Lines, suffix: str) -> _Lines:
    if len(text) == 1:
        return [prefix + text[0] + suffix]
    return [prefix + text[0], *text[1:-1], text[-1] + suffix]
