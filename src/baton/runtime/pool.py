"""The process's threads. All models share them, and each call in progress has a team to itself."""

import ctypes
import os
import threading
import time
from collections import defaultdict
from pathlib import Path
from string import Template

from baton import target
from baton.runtime import memory, native
from baton.runtime.abi import Context

_SPIN_NS = 500_000  # Long enough to bridge the gap between two calls; after it an idle worker sleeps.
TEAM_BYTES, SHARE_BYTES = 512, 128  # The sizes of %Team and %Share in pool.ll.
_PAUSES = {
    "x86_64": ("call void @llvm.x86.sse2.pause()", "declare void @llvm.x86.sse2.pause()"),
    "aarch64": ("call void @llvm.aarch64.hint(i32 1)", "declare void @llvm.aarch64.hint(i32)"),
}


class _Placement(threading.local):
    cpus: frozenset[int] | None = None


_placement = _Placement()


def pin(cpus: frozenset[int]) -> None:
    """Confine the calling thread. A team inherits that from its maker, so it serves only threads pinned alike."""
    os.sched_setaffinity(0, cpus)
    _placement.cpus = cpus


def source(machine: target.Target) -> str:
    """The pool, in LLVM IR."""
    pause, declaration = _PAUSES[machine.arch]
    return Template(Path(__file__).with_name("pool.ll").read_text()).substitute(
        vars(Context), PAUSE=pause, PAUSE_DECLARATION=declaration, SPIN_NS=_SPIN_NS, CLOCK=time.CLOCK_MONOTONIC
    )


class Pool:
    def __init__(self) -> None:
        self._library = native.link([source(target.host())], ["launch", "clock_ns", "start_team"])
        self.launch, self.clock = self._library["launch"], self._library["clock_ns"]
        self._start_team = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._library["start_team"])
        self._idle: defaultdict[tuple[int, frozenset[int] | None], list[int]] = defaultdict(list)
        os.register_at_fork(after_in_child=self._idle.clear)  # The child has none of the parent's workers.
        _keep_forever(self)

    def acquire(self, threads: int) -> int:
        """The address of a team that is the caller's until `release`."""
        try:
            return self._idle[threads, _placement.cpus].pop()
        except IndexError:
            team = memory.allocate(TEAM_BYTES + threads * SHARE_BYTES)
            _keep_forever(team)
            self._start_team(team.ctypes.data, threads)
            return team.ctypes.data

    def release(self, threads: int, team: int) -> None:
        self._idle[threads, _placement.cpus].append(team)


def _keep_forever(thing: object) -> None:
    """Workers may still be spinning while the interpreter shuts down, so their code and data must outlive it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


_pool: Pool | None = None
_creating = threading.Lock()


def shared_pool() -> Pool:
    global _pool
    if _pool is None:
        with _creating:
            _pool = _pool or Pool()
    return _pool
