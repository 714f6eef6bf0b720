"""Operators on quantized tensors, in which the integer `q` stands for `scale * (q - zero_point)`."""

from baton.ops.qnn import arithmetic, conversion, functions, layers, products, rounding, simulation

__all__ = ["arithmetic", "conversion", "functions", "layers", "products", "rounding", "simulation"]
