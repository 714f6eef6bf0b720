"""Programs as Relay text, in the form that TVM prints and `baton.ir.text.parser` reads back."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from baton.ir.adt import Constructor, Match, Pattern, PatternConstructor, PatternTuple, PatternVar, TypeData
from baton.ir.expr import Call, Constant, Expr, GlobalVar, Op, Tuple, TupleGetItem, Var
from baton.ir.functional import Function, If, Let, RefCreate, RefRead, RefWrite
from baton.ir.module import IRModule
from baton.ir.operator import Attrs
from baton.ir.scopes import Scope, Scopes
from baton.ir.table import attributes, writer
from baton.ir.text import spelling
from baton.ir.text.spelling import Speller, UniqueNames
from baton.ir.traversal import Steps, drive, type_variables
from baton.ir.types import FuncType, TupleType, Type

Annotate = Callable[[Any], str]

_DEEPEST_INDENT = 32  # Beyond it the text would grow with the square of the nesting.
_COMMENTED = (Call, Constant, Function, Tuple, TupleGetItem, Var)
_KEYWORDS: dict[type, str] = {RefCreate: "ref", RefRead: "ref_read", RefWrite: "ref_write"}

_Lines = list[Any]  # Strings, and lists for the blocks nested among them.


def to_text(program: Expr | IRModule) -> str:
    """The text without its header and metadata. A variable is shown as it is declared."""
    if isinstance(program, Var):
        annotation = f": {program.type_annotation}" if program.type_annotation else ""
        return spelling.variable("%", program.name_hint) + annotation
    return _Printer(program, None).text()


def astext(node: Any, show_meta_data: bool = True, annotate: Annotate | None = None) -> str:
    """What `annotate` returns for an expression follows it in the text, in place of its type."""
    printer = _Printer(node, annotate)
    text = f'#[version = "{spelling.VERSION}"]\n{printer.text()}'
    if not printer.speller.metadata:
        return text
    if not show_meta_data:
        return f"{text}\n/* The metadata is left out; astext(show_meta_data=True) has it. */"
    return f"{text}\n#[metadata]\n{writer.to_json(printer.speller.metadata)}"


class _Legible(Speller):
    def meta(self, node: Any) -> str:
        return str(node)


def format_attrs(attrs: Any) -> list[str]:
    """A call's attributes, for a message."""
    return _Legible({}).attributes(attrs.explicit() if isinstance(attrs, Attrs) else attrs or {})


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


def _wrap(prefix: str, text: _Lines, suffix: str) -> _Lines:
    if len(text) == 1:
        return [prefix + text[0] + suffix]
    return [prefix + text[0], *text[1:-1], text[-1] + suffix]


