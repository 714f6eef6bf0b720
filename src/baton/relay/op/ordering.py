"""Sorting and searching."""

from baton.base.dims import Size
from baton.ir import Expr
from baton.ops.ordering import DynTopK, TopK, Unique
from baton.relay.expr import TupleWrapper
from baton.relay.op._building import builder

__all__ = ["argsort", "searchsorted", "sort", "topk", "unique"]

sort = builder("sort")
argsort = builder("argsort")
searchsorted = builder("searchsorted")


def topk(
    data: Expr,
    k: Size | Expr = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Expr | TupleWrapper:
    """The `k` largest elements along `axis` in order ("values"), their positions ("indices"), or "both"."""
    if isinstance(k, Expr):
        dynamic = DynTopK(axis, ret_type, is_ascend, dtype)
        result = dynamic.fixed(data, k) or dynamic(data, k)
    else:
        result = TopK(k, axis, ret_type, is_ascend, dtype)(data)
    return TupleWrapper(result, 2) if ret_type == "both" else result


def unique(data: Expr, is_sorted: bool = True, return_counts: bool = False) -> TupleWrapper:
    """The distinct values, where each first occurs, which of them each element is, and their number.

    With `return_counts`, their counts follow. The results are as long as `data`, whatever the number.
    """
    return TupleWrapper(Unique(is_sorted, return_counts)(data), 5 if return_counts else 4)
