"""The threads. Each call in progress has a team to itself, and teams end with the last model that uses them."""

import ctypes
import threading
from collections import defaultdict
from pathlib import Path
from string import Template
from weakref import WeakValueDictionary

from baton.base import system, target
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
    system.pin(cpus)
    _placement.cpus = cpus


def source(machine: target.Target) -> str:
    """The pool, in LLVM IR."""
    pause, declaration = _PAUSES[machine.arch]
    logic = Template(Path(__file__).with_name("pool.ll").read_text()).substitute(
        vars(Context), PAUSE=pause, PAUSE_DECLARATION=declaration, SPIN_NS=_SPIN_NS
    )
    return logic + system.primitives(machine.triple)


class Pool:
    """The pool's code, and the teams of each size that is in use."""

    def __init__(self) -> None:
        exports = ["launch", "clock_ns", "coarse_clock_ns", "start_team", "stop_team"]
        library = native.link([source(target.host())], exports).kept_forever()
        self.launch, self.clock, self.coarse_clock = library["launch"], library["clock_ns"], library["coarse_clock_ns"]
        self.start_team = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library["start_team"])
        self.stop_team = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["stop_team"])
        self.generation = 0  # Counts the forks that led to this process.
        self._teams = WeakValueDictionary[int, Teams]()
        system.after_fork(self._forget_workers)

    def teams(self, threads: int) -> "Teams":
        """They last as long as someone holds them."""
        return self._teams.setdefault(threads, Teams(self, threads))

    def _forget_workers(self) -> None:
        """A child has none of its parent's."""
        self.generation += 1


class Team:
    """A caller's workers. They end with this object."""

    def __init__(self, pool: Pool, threads: int) -> None:
        self._pool, self.generation = pool, -1  # There is nothing to stop if the memory is refused.
        self._memory = memory.allocate(TEAM_BYTES + threads * SHARE_BYTES)
        self.address: int = self._memory.ctypes.data
        self.generation = pool.generation
        pool.start_team(self.address, threads)

    def __del__(self) -> None:
        if self.generation == self._pool.generation:
            self._pool.stop_team(self.address)


class Teams:
    """The idle teams of one size."""

    def __init__(self, pool: Pool, threads: int) -> None:
        self._pool, self._threads = pool, threads
        self._idle = defaultdict[tuple[int, frozenset[int] | None], list[Team]](list)

    def acquire(self) -> Team:
        """It is the caller's until `release`."""
        try:
            return self._idle[self._pool.generation, _placement.cpus].pop()
        except IndexError:
            return Team(self._pool, self._threads)

    def release(self, team: Team) -> None:
        self._idle[team.generation, _placement.cpus].append(team)


_pool: Pool | None = None
_creating = threading.Lock()


def shared_pool() -> Pool:
    global _pool
    if _pool is None:
        with _creating:
            _pool = _pool or Pool()
    return _pool
