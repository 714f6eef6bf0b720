"""Importing a weight format registers it."""

from baton.compiler.kernels.product.weight_formats import blocks, halves, panels, steps, words  # noqa: F401
