"""Operators on quantized tensors, in which the integer `q` stands for `scale * (q - zero_point)`."""

from baton.ops.qnn import arithmetic, conversion, products, rounding

__all__ = ["arithmetic", "conversion", "products", "rounding"]
