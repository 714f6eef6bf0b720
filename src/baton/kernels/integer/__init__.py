"""Exact products of 8-bit integers: their templates, and the choice among them."""

from baton.kernels.integer import templates, winograd
from baton.kernels.integer.choice import activation_dtype, prepare_integers

__all__ = ["activation_dtype", "prepare_integers", "templates", "winograd"]