class _Printer:
    """Prints each node once, in the innermost block that holds all its uses, and by name from then on."""

    def __init__(self, root: Any, annotate: Annotate | None) -> None:
        self._root, self._annotate = root, annotate
        self._module = root if isinstance(root, IRModule) else IRModule()
        self.speller = Speller(self._module.type_definitions)
        self._numbers = itertools.count()
        self._start(Tuple(()))

    def _start(self, root: Expr) -> None:
        """Begin a definition, or the one expression."""
        self.speller.forget_names()
        self._scopes, self._taken = Scopes(root), UniqueNames()
        self._blocks: defaultdict[Scope, _Lines] = defaultdict(list)
        self._names: dict[Expr, str] = {}
        self._free: _Lines = []
        self._used: set[Var] = set()
        self._inputs = set(root.params) if isinstance(root, Function) else set()
        # Nodes know their types as soon as they can, but a function shows them once inference has given it its own.
        self._typed = bool(root.known_type and (root.ret_type if isinstance(root, Function) else root.children))

    def text(self) -> str:
        match root := self._root:
            case IRModule():
                return _render(self._definitions())
            case Expr():
                self._start(root)
                lines = drive(self._block(root, self._scopes.top))
                return _render([*self._free, *lines])
            case TypeData():
                self.speller = Speller({root.header: root})
                return _render(self._type_data(root))
            case Pattern():
                return self._pattern(root)
        return str(root)

    def _definitions(self) -> _Lines:
        module = self._module
        lines: _Lines = []
        if module.attrs:
            lines += [f"#[attributes] {{{', '.join(self.speller.attributes(module.attrs))}}}", ""]
        for data in sorted(module.type_definitions.values(), key=lambda data: data.header.name_hint):
            self.speller.forget_names()
            lines += [*self._type_data(data), ""]
        for name, function in module.functions_items():
            self._start(function)
            opening, body, closing = drive(self._function(function, f"def {spelling.variable('@', name.name_hint)}"))
            lines += [opening, self._free, body, closing, ""]
        return lines

    def _type_data(self, data: TypeData) -> _Lines:
        opening = f"type {spelling.name(data.header.name_hint)}{self.speller.type_params(data.type_vars)} {{"
        cases = [
            spelling.name(case.name_hint) + (f"({self.speller.types(case.inputs)})," if case.inputs else ",")
            for case in data.constructors
        ]
        return [opening, cases, "}"]

    def _comment(self, node: Expr) -> str:
        if self._annotate:
            return self._annotate(node) or ""
        if not isinstance(node, _COMMENTED):
            return ""
        text = f" ty={node.known_type}" if self._typed and node.known_type else ""
        if span := node.span:
            text += f" span={span.source_name.name if span.source_name else ''}:{span.line}:{span.column}"
        if "*" in text or not text.isprintable():  # A user's name must not end the comment, or open another.
            text = "".join(c if c.isprintable() else " " for c in text).replace("*/", "* /").replace("/*", "/ *")
        return f" /*{text} */" if text else ""

    def _declare(self, variable: Var) -> str:
        if variable not in self.speller.variables:
            hint = variable.name_hint
            if variable not in self._inputs and (not hint or hint[0].isdigit()):  # Inputs are fed by their names.
                hint = f"v{hint}"
            self.speller.variables[variable] = spelling.variable("%", self._taken.take(hint))
        annotation = f": {self.speller.type(variable.type_annotation)}" if variable.type_annotation else ""
        return self.speller.variables[variable] + annotation + self._comment(variable)

    def _atom(self, node: Expr) -> str | None:
        """How to refer to `node`, unless it has to be bound first."""
        if node in self._names:
            return self._names[node]
        match node:
            case Var():
                if node not in self.speller.variables:
                    self._free.append(f"free_var {self._declare(node)};")
                self._used.add(node)
                return self.speller.variables[node]
            case Constant():
                return (spelling.scalar(node.value) or self.speller.meta(node)) + self._comment(node)
            case GlobalVar():
                return spelling.variable("@", node.name_hint)
            case Op():
                self._names[node] = self.speller.operator(node)
                return self._names[node]
            case Constructor():  # The bare name of one without fields would mean a call of it.
                return self.speller.constructor(node) if node.inputs else self.speller.meta(node)
        return None

    def _name(self, node: Expr) -> Steps[str]:
        if (name := self._atom(node)) is None:
            text = yield self._text(node)
            name = self._names[node] = f"%{next(self._numbers)}"
            self._blocks[self._scopes.home[node]] += _wrap(f"{name} = ", text, self._comment(node) + ";")
        return name

    def _operands(self, nodes: Sequence[Expr]) -> Steps[list[str]]:
        names = []
        for node in nodes:
            names.append(self._atom(node) or (yield self._name(node)))
        return names

    def _head(self, node: Expr) -> Steps[str]:
        """The name of `node`, where a field or arguments follow."""
        name = yield self._name(node)
        return f"({name})" if isinstance(node, Constant) else str(name)

    def _in_place(self, node: Expr) -> Steps[_Lines]:
        """The text of `node` itself if this is its only use, and otherwise its name."""
        if atom := self._atom(node):
            return [atom]
        if self._scopes.uses[node] > 1:
            return [(yield self._name(node))]
        return _wrap("", (yield self._text(node)), self._comment(node))

    def _block(self, node: Expr, scope: Scope, opened: bool = False) -> Steps[_Lines]:
        """With `opened`, `node` is a let whose own text is wanted, even if it is shared."""
        outer, self._blocks[scope] = self._blocks[scope], []
        while isinstance(node, Let) and (opened or self._scopes.uses[node] == 1):
            yield self._binding(node, scope)
            node, opened = node.body, False
        result = yield self._in_place(node)
        lines, self._blocks[scope] = self._blocks[scope], outer
        return [*lines, *result]

    def _binding(self, let: Let, scope: Scope) -> Steps[None]:
        declaration, lines = self._declare(let.var), self._blocks[scope]
        start = len(lines)
        value = yield self._in_place(let.value)
        if let.var in self._used and len(lines) > start:  # What a recursive function shares may name its variable.
            value, lines[start:] = ["(", [*lines[start:], *value], ")"], []
        lines += _wrap(f"let {declaration} = ", value, ";")

    def _function(self, function: Function, opening: str) -> Steps[_Lines]:
        speller = self.speller
        type_params = speller.type_params(function.type_params)
        params = ", ".join([*map(self._declare, function.params), *speller.attributes(function.attrs)])
        result = f" -> {speller.type(function.ret_type)}" if function.ret_type else ""
        body = yield self._block(function.body, self._scopes.inner[function][0])
        return [f"{opening}{type_params}({params}){result} {{", body, "}"]

    def _pattern(self, pattern: Pattern) -> str:
        match pattern:
            case PatternVar():
                return self._declare(pattern.var)
            case PatternTuple():
                return f"({', '.join(map(self._pattern, pattern.patterns))})"
            case PatternConstructor(constructor=constructor, patterns=fields):
                return self.speller.constructor(constructor) + (self._pattern(PatternTuple(fields)) if fields else "")
        return "_"

    def _text(self, node: Expr) -> Steps[_Lines]:
        match node:
            case Call():
                return [(yield self._call(node))]
            case Function():
                text: _Lines = yield self._function(node, "fn ")
                return text
            case Let():
                return ["(", (yield self._block(node, self._scopes.home[node], opened=True)), ")"]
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
            case TupleGetItem():
                return [f"{(yield self._head(node.tuple_value))}.{node.index}"]
        operands = ", ".join((yield self._operands(node.children)))
        if isinstance(node, Tuple):
            return [f"({operands}{',' if len(node.fields) == 1 else ''})"]
        return [f"{_KEYWORDS[type(node)]}({operands})"]

    def _call(self, call: Call) -> Steps[str]:
        speller, op = self.speller, call.op
        args = yield self._operands(call.args)
        if isinstance(op, Op):
            args += speller.attributes(attributes.to_print(call.attrs)) if vars(call.attrs) else ()
            return f"{self._atom(op)}({', '.join(args)})"
        if isinstance(call.attrs, Attrs):
            args.append(speller.meta(call.attrs))
        elif call.attrs:
            named = {"attrs_type_key": call.attrs.type_key} if isinstance(call.attrs, attributes.NamedAttrs) else {}
            args += speller.attributes({**call.attrs, **named})
        callee = speller.constructor(op) if isinstance(op, Constructor) else (yield self._head(op))
        is_bare = isinstance(op, Constructor) and not (op.inputs or args or callee.startswith("meta["))
        if call.type_args and not self._are_evident(call):
            callee += f"[{speller.types(call.type_args)}]"
        return str(callee) if is_bare else f"{callee}({', '.join(args)})"

    def _are_evident(self, call: Call) -> bool:
        """Whether reading the module back is sure to infer the call's type arguments, from its arguments alone."""
        if self._root is not self._module:
            return False
        callee: Type | None = call.op.known_type
        if isinstance(call.op, GlobalVar) and call.op in self._module:
            callee = self._module[call.op].known_type
        if not isinstance(callee, FuncType) or len(callee.type_params) != len(call.type_args):
            return False
        mentioned = type_variables(TupleType(callee.arg_types))[0]
        given = tuple(arg.known_type for arg in call.args)
        return set(callee.type_params) <= set(mentioned) and callee.instantiate(call.type_args).arg_types == given
