"""The interpreter and its values."""

from baton.relay.backend.executors import Executor, Interpreter
from baton.runtime.values import ConstructorValue, RefValue

__all__ = ["ConstructorValue", "Executor", "Interpreter", "RefValue"]
