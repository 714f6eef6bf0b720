"""Evaluation on NumPy: the oracle that compiled code is tested against, and the constant folder."""

from baton.interpreter.evaluate import apply_operator, call, evaluate, run
from baton.interpreter.static import StaticValues, known_value

__all__ = ["StaticValues", "apply_operator", "call", "evaluate", "known_value", "run"]
