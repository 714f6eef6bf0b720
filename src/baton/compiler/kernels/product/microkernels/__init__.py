"""Importing a micro-kernel registers it."""

from baton.compiler.kernels.product.microkernels import block_dot, cortex_m, dot, fma, int16  # noqa: F401
