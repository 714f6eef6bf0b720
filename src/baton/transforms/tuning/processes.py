"""Running trials in processes on this machine, so that one which crashes or hangs costs nothing but its time."""

import json
import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol

from baton.base import workers
from baton.transforms.tuning.trial import CRASHED, TIMED_OUT, Outcome, Trial, encode, serve


class Measurer(Protocol):
    @property
    def width(self) -> int:
        """How many trials it likes at a time."""

    def measure(self, trials: Sequence[Trial], deadline: float) -> Iterator[tuple[int, Outcome]]:
        """Each outcome as it comes, with its trial's position. Trials that the deadline cuts short have none."""


class Process:
    """A worker that is replaced whenever it has to be killed, or dies."""

    def __init__(self, job: workers.Job) -> None:
        self._job, self._worker, self._closed = job, workers.Worker(job), False

    def ask(self, request: bytes, timeout: float) -> bytes | str:
        """The answer, or else CRASHED or TIMED_OUT."""
        watchdog, start = threading.Timer(timeout, self._worker.process.kill), time.monotonic()
        watchdog.start()
        try:
            answer = self._worker.ask(request)
        finally:
            watchdog.cancel()
        late = time.monotonic() - start >= timeout
        if (answer is None or late) and not self._closed:
            self._worker.process.kill()
            self._worker.close()
            self._worker = workers.Worker(self._job)
        return (TIMED_OUT if late else CRASHED) if answer is None else answer

    def kill(self) -> None:
        self._closed = True
        self._worker.process.kill()

    def close(self) -> None:
        self.kill()
        self._worker.close()


def attempt(process: Process, trial: Mapping[str, Any], timed: bool, timeout: float) -> Outcome:
    answer = process.ask(encode(trial, timed), timeout)
    return Outcome(error=answer) if isinstance(answer, str) else Outcome(**json.loads(answer))


class Processes:
    """Builds trials side by side, and then times one after another on a quiet machine."""

    def __init__(self, width: int, timeout: float) -> None:
        self.width, self._timeout = width, timeout
        self._processes = [Process(serve) for _ in range(width)]
        self._threads = ThreadPoolExecutor(width)

    def measure(self, trials: Sequence[Trial], deadline: float = math.inf) -> Iterator[tuple[int, Outcome]]:
        def ask(timed: bool, process: Process, trial: Trial) -> Outcome | None:
            if (left := deadline - time.monotonic()) <= 0:
                return None
            outcome = attempt(process, trial.to_json(), timed, min(left, self._timeout))
            return None if outcome.error == TIMED_OUT and left < self._timeout else outcome

        for start in range(0, len(trials), self.width):
            batch = trials[start : start + self.width]
            built = list(self._threads.map(partial(ask, False), self._processes, batch))
            for position, (process, trial, outcome) in enumerate(zip(self._processes, batch, built, strict=False)):
                if outcome := ask(True, process, trial) if outcome and not outcome.error else outcome:
                    yield start + position, outcome

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.close()
