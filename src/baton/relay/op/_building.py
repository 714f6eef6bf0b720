"""What the functions that build operators share."""

from collections.abc import Callable
from typing import Any

import numpy as np

import baton.ops  # noqa: F401  Registers the operators.
from baton import ir
from baton.ir import Expr


def builder(name: str) -> Callable[..., Expr]:
    """The function that follows from an operator's definition: its inputs, and then its attributes."""
    return ir.Op.get(name).build


def as_expr(value: Any, dtype: str | None = None) -> Expr:
    """An input that may also be given as a number or an array."""
    return value if isinstance(value, Expr) else ir.const(value, dtype)


def plain(value: Any) -> Any:
    """A constant as the Python value that an attribute takes. Any other expression is known only at run time."""
    return np.asarray(value.value).tolist() if isinstance(value, ir.Constant) else value


def as_tuple_expr(data: Any) -> Expr:
    """An input that is a tuple, and may also be given as a list of tensors or as an operator's several results."""
    return data if isinstance(data, Expr) else ir.Tuple(data)
