"""From Relay text to a program. Nothing here infers types."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from baton.ir import adt
from baton.ir.adt import Constructor, Pattern, TypeData
from baton.ir.expr import Call, Constant, Expr, GlobalVar, Op, Tuple, TupleGetItem, Var
from baton.ir.functional import Function, If, Let, RefCreate, RefRead, RefWrite
from baton.ir.module import IRModule
from baton.ir.node import DictAttrs
from baton.ir.operator import Attrs
from baton.ir.span import Span
from baton.ir.table import attributes
from baton.ir.text.names import MetaTable, Names, by_precedence, unquoted
from baton.ir.text.syntax import Piece, Source, Syntax, Token
from baton.ir.traversal import Steps, drive
from baton.ir.types import GlobalTypeVar

_OPERATORS = {
    "*": "multiply",
    "/": "divide",
    "+": "add",
    "-": "subtract",
    "<": "less",
    ">": "greater",
    "<=": "less_equal",
    ">=": "greater_equal",
    "==": "equal",
    "!=": "not_equal",
}
_REFERENCES: dict[str, tuple[Callable[..., Expr], int]] = {
    "ref": (RefCreate, 1),
    "ref_read": (RefRead, 1),
    "ref_write": (RefWrite, 2),
}


def parse_module(
    text: str, source_name: str = "from_string", base: IRModule | None = None, meta_table: MetaTable | None = None
) -> IRModule:
    """The definitions of `base` and those of `text`. An expression at the end of the text becomes `main`."""
    source = Source(text, source_name)
    *definitions, last = source.parse().children
    parser = _Parser(Names(source, base.clone() if base else IRModule(), meta_table or {}), open_globals=False)
    return parser.module(definitions, last)


def parse_expression(text: str, source_name: str = "string") -> Expr:
    source = Source(text, source_name)
    *definitions, last = source.parse().children
    if definitions or last is None:
        place = definitions[0] if definitions else Token("$END", "", 0, 0)
        raise source.error(place, "expected one expression; `parse` reads a module's definitions")
    return drive(_Parser(Names(source, IRModule(), {}), open_globals=True).expression(last))


def _key(text: str) -> str:
    """What a variable is looked up by. Quotes keep a dot from being taken for a field's, and else do not count."""
    return text[1:] if "." in text else unquoted(text[1:])


