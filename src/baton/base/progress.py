"""Telling a waiting user how far a long job is."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, int, int], None]  # The stage, and how much of how much of it is done.


def quiet(stage: str, done: int, total: int) -> None:
    """The `Progress` that tells nobody."""


@contextmanager
def on_terminal(delay: float = 0) -> Iterator[Progress]:
    """A bar on standard error, if that is a terminal, from `delay` seconds on. It leaves no trace."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield quiet
        return
    from rich import progress as rich
    from rich.console import Console

    columns = ("{task.description:<10}", rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeElapsedColumn())
    console = Console(stderr=True)
    # A delayed bar is in a user's program, whose streams are not ours to replace.
    bar = rich.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_interactive,
        redirect_stdout=False,
        redirect_stderr=not delay,
    )
    task, timer = bar.add_task("Reading", total=None), threading.Timer(delay, bar.start)
    timer.start()
    try:
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
    finally:
        timer.cancel()
        timer.join()
        bar.live.stop()
