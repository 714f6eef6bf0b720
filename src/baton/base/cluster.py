"""Reaching a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from baton.base.errors import ArgumentError, BatonError
from baton.base.version import __version__

_PATIENCE = 10  # Seconds for the scheduler to answer, and then for its first worker to turn up.


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """`scheduler` is its address, or a client, which is left open."""
    try:
        from distributed import Client
    except ImportError:
        raise BatonError("a scheduler needs Dask: pip install 'baton-compiler[dask]'") from None
    if not isinstance(scheduler, str | Client):
        raise ArgumentError(f"scheduler is an address or a distributed.Client, not {type(scheduler).__name__}")
    if not scheduler:  # Dask would start a cluster of its own.
        raise BatonError("the address of the scheduler is empty")
    try:
        client = Client(scheduler, timeout=_PATIENCE, set_as_default=False) if isinstance(scheduler, str) else scheduler
    except (OSError, ValueError) as error:
        raise BatonError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    try:
        yield client
    finally:
        if client is not scheduler:
            client.close()


def result(client: Any, future: Any) -> Any:
    """Dask would wait for ever for a cluster that has lost all its workers."""
    patience = _PATIENCE
    while True:
        try:
            return future.result(patience)
        except TimeoutError:
            if future.status == "error":  # The task's own.
                raise
            _require_workers(client)
            patience *= 2 if future.done() else 1  # The answer is large, or the network slow.


def _require_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, _PATIENCE)
    except TimeoutError:
        raise BatonError(f"the Dask scheduler at {client.scheduler.address} has no workers") from None


def usable_workers(client: Any) -> list[str]:
    """The addresses of the workers that have this release of Baton. There is at least one."""
    _require_workers(client)
    answers = client.run(_release, on_error="ignore")
    if usable := [address for address, release in answers.items() if release == __version__]:
        return usable
    raise BatonError(f"no worker of the Dask scheduler at {client.scheduler.address} has Baton {__version__}")


def _release() -> str:
    return __version__
