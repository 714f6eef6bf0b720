"""Running trials on the workers of a Dask cluster whose CPU is the target's. They are sent JSON, and answer in it."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

from baton.base import cluster, target
from baton.base.errors import BatonError
from baton.base.target import Target
from baton.transforms.tuning.processes import Process, attempt
from baton.transforms.tuning.trial import Outcome, Trial, serve

_GRACE = 10  # Seconds that the scheduler gets to notice a lost worker, and to hand its trial to another.
_one_at_a_time = threading.Lock()


class ClusterLost(BatonError):
    pass


class Cluster:
    def __init__(self, client: Any, wanted: Target, timeout: float) -> None:
        self._client, self._wanted, self._timeout = client, wanted, timeout
        self._present: set[str] | None = None
        self._matching: list[str] = []
        self._survey()

    @property
    def width(self) -> int:
        return len(self._matching)

    def _survey(self) -> None:
        """Workers come and go."""
        if (present := set(self._client.nthreads())) == self._present:
            return
        hosts = self._client.run(_host, workers=cluster.usable_workers(self._client), on_error="ignore")
        self._matching = [address for address, host in hosts.items() if suits(Target(**host), self._wanted)]
        self._present = present
        if not self._matching:
            found = ", ".join(sorted({host["cpu"] for host in hosts.values()}))
            raise BatonError(f"no worker of the cluster has the target's CPU, {self._wanted.cpu}; they have {found}")

    def measure(self, trials: Sequence[Trial], deadline: float) -> Iterator[tuple[int, Outcome]]:
        try:
            yield from self._gather(trials, min(deadline, time.monotonic() + 2 * self._timeout + _GRACE))
        except BatonError as error:
            raise ClusterLost(error) from error
        except (OSError, RuntimeError, CancelledError) as error:
            raise ClusterLost(f"the Dask scheduler does not answer: {error}") from error

    def _gather(self, trials: Sequence[Trial], deadline: float) -> Iterator[tuple[int, Outcome]]:
        from distributed import KilledWorker

        self._survey()
        able = self._matching
        pending = {
            self._client.submit(_measure, trial.to_json(), self._timeout, workers=able, pure=False): position
            for position, trial in enumerate(trials)
        }
        finished = SimpleQueue[Any]()  # `distributed.wait` works only with the process's default client.
        for future in pending:
            future.add_done_callback(finished.put)
        while pending and (left := deadline - time.monotonic()) > 0 and set(able) & set(self._matching):
            try:
                future = finished.get(timeout=min(left, 1))
            except Empty:
                self._survey()
                continue
            position = pending.pop(future)
            with suppress(KilledWorker, TimeoutError):  # The worker may die with the answer on it.
                yield position, Outcome(**future.result(min(left, _GRACE)))
        self._client.cancel(list(pending))


def suits(host: Target, wanted: Target) -> bool:
    """A target that names a level of the instruction set, not a CPU, suits every machine that has it."""
    same = host.cpu == wanted.cpu or wanted.cpu.startswith(("x86-64", "generic"))
    return same and host.arch == wanted.arch and set(wanted.features) <= set(host.features)


def _host() -> dict[str, Any]:
    return asdict(target.host())


def _measure(trial: Mapping[str, Any], timeout: float) -> dict[str, Any]:
    """In a process of its own, so that a bad candidate does not take the Dask worker with it."""
    with _one_at_a_time:
        return asdict(attempt(_process(), trial, True, timeout))


@cache
def _process() -> Process:
    return Process(serve)
