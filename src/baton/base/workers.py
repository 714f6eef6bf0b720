"""Worker processes, for work that holds a process-wide lock.

They are plain subprocesses, because `multiprocessing` runs a user's script again when it has no main guard.
"""

import os
import queue
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import IO

from baton.base import system

Job = Callable[[bytes], bytes]
_LENGTH = struct.Struct("<Q")


class Pool:
    """Workers that do `job`, a module's top-level function, on requests as these come in."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._open: dict[str, bytes] = {}
        self._requests: queue.SimpleQueue[tuple[str, bytes] | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[tuple[str, bytes | None]] = queue.SimpleQueue()
        self._workers: dict[Worker, threading.Thread] = {}

    def submit(self, name: str, request: bytes) -> None:
        self._open[name] = request
        self._requests.put((name, request))

    def grow(self, count: int) -> None:
        """To `count` workers, as far as the system allows."""
        with suppress(OSError):
            while sys.executable and len(self._workers) < count:
                worker = Worker(self._job)
                self._workers[worker] = threading.Thread(target=self._feed, args=[worker], daemon=True)
                self._workers[worker].start()

    def answers(self) -> Iterator[tuple[str, bytes]]:
        """Each request's name and answer, as they come.

        This process takes its share, and whatever no worker answers, so errors surface as they would without workers.
        """
        while self._open:
            name, answer = self._next()
            request = self._open.pop(name)
            yield name, self._job(request) if answer is None else answer

    def _next(self) -> tuple[str, bytes | None]:
        with suppress(queue.Empty):
            if self._answers.empty() and (waiting := self._requests.get_nowait()):
                return waiting[0], None
        return self._answers.get()

    def close(self) -> None:
        for worker in self._workers:
            worker.process.kill()
            self._requests.put(None)
        while self._workers:
            worker, thread = self._workers.popitem()
            if thread.is_alive():
                thread.join()
            worker.close()
        self._open.clear()
        self._requests = queue.SimpleQueue()

    def _feed(self, worker: "Worker") -> None:
        for name, request in iter(self._requests.get, None):
            self._answers.put((name, worker.ask(request)))


class Worker:
    def __init__(self, job: Job) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, job.__module__, job.__name__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        )

    def ask(self, request: bytes) -> bytes | None:
        assert self.process.stdin and self.process.stdout
        try:
            _send(self.process.stdin, request)
            return _receive(self.process.stdout)
        except OSError:
            return None

    def close(self) -> None:
        with suppress(OSError), self.process:  # Closes the pipes and reaps the process.
            pass


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)) + message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes | None:
    head = pipe.read(_LENGTH.size)
    if len(head) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(head)
    message = pipe.read(length)
    return message if len(message) == length else None


def _leave_with_parent(parent: int) -> None:
    """A job may have minutes to go."""
    system.wait_for_parent(parent)
    os._exit(0)


def _serve(module: str, name: str, parent: str) -> None:
    threading.Thread(target=_leave_with_parent, args=[int(parent)], daemon=True).start()
    job = getattr(import_module(module), name)
    while (request := _receive(sys.stdin.buffer)) is not None:
        _send(sys.stdout.buffer, job(request))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
