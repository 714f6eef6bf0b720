"""The operators, each defined once, one file for each family. Importing this package registers them all."""

from baton.ops import (
    activation,
    attention,
    binary,
    convolution,
    creation,
    indexing,
    matmul,
    normalization,
    packed,
    pooling,
    reduction,
    shape,
    unary,
    winograd,
)

__all__ = [
    "activation",
    "attention",
    "binary",
    "convolution",
    "creation",
    "indexing",
    "matmul",
    "normalization",
    "packed",
    "pooling",
    "reduction",
    "shape",
    "unary",
    "winograd",
]
