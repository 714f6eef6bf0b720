"""Importing a micro-kernel registers it."""

from baton.kernels.product.microkernels import dot, fma  # noqa: F401
