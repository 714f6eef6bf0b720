"""Reductions and running totals. `axis` is one axis, several, or None for all; with `exclude`, it names the others."""

from typing import Any

import numpy as np

from baton.base.errors import TypeCheckError
from baton.ir import Expr, Tuple, const
from baton.ops.einsum import Einsum
from baton.ops.like import CollapseSumTo
from baton.ops.reduction import Variance
from baton.relay.expr import TupleWrapper
from baton.relay.op._building import as_tuple_expr, builder, plain
from baton.relay.op.elementwise import exp, log, sqrt
from baton.relay.op.shape import squeeze

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "collapse_sum_like",
    "collapse_sum_to",
    "cumprod",
    "cumsum",
    "einsum",
    "logsumexp",
    "max",
    "mean",
    "mean_std",
    "mean_variance",
    "min",
    "prod",
    "std",
    "sum",
    "variance",
]

sum = builder("sum")
mean = builder("mean")
prod = builder("prod")
max = builder("max")
min = builder("min")
all = builder("all")
any = builder("any")
argmax = builder("argmax")
argmin = builder("argmin")
collapse_sum_like = builder("collapse_sum_like")
cumsum = builder("cumsum")
cumprod = builder("cumprod")


def collapse_sum_to(data: Expr, shape: Any) -> Expr:
    """Undo a broadcast from `shape`, by adding up the copies."""
    if isinstance(sizes := plain(shape), Expr):
        raise TypeCheckError("collapse_sum_to needs a constant shape; collapse_sum_like takes it from a tensor")
    return CollapseSumTo(sizes)(data, shape if isinstance(shape, Expr) else const(np.array(sizes), "int32"))


def variance(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Expr:
    """The mean square deviation, from `with_mean` if that is given. `unbiased` divides by one less than the count."""
    centre = mean(data, axis, True, exclude) if with_mean is None else with_mean
    return Variance(axis, keepdims, exclude, unbiased)(data, centre)


def std(data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False, unbiased: bool = False) -> Expr:
    """The standard deviation."""
    return sqrt(variance(data, axis, keepdims, exclude, unbiased))


def _drop_reduced(kept: Expr, axis: Any, exclude: bool = False) -> Expr:
    """`squeeze` cannot name axes by exclusion, but a reduction over axes of size 1 does the same."""
    return max(kept, axis, False, exclude) if exclude else squeeze(kept, None if np.size(axis) == 0 else axis)


def mean_variance(
    data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False, unbiased: bool = False
) -> TupleWrapper:
    centre = mean(data, axis, True, exclude)
    spread = variance(data, axis, keepdims, exclude, unbiased, centre)
    return TupleWrapper(Tuple([centre if keepdims else _drop_reduced(centre, axis, exclude), spread]), 2)


def mean_std(data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> TupleWrapper:
    centre, spread = mean_variance(data, axis, keepdims, exclude).astuple().children
    return TupleWrapper(Tuple([centre, sqrt(spread)]), 2)


def logsumexp(data: Expr, axis: Any = None, keepdims: bool = False) -> Expr:
    """`log(sum(exp(data)))`, shifted by the maximum so that it does not overflow."""
    peak = max(data, axis, True)
    result = log(sum(exp(data - peak), axis, True)) + peak
    return result if keepdims else _drop_reduced(result, axis)


def einsum(data: Any, equation: str) -> Expr:
    """As in NumPy: `equation` names the axes of each tensor, and those that the result lacks are summed over."""
    return Einsum(equation)(as_tuple_expr(data))
