"""Broadcasting: each of the sizes that meet on an axis is 1, or the size of the result."""

from collections.abc import Sequence
from functools import reduce

from baton.base.dims.conditions import same
from baton.base.dims.extremes import Extreme, maximum, minimum
from baton.base.dims.indexing import format_shape
from baton.base.dims.polynomials import ANY, Shape, Size, Symbol, substitute, symbols
from baton.base.dims.proving import nonnegative
from baton.base.errors import OpenSizeError, OpError

_MOST_BROADCAST_SYMBOLS = 12  # Any of them may be 1. Compiling for each shape is quicker than reasoning about that.


def broadcast(a: Size, b: Size) -> Size:
    """The larger, except that 0 and 1 give 0. That is `min(larger, larger * smaller)`."""
    if a == b or a is ANY or b is ANY:
        return maximum(a, b)
    (a_large, a_small), (b_large, b_small) = _parts(a), _parts(b)
    large, small = maximum(a_large, b_large), minimum(a_small, b_small)
    return large if _is_positive_with(small, large) else minimum(large, large * small)


def _parts(size: Size) -> tuple[Size, Size]:
    """The largest and the smallest of what `size` is a broadcast of, so that broadcasting it again adds nothing."""
    if isinstance(size, Extreme) and size.kind == "min":
        for large, other in (size.operands, size.operands[::-1]):
            if nonnegative(large) and nonnegative(small := other // large) and large * small == other:
                return large, minimum(small, large)
    return size, size


def _is_positive_with(size: Size, other: Size) -> bool:
    """Whether `size` is known to be at least 1 whenever `other` is."""
    if isinstance(size, Extreme) and size.kind == "min":
        return all(_is_positive_with(part, other) for part in size.operands)
    if isinstance(other, Symbol):
        return nonnegative(substitute(size, {other: other + 1}) - 1)
    return nonnegative(size - 1) or nonnegative(size - other)


def stretches(size: Size, to: Size) -> bool:
    """Whether `size` may be 1 or `to`."""
    if size == 1 or size == to or ANY in (size, to):
        return True
    return same(size, to) if isinstance(size, int) else same((size - 1) * (size - to), 0)


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    if len(distinct := {tuple(shape) for shape in shapes if len(shape)}) == 1:
        return distinct.pop()
    result: list[Size] = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        known = [size for size in sizes if isinstance(size, int)]
        if not known and len(set(sizes)) > 1 and len(set().union(*map(symbols, sizes))) > _MOST_BROADCAST_SYMBOLS:
            raise OpenSizeError(f"more than {_MOST_BROADCAST_SYMBOLS} different symbolic sizes broadcast on one axis")
        size = known[0] if known else reduce(broadcast, sizes or [1])
        if not all(stretches(other, size) for other in sizes):
            listed = " and ".join(map(format_shape, shapes))
            raise OpError(f"the shapes {listed} do not broadcast: they differ on axis {axis}")
        result.append(size)
    return tuple(result)


def broadcast_indices(shape: Sequence[Size], to: Sequence[Size], indices: Sequence[Size]) -> Shape:
    """Where in `shape` the element at `indices` of its broadcast comes from."""
    skip = len(to) - len(shape)
    return tuple(
        index if size == full else 0 if size == 1 else minimum(index, size - 1)
        for size, full, index in zip(shape, to[skip:], indices[skip:], strict=True)
    )
