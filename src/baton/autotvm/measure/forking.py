"""Running a user's own template in a child process. Only a fork has it: a new process could not import a script."""

import json
import os
import select
import signal
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from baton.base import system
from baton.base.errors import UnsupportedError
from baton.runtime.pool import shared_pool
from baton.transforms.tuning.trial import CRASHED, TIMED_OUT


class Answer(NamedTuple):
    value: Any  # What the job gave, by way of JSON.
    error: str | None  # CRASHED, TIMED_OUT, or the name and the message of an exception.
    seconds: float


def run_forked(jobs: Sequence[Callable[[], Any]], width: int, timeout: float) -> list[Answer]:
    if not system.CAN_FORK:
        raise UnsupportedError("a template of your own is measured in a forked process, which Windows does not have")
    shared_pool()  # Or each child would compile its own.
    answers = []
    for first in range(0, len(jobs), width):
        with ExitStack() as stack:
            start = time.monotonic()
            pipes = [_fork(job, stack, timeout) for job in jobs[first : first + width]]
            answers += [_answer(pipe, start, timeout) for pipe in pipes]
    return answers


def _fork(job: Callable[[], Any], stack: ExitStack, timeout: float) -> int:
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # A deadlock would just time out.
        child = os.fork()
    if child:
        os.close(writer)
        stack.callback(os.close, reader)
        stack.callback(os.waitpid, child, 0)
        stack.callback(os.kill, child, signal.SIGKILL)
        return reader
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, timeout + 1)  # In case the parent is killed first.
        try:
            message = json.dumps([job(), None])
        except Exception as error:
            message = json.dumps([None, f"{type(error).__name__}: {error}"])
        with os.fdopen(writer, "w") as pipe:
            pipe.write(message + "\n")
    finally:
        os._exit(0)


def _answer(pipe: int, start: float, timeout: float) -> Answer:
    received, readable = b"", select.poll()
    readable.register(pipe, select.POLLIN)
    while not received.endswith(b"\n"):
        if not readable.poll(max(start + timeout - time.monotonic(), 0) * 1000):
            return Answer(None, TIMED_OUT, timeout)
        if not (piece := os.read(pipe, 1 << 16)):
            return Answer(None, CRASHED, time.monotonic() - start)
        received += piece
    value, error = json.loads(received)
    return Answer(value, error, time.monotonic() - start)
