"""How much rounding a compile may trade for speed."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from baton.base.errors import ArgumentError

# Strictest first. "exact" rounds like the plain sum, "float32" adds Winograd's algorithms, and "fast" 16-bit products.
Precision = Literal["exact", "float32", "fast"]

FAST_TOLERANCE = 1e-2  # Of the largest value of a result.


def precision_of(exact: bool = False, precision: object = "float32") -> Precision:
    """What the public arguments of these names ask for together."""
    if precision == "float32":
        return "exact" if exact else "float32"
    if precision != "fast":
        raise ArgumentError(f'precision is "float32" or "fast", not {precision!r}')
    if exact:
        raise ArgumentError('exact rules out the 16-bit products of the precision "fast"; ask for only one of them')
    return "fast"


def as_keywords(precision: Precision) -> dict[str, Any]:
    """The public arguments that ask for it. Files store it so too."""
    return {"exact": precision == "exact", "precision": "fast" if precision == "fast" else "float32"}


def stored_precision(stored: Mapping[str, Any]) -> Precision:
    return precision_of(stored["exact"], stored.get("precision", "float32"))


def allows(asked: Precision, needed: Precision) -> bool:
    """Whether a compile with `asked` may use what is only as precise as `needed`."""
    order = get_args(Precision)
    return order.index(needed) <= order.index(asked)
