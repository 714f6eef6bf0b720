"""Worker processes, for work that holds a process-wide lock.

They are plain subprocesses, because `multiprocessing` runs a user's script again when it has no main guard.
"""

import os
import queue
import select
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from importlib import import_module
from typing import IO

Job = Callable[[bytes], bytes]
_LENGTH = struct.Struct("<Q")


def run_all(job: Job, requests: Sequence[bytes], processes: int) -> Iterator[tuple[int, bytes]]:
    """Yield `(i, job(requests[i]))` as each finishes. `job` must be a module's top-level function.

    Whatever a worker fails to answer is done in this process, so errors surface here as they would without workers.
    """
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    started = []
    with suppress(OSError):
        for _ in range(processes if processes > 1 and sys.executable else 0):
            started.append(Worker(job))
            idle.put(started[-1])
    if not started:
        yield from enumerate(map(job, requests))
        return

    def ask(request: bytes) -> bytes | None:
        worker = idle.get()
        try:
            return worker.ask(request)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(started))
    try:
        pending = {threads.submit(ask, request): index for index, request in enumerate(requests)}
        for future in as_completed(pending):
            index, answer = pending[future], future.result()
            yield index, job(requests[index]) if answer is None else answer
    finally:
        for worker in started:
            worker.process.kill()
        threads.shutdown(cancel_futures=True)
        for worker in started:
            worker.close()


class Worker:
    def __init__(self, job: Job) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, job.__module__, job.__name__],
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


def _leave_with_parent() -> None:
    """The pipe hangs up however the parent ends, and a job may have minutes to go."""
    hangup = select.poll()
    hangup.register(sys.stdin, select.POLLHUP)
    hangup.poll()
    os._exit(0)


def _serve(module: str, name: str) -> None:
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    job = getattr(import_module(module), name)
    while (request := _receive(sys.stdin.buffer)) is not None:
        _send(sys.stdout.buffer, job(request))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
