"""`tvm.topi.utils`."""

from collections.abc import Iterable

from baton.dims import Dim, Size


def get_const_int(expr: int) -> int:
    return int(expr)


def get_const_tuple(in_tuple: Iterable[Size]) -> tuple[Size, ...]:
    return tuple(size if isinstance(size, Dim) else int(size) for size in in_tuple)
