"""Padding in the spelling that the operators store: the amounts before each spatial axis, and then those after."""

from collections.abc import Sequence

from baton.base.errors import OpError
from baton.ops.window import both_sides

__all__ = ["get_pad_tuple1d", "get_pad_tuple2d", "get_pad_tuple3d"]

Padding = int | Sequence[int]


def _sides(padding: Padding, rank: int) -> tuple[int, ...]:
    sides: tuple[int, ...] = both_sides(tuple(padding) if isinstance(padding, Sequence) else padding, rank)
    if isinstance(padding, str) or len(sides) != 2 * rank:
        raise OpError(f"padding is {padding!r}, and must be one size, or {rank}, or {2 * rank}")
    return sides


def get_pad_tuple1d(padding: Padding) -> tuple[int, ...]:
    """Left and right."""
    return _sides(padding, 1)


def get_pad_tuple2d(padding: Padding) -> tuple[int, ...]:
    """Top, left, bottom and right."""
    return _sides(padding, 2)


def get_pad_tuple3d(padding: Padding) -> tuple[int, ...]:
    """Front, top, left, back, bottom and right."""
    return _sides(padding, 3)
