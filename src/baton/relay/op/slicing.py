"""Slicing, splitting and joining."""

from numbers import Integral
from typing import Any

from baton.ir import Expr
from baton.ops import dynamic_slicing, slicing
from baton.relay.expr import TupleWrapper
from baton.relay.op._building import as_expr, as_tuple_expr, builder, plain

__all__ = ["concatenate", "slice_like", "split", "stack", "strided_set", "strided_slice"]

slice_like = builder("slice_like")


def strided_slice(
    data: Expr, begin: Any, end: Any, strides: Any = None, axes: Any = None, slice_mode: str = "end"
) -> Expr:
    """`data[begin:end:stride]` on each of `axes`, by default the leading ones. The bounds may be expressions.

    With `slice_mode="size"`, `end` holds lengths, -1 means all that is left, and `strides` is ignored.
    """
    begin, end, strides = bounds = [plain(bound) for bound in (begin, end, _or_one(strides))]
    if any(isinstance(bound, Expr) for bound in bounds):
        return dynamic_slicing.DynStridedSlice(slice_mode, axes)(data, *(as_expr(b, "int64") for b in bounds))
    return slicing.StridedSlice(begin, end, strides, axes, slice_mode)(data)


def strided_set(data: Expr, v: Expr, begin: Any, end: Any, strides: Any = None) -> Expr:
    """`data`, with the slice `begin:end:strides` replaced by `v`."""
    return dynamic_slicing.StridedSet()(data, v, *(as_expr(b, "int64") for b in (begin, end, _or_one(strides))))


def _or_one(strides: Any) -> Any:
    return [1] if strides is None or (isinstance(strides, list | tuple) and not strides) else strides


def split(data: Expr, indices_or_sections: Any, axis: int = 0) -> TupleWrapper:
    """Cut `axis` into so many equal parts, or at the given positions."""
    count = int(indices_or_sections) if isinstance(indices_or_sections, Integral) else len(indices_or_sections) + 1
    return TupleWrapper(slicing.Split(indices_or_sections, axis)(data), count)


def concatenate(data: Any, axis: int) -> Expr:
    """Join tensors along an axis that they have."""
    return slicing.Concatenate(axis)(as_tuple_expr(data))


def stack(data: Any, axis: int) -> Expr:
    """Join tensors of one shape along a new axis."""
    return slicing.Stack(axis)(as_tuple_expr(data))
