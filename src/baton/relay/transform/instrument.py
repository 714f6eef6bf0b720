"""Watching passes as they run."""

import sys
import time
from collections.abc import Iterable
from typing import Any, ClassVar

from baton.ir import IRModule


class PassInstrument:
    """A `PassContext` calls these methods. A subclass overrides those that it needs."""

    def enter_pass_ctx(self) -> None:
        """The context has been entered."""

    def exit_pass_ctx(self) -> None:
        """The context is being left."""

    def should_run(self, mod: IRModule, info: Any) -> bool:
        return True

    def run_before_pass(self, mod: IRModule, info: Any) -> None:
        """A pass is about to get `mod`."""

    def run_after_pass(self, mod: IRModule, info: Any) -> None:
        """A pass has made `mod`."""


def pass_instrument(pi_cls: type | None = None) -> Any:
    """Make an instrument of a class that has some of the methods of `PassInstrument`."""
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type):
        raise TypeError(f"pass_instrument decorates a class, not {type(pi_cls).__name__}")
    return type(pi_cls.__name__, (pi_cls, PassInstrument), {"__doc__": pi_cls.__doc__, "__module__": pi_cls.__module__})


class PassTimingInstrument(PassInstrument):
    """Records how long each pass takes, until its context is left."""

    _rows: ClassVar[list[list[Any]]] = []  # Depth, name, start and end. Shared, because `render` is static in Relay.
    _running: ClassVar[list[list[Any]]] = []

    def exit_pass_ctx(self) -> None:
        self._rows.clear()
        self._running.clear()

    def run_before_pass(self, mod: IRModule, info: Any) -> None:
        self._rows.append([len(self._running), info.name, time.perf_counter(), None])
        self._running.append(self._rows[-1])

    def run_after_pass(self, mod: IRModule, info: Any) -> None:
        self._running.pop()[-1] = time.perf_counter()

    @classmethod
    def render(cls) -> str:
        """A line for each pass, indented under the pass that ran it."""
        return "".join(
            f"{'  ' * depth}{name}: {(end - start) * 1e6:.0f}us\n" for depth, name, start, end in cls._rows if end
        )


class PassPrintingInstrument(PassInstrument):
    def __init__(self, print_before_pass_names: Iterable[str], print_after_pass_names: Iterable[str]) -> None:
        self._before, self._after = set(print_before_pass_names), set(print_after_pass_names)

    def run_before_pass(self, mod: IRModule, info: Any) -> None:
        if info.name in self._before:
            sys.stdout.write(f"Print IR before: {info.name}\n{mod}\n")

    def run_after_pass(self, mod: IRModule, info: Any) -> None:
        if info.name in self._after:
            sys.stdout.write(f"Print IR after: {info.name}\n{mod}\n")


class PrintBeforeAll(PassInstrument):
    def run_before_pass(self, mod: IRModule, info: Any) -> None:
        sys.stdout.write(f"Before Running Pass: {info.name}\n{mod}\n")


class PrintAfterAll(PassInstrument):
    def run_after_pass(self, mod: IRModule, info: Any) -> None:
        sys.stdout.write(f"After Running Pass: {info.name}\n{mod}\n")
