"""The sides of a padding, however it is spelled."""

from collections.abc import Sequence

from baton.base.errors import OpError
from baton.ops.window import both_sides

Padding = int | str | Sequence[int]


def sides_of(padding: Padding, kernel: Sequence[int], rank: int) -> tuple[int, ...]:
    if padding == "SAME":
        return (*(size // 2 for size in kernel), *((size - 1) // 2 for size in kernel))
    if isinstance(padding, str) and padding != "VALID":
        raise OpError(f"padding is SAME, VALID or sizes, not {padding!r}")
    given = 0 if isinstance(padding, str) else padding if isinstance(padding, int) else tuple(padding)
    return tuple(map(int, both_sides(given, rank)))


def get_pad_tuple1d(padding: Padding, kernel: Sequence[int]) -> tuple[int, ...]:
    return sides_of(padding, kernel, 1)


def get_pad_tuple(padding: Padding, kernel: Sequence[int]) -> tuple[int, ...]:
    """Top, left, bottom and right."""
    return sides_of(padding, kernel, 2)


def get_pad_tuple3d(padding: Padding, kernel: Sequence[int]) -> tuple[int, ...]:
    return sides_of(padding, kernel, 3)
