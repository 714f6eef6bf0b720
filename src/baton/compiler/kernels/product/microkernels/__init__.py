"""Importing a micro-kernel registers it."""

from baton.compiler.kernels.product.microkernels import block_dot, dot, fma, int16  # noqa: F401
