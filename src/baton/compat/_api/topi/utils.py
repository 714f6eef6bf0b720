"""`tvm.topi.utils`."""

import re
from collections.abc import Iterable

from baton.dims import Dim, Size


def get_const_int(expr: int) -> int:
    return int(expr)


def get_const_tuple(in_tuple: Iterable[Size]) -> tuple[Size, ...]:
    return tuple(size if isinstance(size, Dim) else int(size) for size in in_tuple)


def nchw_pack_layout(layout_info: str) -> bool:
    """Whether both the batch and the channels are split, as in NCHW1n16c."""
    return bool(re.fullmatch(r"NCHW\d+n\d+c", layout_info))


def nchw_xc_layout(layout_info: str) -> bool:
    return bool(re.fullmatch(r"NCHW\d+c", layout_info))
