"""Importing an algorithm registers it."""

from baton.compiler.kernels.product.algorithms import depthwise, direct, integer_winograd, paired, scalar, winograd  # noqa: F401
