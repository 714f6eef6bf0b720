"""Importing a micro-kernel registers it."""

from baton.compiler.kernels.product.microkernels import dot, fma, int16  # noqa: F401
