"""Functions that move elements without looking at them."""

import math
from collections.abc import Sequence
from typing import Any

from baton import te
from baton.base.dims import Size
from baton.base.errors import OpError
from baton.ir.te.tensor import Tensor
from baton.ir.te.variables import as_value
from baton.ops.base import axes_of, require_shape, type_of
from baton.topi import tag
from baton.topi.derive import derive, scalar


def reshape(a: Tensor, newshape: Sequence[Size]) -> Any:
    return derive("reshape", a, newshape=newshape, allowzero=True)


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Any:
    return derive("transpose", a, axes=axes)


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Any:
    return derive("expand_dims", a, axis=axis, num_newaxis=num_newaxis)


def squeeze(a: Tensor, axis: int | Sequence[int] | None = None) -> Any:
    return derive("squeeze", a, axis=axis)


def flip(a: Tensor, axis: int = 0) -> Any:
    return derive("reverse", a, axis=axis)


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Any:
    return derive("concatenate", a_tuple, axis=axis)


def stack(a: Sequence[Tensor], axis: int = 0) -> Any:
    return derive("stack", a, axis=axis)


def split(ary: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> Any:
    return derive("split", ary, indices_or_sections=indices_or_sections, axis=axis)


def strided_slice(
    a: Tensor,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Any:
    return derive("strided_slice", a, begin=begin, end=end, strides=strides or (1,), axes=axes, slice_mode=slice_mode)


def take(a: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip") -> Any:
    return derive("take", a, indices, axis=axis, batch_dims=batch_dims, mode=mode)


def gather(data: Tensor, axis: int, indices: Tensor) -> Any:
    return derive("gather", data, indices, axis=axis)


def gather_nd(a: Tensor, indices: Tensor) -> Any:
    return derive("gather_nd", a, indices)


def tile(a: Tensor, reps: Sequence[int]) -> Any:
    return derive("tile", a, reps=reps)


def repeat(a: Tensor, repeats: int, axis: int) -> Any:
    return derive("repeat", a, repeats=repeats, axis=axis)


def layout_transform(array: Tensor, src_layout: str, dst_layout: str) -> Any:
    return derive("layout_transform", array, src_layout=src_layout, dst_layout=dst_layout)


def one_hot(indices: Tensor, on_value: Any, off_value: Any, depth: int, axis: int, dtype: str) -> Any:
    values = scalar(on_value, dtype), scalar(off_value, dtype)
    return derive("one_hot", indices, *values, depth=depth, axis=axis, dtype=dtype)


def expand_like(a: Tensor, shape_like: Tensor, axis: Sequence[int]) -> Any:
    """`a`, repeated along the axes of `shape_like` that `axis` lists and that it lacks."""
    new = axes_of(axis, shape_like.ndim)
    require_shape("a", type_of(a), [size for number, size in enumerate(shape_like.shape) if number not in new])
    kept = [number for number in range(shape_like.ndim) if number not in new]
    return te.compute(shape_like.shape, lambda *i: a[[i[n] for n in kept]], "T_expand_like", tag.own(tag.BROADCAST))


def meshgrid(a_tuple: Sequence[Tensor], indexing: str) -> Any:
    return derive("meshgrid", a_tuple, indexing=indexing)


def sliding_window(data: Tensor, axis: int, window_shape: Sequence[int], strides: Sequence[int]) -> Any:
    return derive("sliding_window", data, axis=axis, window_shape=window_shape, strides=strides)


def arange(start: float, stop: float | None = None, step: float = 1, dtype: str = "float32") -> Tensor:
    first, limit = (0, start) if stop is None else (start, stop)
    if not step:
        raise OpError("the step of arange is 0")
    count = max(math.ceil((limit - first) / step), 0)
    return te.compute(
        (count,),
        lambda i: te.const(first, dtype) + te.const(step, dtype) * as_value(i).astype(dtype),
        "T_arange",
        tag.own(tag.INJECTIVE),
    )
