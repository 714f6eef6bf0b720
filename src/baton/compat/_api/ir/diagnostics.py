"""`tvm.ir.diagnostics`, for a pass to report problems. Baton's own errors carry their whole message and bypass it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

from baton.base.errors import DiagnosticError
from baton.ir import IRModule, Span


class DiagnosticLevel(IntEnum):
    BUG = 10
    ERROR = 20
    WARNING = 30
    NOTE = 40
    HELP = 50


@dataclass
class Diagnostic:
    level: DiagnosticLevel
    span: Span | None
    message: str

    def __str__(self) -> str:
        return f"{DiagnosticLevel(self.level).name.lower()}: {self.message}{f', at {self.span}' if self.span else ''}"


@dataclass
class DiagnosticRenderer:
    render: Callable[[DiagnosticContext], None]


@dataclass
class DiagnosticContext:
    module: IRModule
    renderer: DiagnosticRenderer
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def emit(self, diagnostic: Diagnostic) -> None:
        self.diagnostics.append(diagnostic)

    def render(self) -> None:
        """Show what was emitted, and raise if any of it is an error."""
        self.renderer.render(self)
        if errors := [str(each) for each in self.diagnostics if each.level <= DiagnosticLevel.ERROR]:
            raise DiagnosticError("\n".join(errors))


def _print(context: DiagnosticContext) -> None:
    for diagnostic in context.diagnostics:
        print(diagnostic, file=sys.stderr)


_renderer = DiagnosticRenderer(_print)


def get_renderer() -> DiagnosticRenderer:
    return _renderer


def override_renderer(render_func: Callable[[DiagnosticContext], None] | None) -> None:
    """None brings the default back."""
    global _renderer
    _renderer = DiagnosticRenderer(render_func or _print)
