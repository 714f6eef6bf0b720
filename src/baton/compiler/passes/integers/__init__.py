"""Turning float operators between `qnn.dequantize` and `qnn.quantize` into operators on the integers themselves."""

from baton.compiler.passes.integers import arithmetic, functions
from baton.compiler.passes.integers.conversion import Conversion, in_integers, to_integers

__all__ = ["Conversion", "arithmetic", "functions", "in_integers", "to_integers"]