class _Parser:
    def __init__(self, names: Names, open_globals: bool) -> None:
        self._names, self._source = names, names.source
        self._open_globals = open_globals  # Whether a global may be used that nothing defines.
        self._locals: dict[str, list[Var]] = {}  # For each name, the innermost variable last.
        self._bound: list[str] = []  # The names in scope, in the order that they came in.
        self._graph: dict[str, Expr] = {}  # %0 only abbreviates, so it has no scope.
        self._early_uses: dict[Var, Token | None] = {}  # The variables whose own values are being read.
        self._plain_attrs: dict[Op, Attrs] = {}

    def module(self, definitions: list[Syntax], last: Piece) -> IRModule:
        names, module = self._names, self._names.module
        types = [d for d in definitions if d.type == "type_definition"]
        functions = [d for d in definitions if d.type == "definition"]
        for name in self._distinct((d.children[0] for d in types), "type", names.headers):
            names.headers[name] = GlobalTypeVar(name)
        for name in self._distinct((d.children[1] for d in functions), "function"):
            names.globals.setdefault(name, GlobalVar(name))
        for definition in types:
            self._type_definition(*definition.children)
        for definition in functions:
            self._graph = {}
            module[self._global(definition.children[1])] = drive(self._function(definition))
        for definition in definitions:
            if definition.type == "module_attributes":
                module.attrs = DictAttrs({**module.attrs, **self._attributes(definition.children[1:])})
        if last is not None:
            if "main" in names.globals:
                raise self._source.error(last, "an expression after the definitions is @main, and there is one already")
            self._graph = {}
            main = drive(self.expression(last))
            with names.blaming(last):
                module["main"] = main
        return module

    def _distinct(self, tokens: Iterable[Token], kind: str, taken: Iterable[str] = ()) -> list[str]:
        found: dict[str, None] = {}
        for token in tokens:
            if (name := unquoted(token.text.removeprefix("@"))) in found or name in taken:
                raise self._source.error(token, f"there is already a {kind} named {name}")
            found[name] = None
        return list(found)

    def _type_definition(self, name: Token, params: Syntax | None, *cases: Syntax) -> None:
        names = self._names
        header = names.headers[unquoted(name.text)]
        type_vars, outer = names.enter_type_params(params)
        constructors = []
        for case, text in zip(cases, self._distinct((case.children[0] for case in cases), "constructor"), strict=True):
            with names.blaming(case):
                constructors.append(Constructor(text, map(names.type, case.children[1:]), header))
        names.leave_type_params(outer)
        with names.blaming(name):
            names.module[header] = TypeData(header, type_vars, constructors)
        names.add_constructors(constructors)

    def _declare(self, binder: Syntax) -> Var:
        token, _, annotation = binder.children  # Between them is a device, and Baton has only one.
        return Var(unquoted(token.text[1:]), self._names.annotation(annotation, token), self._source.span(token))

    def _bind(self, binder: Syntax, variable: Var) -> Var:
        self._bound.append(key := _key(binder.children[0].text))
        self._locals.setdefault(key, []).append(variable)
        return variable

    def _unbind(self, mark: int) -> None:
        while len(self._bound) > mark:
            self._locals[self._bound.pop()].pop()

    def _local(self, token: Token) -> Expr:
        key, fields = _key(token.text), []
        while not self._locals.get(key):
            key, dot, field = key.rpartition(".")
            if not (dot and field.isdecimal() and len(field) < 10):
                raise self._source.error(token, f"there is no variable {token.text} here")
            fields.append(int(field))
        node: Expr = self._locals[key][-1]
        if isinstance(node, Var) and node in self._early_uses:
            self._early_uses[node] = token
        for index in reversed(fields):
            node = TupleGetItem(node, index, self._source.span(token))
        return node

    def _global(self, token: Token) -> GlobalVar:
        name = unquoted(token.text[1:])
        if name not in self._names.globals and not self._open_globals:
            raise self._source.error(token, f"there is no function named {token.text}")
        return self._names.globals.setdefault(name, GlobalVar(name))

    def _named(self, token: Token) -> Expr:
        if token.text in ("True", "False"):
            return Constant(np.array(token.text == "True"), self._source.span(token))
        if constructor := self._names.constructor(token):
            return constructor
        if op := Op.registry.get(name := unquoted(token.text)):
            return op
        if self._locals.get(name) or name in self._names.globals:
            raise self._source.error(token, f"write {'%' if self._locals.get(name) else '@'}{name} here")
        with self._names.blaming(token):
            return Op.get(name)

    def _atom(self, token: Token) -> Expr:
        match token.type:
            case "GRAPH" if token.text in self._graph:
                return self._graph[token.text]
            case "GRAPH":
                raise self._source.error(token, f"nothing before this defines {token.text}")
            case "LOCAL":
                return self._local(token)
            case "GLOBAL":
                return self._global(token)
            case "NUMBER":
                return Constant(self._names.literal(token, negative=False), self._source.span(token))
            case "META":
                found: Expr = self._names.meta(token, Expr, "an expression")
                return found
            case "NAME":
                node = self._named(token)
                is_value = isinstance(node, Constructor) and not node.inputs  # Nil is short for Nil().
                return Call(node, (), span=self._source.span(token)) if is_value else node
        raise self._source.error(token, "? stands only for a size")

    def expression(self, piece: Piece) -> Steps[Expr]:
        while piece.type == "group":
            piece = piece.children[1]
        if type(piece) is Token:
            return self._atom(piece)
        node: Expr = yield getattr(self, f"_{piece.type}")(piece)
        return node

    def _expressions(self, pieces: Iterable[Piece]) -> Steps[list[Expr]]:
        nodes = []
        for piece in pieces:
            nodes.append(self._atom(piece) if type(piece) is Token else (yield self.expression(piece)))
        return nodes

    def _block(self, block: Syntax) -> Steps[Expr]:
        *statements, last = block.children
        mark, lets = len(self._bound), []
        for statement in statements:
            match statement.type, statement.children:
                case "graph", [name, value]:
                    self._graph[name.text] = yield self.expression(value)
                case "free_var", [binder]:
                    self._bind(binder, self._declare(binder))
                case "effect", [value]:
                    lets.append((statement, Var("", span=self._source.span(value)), (yield self.expression(value))))
                case _, [_, binder, _, value, _]:
                    lets.append((statement, *(yield self._binding(binder, value))))
        body: Expr = yield self.expression(last)
        self._unbind(mark)
        for statement, variable, value in reversed(lets):
            body = Let(variable, value, body, self._source.span(statement, last))
        return body

    def _binding(self, binder: Syntax, piece: Piece) -> Steps[tuple[Var, Expr]]:
        """A function may call itself. In any other value, the name still means what it meant before."""
        variable = self._declare(binder)
        if piece.type != "function" and self._locals.get(_key(binder.children[0].text)):
            value = yield self.expression(piece)
            return self._bind(binder, variable), value
        self._early_uses[self._bind(binder, variable)] = None
        value = yield self.expression(piece)
        if (use := self._early_uses.pop(variable)) and not isinstance(value, Function):
            raise self._source.error(use, "only a function can refer to itself")
        return variable, value

    def _attributes(self, pieces: list[Syntax]) -> dict[str, Any]:
        if not pieces:
            return {}
        keys = self._distinct((piece.children[0] for piece in pieces), "value of the attribute")
        with self._names.blaming(pieces[0]):
            return {key: self._names.value(p.children[1], self._atom) for key, p in zip(keys, pieces, strict=True)}

    def _function(self, function: Syntax) -> Steps[Expr]:
        *_, signature, braces = function.children
        generic, *entries, result = signature.children
        type_params, outer = self._names.enter_type_params(generic)
        mark = len(self._bound)
        params = [self._bind(entry, self._declare(entry)) for entry in entries if entry.type == "binder"]
        attrs = self._attributes([entry for entry in entries if entry.type == "attribute"])
        attrs.pop("virtual_device", None)
        ret_type = self._names.annotation(result, function)
        body = yield self.expression(braces)
        self._unbind(mark)
        self._names.leave_type_params(outer)
        return Function(params, body, ret_type, type_params, attrs, self._source.span(function))

    def _call(self, call: Syntax) -> Steps[Expr]:
        callee, *entries = call.parts
        span, type_args = self._source.span(call), []
        if callee.type == "instance":
            callee, *types = callee.parts
            with self._names.blaming(callee):
                type_args = list(map(self._names.type, types))
        operands = [entry for entry in entries if entry.type != "attribute"]
        attrs: Any = self._attributes([entry for entry in entries if entry.type == "attribute"])
        if operands and operands[-1].type == "META" and not isinstance(self._names.meta(operands[-1]), Expr):
            attrs = self._names.meta(operands.pop(), Attrs | DictAttrs, "an expression")
        if callee.type == "NAME" and callee.text in _REFERENCES:
            build, count = _REFERENCES[callee.text]
            if len(entries) != count or len(operands) != count:
                raise self._source.error(call, f"{callee.text} takes {'one argument' if count == 1 else 'two'}")
            return build(*(yield self._expressions(operands)), span)
        op = self._named(callee) if callee.type == "NAME" else (yield self.expression(callee))
        args = yield self._expressions(operands)
        if isinstance(op, Op):
            return self._operator(call, op, args, attrs, span)
        if isinstance(attrs, dict):
            with self._names.blaming(call):
                attrs = attributes.make_attrs(attrs.pop("attrs_type_key", "DictAttrs"), attrs) if attrs else None
        return Call(op, args, attrs, type_args, span)

    def _operator(self, place: Piece, op: Op, args: list[Expr], given: Any, span: Span) -> Call:
        if given or (attrs := self._plain_attrs.get(op)) is None:
            with self._names.blaming(place):
                attrs = attributes.for_operator(op, dict(given))
        if not given:
            self._plain_attrs[op] = attrs
        return Call(op, args, attrs, None, span)

    def _instance(self, instance: Syntax) -> Steps[Expr]:
        """A constructor without fields, at given types."""
        head = instance.children[0]
        if head.type != "NAME" or not isinstance(self._atom(head), Call):
            raise self._source.error(instance, "type arguments belong to a call; a tuple's field is written %x.0")
        node: Expr = yield self._call(Syntax("call", [instance]))
        return node

    def _chain(self, chain: Syntax) -> Steps[Expr]:
        pieces = chain.children[::2]
        operands = yield self._expressions(pieces)

        def combine(mark: Token, left: tuple[Expr, Piece, Piece], right: tuple[Expr, Piece, Piece]) -> Any:
            op, span = Op.get(_OPERATORS[mark.text]), self._source.span(left[1], right[2])
            return self._operator(mark, op, [left[0], right[0]], {}, span), left[1], right[2]

        node: Expr = by_precedence(list(zip(operands, pieces, pieces, strict=True)), chain.children[1::2], combine)[0]
        return node

    def _negation(self, negation: Syntax) -> Steps[Expr]:
        operand, negative, span = negation, False, self._source.span(negation)
        while operand.type == "negation":
            operand, negative = operand.children[1], not negative
        if isinstance(operand, Token) and operand.type == "NUMBER":
            return Constant(self._names.literal(operand, negative), span)
        node: Expr = yield self.expression(operand)
        return self._operator(negation, Op.get("negative"), [node], {}, span) if negative else node

    def _tuple(self, piece: Syntax) -> Steps[Expr]:
        return Tuple((yield self._expressions(piece.parts)), self._source.span(piece))

    def _field(self, piece: Syntax) -> Steps[Expr]:
        whole = yield self.expression(piece.children[0])
        with self._names.blaming(piece):
            return TupleGetItem(whole, int(piece.children[1].text[1:]), self._source.span(piece))

    def _conditional(self, piece: Syntax) -> Steps[Expr]:
        condition, then, otherwise = yield self._expressions(piece.parts)
        return If(condition, then, otherwise, self._source.span(piece))

    def _match(self, piece: Syntax) -> Steps[Expr]:
        subject, *cases = piece.parts
        data, clauses = (yield self.expression(subject)), []
        for case in cases:
            mark = len(self._bound)
            with self._names.blaming(piece):
                pattern = self._pattern(case.children[0])
            clauses.append(adt.Clause(pattern, (yield self.expression(case.children[1]))))
            self._unbind(mark)
        with self._names.blaming(piece):
            return adt.Match(data, clauses, piece.children[0].text == "match", self._source.span(piece))

    def _pattern(self, piece: Syntax) -> Pattern:
        if piece.type == "binder":
            return adt.PatternVar(self._bind(piece, self._declare(piece)))
        if piece.type == "tuple_pattern":
            return adt.PatternTuple(map(self._pattern, piece.children))
        head, *fields = piece.children
        if head.text == "_" and not fields:
            return adt.PatternWildcard()
        if not (constructor := self._names.constructor(head)):
            raise self._source.error(head, f"there is no constructor named {head.text}; a variable starts with %")
        return adt.PatternConstructor(constructor, map(self._pattern, fields))
