"""Evaluation on NumPy: the oracle that compiled code is tested against, and the constant folder."""

from baton.ops.interpreter.evaluate import apply_operator, call, evaluate, run
from baton.ops.interpreter.static import StaticValues, known_value

__all__ = ["StaticValues", "apply_operator", "call", "evaluate", "known_value", "run"]
