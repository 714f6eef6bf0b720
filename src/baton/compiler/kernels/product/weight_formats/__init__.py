"""Importing a weight format registers it."""

from baton.compiler.kernels.product.weight_formats import blocks, panels, words  # noqa: F401
