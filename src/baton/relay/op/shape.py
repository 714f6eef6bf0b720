"""Operators that rearrange a tensor. Where a shape or an axis is an expression, they build the `dyn.*` operator."""

from typing import Any

from baton.ir import Expr
from baton.ops import dynamic_shape
from baton.ops import shape as static
from baton.relay.op._building import builder, plain

__all__ = [
    "broadcast_to",
    "broadcast_to_like",
    "expand_dims",
    "repeat",
    "reshape",
    "reshape_like",
    "reverse",
    "reverse_reshape",
    "sliding_window",
    "squeeze",
    "tile",
    "transpose",
]

transpose = builder("transpose")
repeat = builder("repeat")
reverse = builder("reverse")
sliding_window = builder("sliding_window")
reshape_like = builder("reshape_like")
reverse_reshape = builder("contrib_reverse_reshape")
broadcast_to_like = builder("broadcast_to_like")


def reshape(data: Expr, newshape: Any, allowzero: bool = False) -> Expr:
    """The same elements in another shape.

    In `newshape`, 0 copies a size (unless `allowzero`), -1 stands for whatever is left, -2 copies all remaining sizes,
    -3 joins two sizes, and -4 splits one into the next two entries.
    """
    if isinstance(newshape := plain(newshape), Expr):
        return dynamic_shape.DynReshape(allowzero)(data, newshape)
    return static.Reshape(newshape, allowzero)(data)


def expand_dims(data: Expr, axis: Any, num_newaxis: int = 1) -> Expr:
    """Insert `num_newaxis` axes of size 1 at `axis`."""
    if isinstance(axis, Expr):
        return dynamic_shape.DynExpandDims(num_newaxis)(data, axis)
    return static.ExpandDims(axis, num_newaxis)(data)


def squeeze(data: Expr, axis: Any = None) -> Expr:
    """Drop the given axes of size 1, or all of them."""
    axis = plain(axis)
    return dynamic_shape.DynSqueeze()(data, axis) if isinstance(axis, Expr) else static.Squeeze(axis)(data)


def broadcast_to(data: Expr, shape: Any) -> Expr:
    shape = plain(shape)
    return dynamic_shape.DynBroadcastTo()(data, shape) if isinstance(shape, Expr) else static.BroadcastTo(shape)(data)


def tile(data: Expr, reps: Any) -> Expr:
    """Copies of `data` side by side, `reps[i]` of them along each of the last axes."""
    reps = plain(reps)
    return dynamic_shape.DynTile()(data, reps) if isinstance(reps, Expr) else static.Tile(reps)(data)
