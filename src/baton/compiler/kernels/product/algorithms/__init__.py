"""Importing an algorithm registers it."""

from baton.compiler.kernels.product.algorithms import (  # noqa: F401
    depthwise,
    direct,
    halved,
    inner,
    integer_winograd,
    paired,
    patches,
    planes,
    rounded,
    rounded_blocks,
    scalar,
    scalar_blocks,
    winograd,
)
