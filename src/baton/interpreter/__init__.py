"""Evaluation on NumPy: the oracle that compiled code is tested against, and the constant folder."""

from baton.interpreter.evaluate import apply_operator, call, evaluate, run
from baton.interpreter.static import StaticValues

__all__ = ["StaticValues", "apply_operator", "call", "evaluate", "run"]
