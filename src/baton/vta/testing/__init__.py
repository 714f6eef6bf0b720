"""For tests and benchmarks of kernels."""

from collections.abc import Callable

from baton.relay.backend import LocalSession
from baton.vta.environment import Environment, get_env
from baton.vta.testing import simulator

__all__ = ["run", "simulator"]


def run(run_func: Callable[[Environment, LocalSession], object]) -> None:
    """Call `run_func` with the current environment, and a session on its simulator."""
    run_func(get_env(), LocalSession())
