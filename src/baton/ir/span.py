"""Where a node came from, so that errors and profiles speak of the user's own layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from baton.ir.node import Node


@dataclass(frozen=True)
class SourceName(Node):
    name: str


@dataclass(frozen=True)
class Span(Node):
    """A place in a text, or with `line` 0, the node of a model file that `source_name` names."""

    source_name: SourceName | None
    line: int = 0
    end_line: int = 0
    column: int = 0
    end_column: int = 0

    def __str__(self) -> str:
        name = self.source_name.name if self.source_name else ""
        return f"{name}:{self.line}:{self.column}" if self.line else name


current: ContextVar[Span | None] = ContextVar("span", default=None)


@contextmanager
def located(span: Span | None) -> Iterator[None]:
    """Give `span` to every node that is built inside without one."""
    token = current.set(span)
    try:
        yield
    finally:
        current.reset(token)
