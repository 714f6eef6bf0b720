"""Shapes, and positions in row-major arrays."""

from collections.abc import Iterable, Sequence

from baton.base.dims.algebra import Shape, Size, product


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


def is_fixed(shape: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in shape)


def format_shape(shape: Sequence[Size]) -> str:
    return f"[{', '.join(map(str, shape))}]"
