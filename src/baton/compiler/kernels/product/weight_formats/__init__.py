"""Importing a weight format registers it."""

from baton.compiler.kernels.product.weight_formats import panels, words  # noqa: F401
