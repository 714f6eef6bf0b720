"""Operators that make a tensor."""

from typing import Any

from baton.ir import Expr, Tuple
from baton.ops import creation, dynamic_shape
from baton.relay.expr import TupleWrapper
from baton.relay.op._building import as_expr, builder, plain

__all__ = [
    "arange",
    "full",
    "full_like",
    "meshgrid",
    "ndarray_size",
    "ones",
    "ones_like",
    "shape_of",
    "zeros",
    "zeros_like",
]

zeros_like = builder("zeros_like")
ones_like = builder("ones_like")
full_like = builder("full_like")
shape_of = builder("shape_of")
ndarray_size = builder("ndarray_size")


def zeros(shape: Any, dtype: str) -> Expr:
    shape = plain(shape)
    return dynamic_shape.DynZeros(dtype)(shape) if isinstance(shape, Expr) else creation.Zeros(shape, dtype)()


def ones(shape: Any, dtype: str) -> Expr:
    shape = plain(shape)
    return dynamic_shape.DynOnes(dtype)(shape) if isinstance(shape, Expr) else creation.Ones(shape, dtype)()


def full(fill_value: Expr, shape: Any = (), dtype: str | None = "") -> Expr:
    """The scalar `fill_value` everywhere. Without `dtype`, it keeps its own."""
    if isinstance(shape := plain(shape), Expr):
        return dynamic_shape.DynFull(dtype or "")(fill_value, shape)
    return creation.Full(shape, dtype or "")(fill_value)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: str = "float32") -> Expr:
    """The numbers from `start` up to but without `stop`. Given only one bound, they run from 0 to it."""
    given = (*((0, start) if stop is None else (start, stop)), 1 if step is None else step)
    bounds: list[Any] = [as_expr(bound, dtype) for bound in given]
    return dynamic_shape.Arange(bounds[0], bounds[1], bounds[2], dtype)(*bounds)


def meshgrid(data: Any, indexing: str = "ij") -> TupleWrapper:
    """Each vector, spread over a grid that has an axis for each. With `indexing="xy"`, the first two axes swap."""
    vectors = Tuple(data)
    return TupleWrapper(creation.Meshgrid(indexing)(vectors), len(vectors))
