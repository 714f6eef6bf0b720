"""Turning float operators between `qnn.dequantize` and `qnn.quantize` into operators on the integers themselves."""

from baton.compiler.passes.integers import arithmetic, functions
from baton.compiler.passes.integers.conversion import in_integers, to_integers

__all__ = ["arithmetic", "functions", "in_integers", "to_integers"]
