"""What stands behind the executors."""

from baton.relay.backend.options import Executor, Runtime

__all__ = ["Executor", "Runtime"]
