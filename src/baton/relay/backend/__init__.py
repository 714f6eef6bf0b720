"""What stands behind the executors."""

from baton.relay.backend.options import Executor, Runtime
from baton.relay.backend.session import LocalSession
from baton.te.targets import Target

__all__ = ["Executor", "LocalSession", "Runtime", "Target"]
