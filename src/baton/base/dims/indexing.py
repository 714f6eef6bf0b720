"""Shapes, and positions in row-major arrays."""

from collections.abc import Iterable, Sequence

from baton.base.dims.polynomials import Shape, Size, product


def flatten(indices: Sequence[Size], shape: Sequence[Size]) -> Size:
    offset: Size = 0
    for index, extent in zip(indices, shape, strict=True):
        offset = offset * extent + index
    return offset


def unflatten(offset: Size, shape: Sequence[Size]) -> Shape:
    indices: list[Size] = []
    outer: Size = 0  # The position among the axes seen so far.
    for axis, extent in enumerate(shape):
        position = outer if extent == 1 else offset // product(shape[axis + 1 :])
        indices.append(position - outer * extent)
        outer = position
    return tuple(indices)


def reshaped(indices: Sequence[Size], old: Sequence[Size], new: Sequence[Size]) -> Shape:
    """Where an element goes in a reshape. Axes that are neither split nor joined keep their index, with no division."""
    result: list[Size] = []
    while old and new:
        tails = {product(new[axis:]): axis for axis in range(len(new)) if new[axis] != 1}
        cuts = ((axis, tails[size]) for axis in reversed(range(len(old))) if (size := product(old[axis:])) in tails)
        before, after = next(cuts, (0, 0))
        result[:0] = unflatten(flatten(indices[before:], old[before:]), new[after:])
        indices, old, new = indices[:before], old[:before], new[:after]
    return (*[0] * len(new), *result)


def is_fixed(shape: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in shape)


def format_shape(shape: Sequence[Size]) -> str:
    return f"[{', '.join(map(str, shape))}]"
