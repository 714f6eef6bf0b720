"""Results go to standard output; messages and progress go to standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType

from baton.base.progress import Progress, on_terminal
from baton.cli.report.terminal import plain

_UNWRAPPED = 10_000  # In a file or a pipe, a row stays on one line so that it can be searched.
_SECONDS_BETWEEN_LINES = 10


def say(text: str) -> None:
    print(_encodable(plain(text), sys.stdout.encoding), flush=True)


def note(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def show(view: RenderableType) -> None:
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as captured:
        console.print(view)
    for line in captured.get().splitlines():
        print(_encodable(line.rstrip(), console.encoding))


def _encodable(text: str, encoding: str) -> str:
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _logging() -> Progress:
    """A line as each stage first begins, and then one now and then."""
    begun, due = set[str](), 0.0

    def log(stage: str, done: int, total: int) -> None:
        nonlocal due
        if stage not in begun or time.monotonic() > due:
            note(f"{stage}: {done} of {total}" if stage in begun and total > 1 else f"{stage}...")
            begun.add(stage)
            due = time.monotonic() + _SECONDS_BETWEEN_LINES

    return log


@contextmanager
def progress_bar(is_long: bool = False) -> Iterator[Progress]:
    """Only a terminal shows the bar. A job that `is_long` also leaves lines in a pipe or a log."""
    if is_long and not sys.stderr.isatty():
        yield _logging()
        return
    with on_terminal() as progress:
        yield progress
