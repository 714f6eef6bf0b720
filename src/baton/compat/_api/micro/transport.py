"""`tvm.micro.transport`: the interface that a project implements for its board. Baton opens no session over one."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self


class TransportTimeouts(NamedTuple):
    session_start_retry_timeout_sec: float
    session_start_timeout_sec: float
    session_established_timeout_sec: float


class Transport(ABC):
    @abstractmethod
    def open(self) -> object: ...

    @abstractmethod
    def close(self) -> object: ...

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
