"""The simulator: it executes encoded instructions on a DRAM image, and counts what they do."""

from collections import Counter
from threading import Lock

import numpy as np

from baton import BatonError
from baton.vta.environment import Environment, get_env
from baton.vta.instructions import Array, Encoding
from baton.vta.simulator.machine import Machine
from baton.vta.simulator.queues import in_token_order

__all__ = ["clear_stats", "estimate", "run", "stats"]

_COUNTERS = (
    *(f"{name}_load_nbytes" for name in ("inp", "wgt", "acc", "uop")),
    *("out_store_nbytes", "gemm_counter", "alu_counter", "instruction_count", "cycle_count"),
)
_totals, _totals_lock = Counter[str](), Lock()


def run(stream: bytes, dram: Array, env: Environment | None = None) -> dict[str, int]:
    """Execute `stream` on the bytes of `dram`, which it changes, and give the counters of this run."""
    env = env or get_env()
    if not (isinstance(dram, np.ndarray) and dram.flags.c_contiguous and dram.flags.writeable):
        raise BatonError("the DRAM must be a contiguous and writable NumPy array")
    encoding = Encoding(env)
    machine = Machine(env, encoding, dram.reshape(-1).view(np.uint8))
    history = in_token_order(encoding.decode(stream), env)
    for executed in history:
        try:
            machine.execute(executed)
        except BatonError as error:
            raise type(error)(f"{executed}: {error}") from None
    machine.counters.update(instruction_count=len(history), cycle_count=max(executed.end for executed in history))
    with _totals_lock:
        _totals.update(machine.counters)
    return {name: machine.counters[name] for name in _COUNTERS}


def estimate(stream: bytes, env: Environment | None = None) -> int:
    """The `cycle_count` that `run` would give, without moving any data."""
    env = env or get_env()
    return max(executed.end for executed in in_token_order(Encoding(env).decode(stream), env))


def stats() -> dict[str, int]:
    """The counters of all runs in this process since `clear_stats`."""
    with _totals_lock:
        return {name: _totals[name] for name in _COUNTERS}


def clear_stats() -> None:
    with _totals_lock:
        _totals.clear()
