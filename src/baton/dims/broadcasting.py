"""The size that two sizes broadcast to, each of which is 1 or that size."""

from baton.dims.algebra import ANY, Extreme, Size, Symbol, maximum, minimum, nonnegative, substitute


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
