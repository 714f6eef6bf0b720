"""Stopping a command promptly and tidily when it is told to."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from baton.base import system

_GRACE = 1.0  # Seconds for Python to clean up.


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """A signal unwinds the stack, so that drafts and workers go, and then ends the process as it would have anyway."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # A second one must not cut the cleaning short.
            sys.unraisablehook = lambda _: None  # It may land in a finalizer, which would print a traceback.
            raise KeyboardInterrupt

    reader, writer = system.wakeup_pipe()
    threading.Thread(target=_watch, args=(reader,), daemon=True).start()
    wakeup = signal.set_wakeup_fd(writer)
    handlers = {
        n: signal.signal(n, interrupt) for n in system.STOP_SIGNALS if signal.getsignal(n) is not signal.SIG_IGN
    }
    try:
        yield
    finally:
        if received:  # Whatever a library has turned the KeyboardInterrupt into.
            system.end_by(received[0])
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(wakeup)
        os.close(writer)


def _watch(reader: int) -> None:
    """Python runs no handler until native code returns, which a model's loop may never do."""
    with os.fdopen(reader, "rb", buffering=0) as signals:
        while number := signals.read(1):
            if number[0] in system.STOP_SIGNALS:
                time.sleep(_GRACE)
                os._exit(128 + number[0])
