"""Operators that treat each element by where it lies."""

from typing import Any

from baton.ir import Expr
from baton.ops import masking
from baton.relay.op._building import as_expr, builder

__all__ = ["matrix_set_diag", "reverse_sequence", "sequence_mask", "trilu"]

sequence_mask = builder("sequence_mask")
reverse_sequence = builder("reverse_sequence")


def trilu(data: Expr, k: Any, upper: bool = True) -> Expr:
    """Keep what is on or above diagonal `k` of each matrix (on or below it, unless `upper`), and zero the rest."""
    return masking.Trilu(upper)(data, as_expr(k, "int32"))


def matrix_set_diag(data: Expr, diagonal: Expr, k: Any = 0, align: str = "RIGHT_LEFT") -> Expr:
    """Replace diagonal `k` of each matrix, or the diagonals from `k[0]` to `k[1]`.

    `align` says at which end of its row of `diagonal` a short diagonal stands: first those above the main one.
    """
    return masking.MatrixSetDiag.of_band(k, align)(data, diagonal)
