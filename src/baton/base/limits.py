"""How large a model may be. Each limit is far above what real models need; docs/reference.md lists them."""

import math
from collections.abc import Sequence

from baton.base.errors import LimitError

AXES = 64  # Of a tensor. NumPy holds no more.
TENSOR_BYTES = 1 << 40  # Of a tensor that is computed, whether or not it is ever stored.
NESTING = 128  # Of types, and so of tuples, and of the lists in attributes. Expressions nest without limit.
TYPE_PARTS = 1_000_000  # Of a type written out in full: a pair of pairs of pairs doubles at each level.
ONNX_NESTING = 48  # Of subgraphs and functions inside one another.
ONNX_NODES = 2_000_000  # With each function written out wherever it is called.
THREADS = 1024  # Of one model.
FOLDED_ELEMENTS = 1 << 27  # A constant that grows beyond this is left for the compiled model to compute.


def check_rank(rank: int) -> None:
    if rank > AXES:
        raise LimitError(f"a tensor has {rank:,} axes, and the limit is {AXES}")


def check_size(shape: Sequence[object], itemsize: int, role: str) -> None:
    """A symbolic size counts as 1. An empty tensor is limited only in the length of each axis."""
    known = [size for size in shape if isinstance(size, int)]
    if max([math.prod(known) * itemsize, *known]) > TENSOR_BYTES:
        sizes = ", ".join(map(str, shape))
        raise LimitError(f"{role}, of shape [{sizes}], is too large: the limit is {TENSOR_BYTES >> 40} TiB of memory")


def check_nesting(depth: int, what: str) -> None:
    if depth > NESTING:
        raise LimitError(f"{what} is nested too deeply: the limit is {NESTING} levels")


def check_parts(count: int) -> None:
    if count > TYPE_PARTS:
        raise LimitError(f"a type has {count:,} parts, and the limit is {TYPE_PARTS:,}")
