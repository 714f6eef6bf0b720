"""Padding, upsampling, and moving between space and depth or batch."""

from typing import Any

from baton.ir import Expr
from baton.ops.padding import Pad
from baton.relay.op._building import as_expr, plain

__all__ = ["pad"]


def pad(data: Expr, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Expr:
    return Pad(plain(pad_width), pad_mode)(data, as_expr(pad_value))
