"""From text to a tree of syntax, and from a place in the text to a message."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, UnexpectedToken

from baton.base.errors import ParseError
from baton.ir.span import SourceName, Span
from baton.ir.text.spelling import DOTTED_NAME, VERSION

_STRING = r'"(?:[^"\\\n]|\\.)*"'
# TVM prints names such as %layer.0.weight, %aten::relu_1 and %x:0 as they are. A last ".0" may prove to be a field.
_VARIABLE = rf"(?:(?:[^\W\d]|/(?=\w))(?:\w|(?:[./]|::)(?=\w)|:(?=\d))*|{_STRING})"
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<GRAPH>%\d+) | (?P<LOCAL>%{_VARIABLE}) | (?P<GLOBAL>@{_VARIABLE})
    | (?P<comment>/\*) | (?P<remark>//[^\n]*)
    | (?P<NUMBER>\d+(?:\.\d*)?(?:[eE][+-]?\d+)?(?:[fiu]\d*)?|(?:inf|nan)f(?:16|32|64)?\b)
    | (?P<META>meta\[[^]\n]*\]\[\d+\]) | (?P<FIELD>\.\d+)
    | (?P<mark>match\?|->|=>|[<>=!]=|[-+*/<>=(){{}}\[\],;:?])
    | (?P<NAME>{DOTTED_NAME}|{_STRING})
    | (?P<directive>\#\[[^]\n]*\]) | (?P<end>\Z) | (?P<stray>.)
    )""",
    re.VERBOSE,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_DESCRIPTIONS = {
    "NAME": "a name",
    "LOCAL": "a %variable",
    "GLOBAL": "a @function",
    "NUMBER": "a number",
    "$END": "the end of the text",
}
_WIDEST_EXCERPT = 100


class Token:
    __slots__ = ("end", "start", "text", "type")

    def __init__(self, type_: str, text: str, start: int, end: int) -> None:
        self.type, self.text, self.start, self.end = type_, text, start, end


class Syntax:
    """A rule of the grammar with its parts. Those that are optional and absent are None."""

    __slots__ = ("children", "end", "start", "type")

    def __init__(self, rule: str, children: list[Any]) -> None:
        self.type, self.children, self.start, self.end = str(rule), children, 0, 0
        if children and children[0]:
            self.start, self.end = children[0].start, (children[-1] or children[0]).end

    @property
    def parts(self) -> list[Any]:
        """The children without the punctuation."""
        return [
            child
            for child in self.children
            if type(child) is not Token or child.text not in _marks() or child.text == "?"
        ]


Piece = Any  # A Token or a Syntax.


@cache
def _grammar() -> Lark:
    text = files(__package__).joinpath("relay.lark").read_text(encoding="utf-8")
    return Lark(text, parser="lalr", lexer="basic", tree_class=Syntax)


@cache
def _marks() -> dict[str, str]:
    """The grammar's name for each keyword and punctuation mark."""
    return {terminal.pattern.value: terminal.name for terminal in _grammar().terminals}


class Source:
    def __init__(self, text: str, name: str) -> None:
        if not isinstance(text, str):
            raise ParseError(f"Relay text must be a string, not {type(text).__name__}")
        self.text, self.name = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), SourceName(name)
        self.metadata: str | None = None  # What follows #[metadata], once `parse` has come to it.
        self._lines = [0, *(found.end() for found in re.finditer("\n", self.text))]

    def span(self, piece: Piece, last: Piece = None) -> Span:
        start, end = piece.start, (last or piece).end
        line, end_line = bisect_right(self._lines, start), bisect_right(self._lines, end)
        return Span(self.name, line, end_line, start - self._lines[line - 1] + 1, end - self._lines[end_line - 1] + 1)

    def error(self, piece: Piece, problem: object) -> ParseError:
        span = self.span(piece)
        line = self.text[self._lines[span.line - 1] :].partition("\n")[0]
        skipped = max(0, span.column - 1 - _WIDEST_EXCERPT * 2 // 3) if len(line) > _WIDEST_EXCERPT else 0
        shown = "".join(c if c.isprintable() else " " for c in line[skipped : skipped + _WIDEST_EXCERPT])
        indent = span.column - 1 - skipped
        marker = " " * indent + "^" * max(1, min(piece.end - piece.start, len(shown) - indent))
        return ParseError(f"{span}: {problem}\n  {shown}\n  {marker}")

    def parse(self) -> Syntax:
        parser: Any = _grammar().parse_interactive()
        feed, tree = parser.feed_token, None
        try:
            for token in self._tokens():
                tree = feed(token)
        except UnexpectedToken as error:
            raise self.error(error.token, _unexpected(token, parser.accepts())) from None
        assert isinstance(tree, Syntax)
        return tree

    def _tokens(self) -> Iterator[Token]:
        text, marks, position = self.text, _marks(), 0
        last = 0  # Where the latest token ends.
        while found := _TOKEN.match(text, position):
            kind = str(found.lastgroup)
            word, position = found[kind], found.end()
            token = Token(marks.get(word, kind), word, position - len(word), position)
            if kind == "directive":
                token.type = self._directive(token)
            match token.type:
                case "comment":
                    position = self._comment_end(token)
                case "stray":
                    raise self.error(
                        token, "this string has no end" if word == '"' else f"{word!r} has no meaning here"
                    )
                case "end":
                    break
                case "remark":
                    pass
                case _:
                    last = position
                    yield token
        yield Token("$END", "", last, last)

    def _comment_end(self, opening: Token) -> int:
        depth = 0
        for edge in _COMMENT_EDGE.finditer(self.text, opening.start):
            depth += 1 if edge[0] == "/*" else -1
            if not depth:
                return edge.end()
        raise self.error(opening, "this comment has no end")

    def _directive(self, token: Token) -> str:
        """The kind of token that a `#[...]` amounts to."""
        content = token.text[2:-1].strip()
        if content == "metadata":
            self.metadata = self.text[token.end :]
            return "end"
        if content == "attributes":
            return "ATTRIBUTES"
        if not (version := re.fullmatch(r'version\s*=\s*"([\d.]*)"', content)):
            raise self.error(token, "expected #[version = ...], #[attributes] or #[metadata]")
        if version[1] not in (VERSION, "0.0.4"):
            raise self.error(token, f"this text is of version {version[1]}, and Baton reads version {VERSION}")
        return "remark"


def _unexpected(token: Token, expected: set[str]) -> str:
    names = {name: repr(mark) for mark, name in _marks().items()} | _DESCRIPTIONS
    if {"NUMBER", "IF"} <= expected:
        wanted = ["an expression"]
    elif "TENSOR" in expected:
        wanted = ["a type"]
    else:  # After an operand, an operator could always follow: the closing marks are what is missing.
        closing = {"SEMICOLON", "COMMA", "RPAR", "RBRACE"} if "STAR" in expected else names.keys()
        wanted = sorted(names[name] for name in expected & closing)
    found = repr(token.text[:40]) if token.text else "the end of the text"
    return f"expected {' or '.join(wanted)}, and found {found}" if wanted else f"{found} cannot stand here"
