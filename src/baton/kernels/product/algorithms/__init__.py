"""Importing an algorithm registers it."""

from baton.kernels.product.algorithms import depthwise, direct, integer_winograd, paired, scalar, winograd  # noqa: F401
