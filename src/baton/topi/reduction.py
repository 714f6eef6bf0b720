"""Reductions over some axes, and matrix products."""

from collections.abc import Callable, Sequence
from typing import Any

from baton import te
from baton.base import dims
from baton.base.dims import Size
from baton.base.errors import OpError
from baton.ir.te.tensor import Tensor
from baton.ops.base import axes_of
from baton.topi import tag
from baton.topi.derive import derive
from baton.topi.nn import products

Axes = int | Sequence[int] | None


def _reduction(name: str) -> Callable[..., Any]:
    def function(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Any:
        if isinstance(axis, Sequence) and not axis:  # To Relay, no axes mean all of them.
            return derive("copy", data)
        return derive(name, data, axis=axis, keepdims=keepdims, kind=tag.COMM_REDUCE)

    function.__name__ = function.__qualname__ = name
    return function


sum, prod, max, min, all, any = map(_reduction, ("sum", "prod", "max", "min", "all", "any"))


def argmax(data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False) -> Any:
    options: dict[str, Any] = {"axis": axis, "keepdims": keepdims, "select_last_index": select_last_index}
    return derive("argmax", data, kind=tag.COMM_REDUCE_IDX, **options)


def argmin(data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False) -> Any:
    options: dict[str, Any] = {"axis": axis, "keepdims": keepdims, "select_last_index": select_last_index}
    return derive("argmin", data, kind=tag.COMM_REDUCE_IDX, **options)


def collapse_sum(data: Tensor, target_shape: Sequence[Size]) -> Any:
    """Sum over the axes along which `target_shape` broadcasts to the shape of `data`."""
    return derive("collapse_sum_like", data, te.placeholder(target_shape, data.dtype), kind=tag.COMM_REDUCE)


def cumsum(data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None) -> Any:
    return derive("cumsum", data, axis=axis, dtype=dtype, exclusive=bool(exclusive))


def cumprod(data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None) -> Any:
    return derive("cumprod", data, axis=axis, dtype=dtype, exclusive=bool(exclusive))


def sort(data: Tensor, axis: int = -1, is_ascend: bool = True) -> Any:
    return derive("sort", data, axis=axis, is_ascend=bool(is_ascend))


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    return products.matmul(a, b, transpose_a=transp_a, transpose_b=transp_b)


def tensordot(a: Tensor, b: Tensor, axes: Any) -> Any:
    """As in NumPy: `axes` is a count of the last axes of `a` and the first of `b`, or the axes of each."""
    pair = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    left, right = (axes_of([x] if isinstance(x, int) else x, t.ndim) for x, t in zip(pair, (a, b), strict=True))
    if (sizes := [a.shape[axis] for axis in left]) != (others := [b.shape[axis] for axis in right]):
        raise OpError(f"tensordot sums over the sizes {dims.format_shape(sizes)} and {dims.format_shape(others)}")
    over = [te.reduce_axis((0, size), f"k{number}") for number, size in enumerate(sizes)]
    shape = [t.shape[axis] for t, gone in ((a, left), (b, right)) for axis in range(t.ndim) if axis not in gone]

    def element(*i: Size) -> Any:
        kept = iter(i)
        x, y = (
            t[[over[gone.index(axis)] if axis in gone else next(kept) for axis in range(t.ndim)]]
            for t, gone in ((a, left), (b, right))
        )
        return te.sum(x * y, over) if over else x * y

    return te.compute(shape, element, "T_tensordot", tag.own("matmul"))
