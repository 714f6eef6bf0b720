"""Converters for ATen's reductions, scans, softmax and sorting."""

import math
from collections.abc import Sequence
from typing import Any

from baton.base import dims
from baton.base.dims import Size
from baton.frontends.torch.guards import asserting
from baton.frontends.torch.indexing import at_least_vector, from_front, restored
from baton.frontends.torch.registry import Node, Value, converts, like, number, tensor
from baton.frontends.torch.tensors import at_least, counting, narrow
from baton.ir import Expr, TupleGetItem, const
from baton.ops import activation, binary, dynamic, ordering, reduction, scan, unary
from baton.ops.base import axes_of
from baton.ops.indexing import Gather, Take
from baton.ops.near_zero import Log1p
from baton.ops.shape import ExpandDims, reshape

Axes = int | Sequence[int] | None
_REDUCTIONS = {
    "sum": reduction.Sum,
    "mean": reduction.Mean,
    "prod": reduction.Prod,
    "amax": reduction.Max,
    "max": reduction.Max,
    "amin": reduction.Min,
    "min": reduction.Min,
    "any": reduction.AnyTrue,
    "all": reduction.All,
}


def _over(x: Expr, dim: Axes, keepdim: bool) -> tuple[Expr, tuple[int, ...], bool]:
    """No axis stands for all. A tensor without axes is given one, which the reduction takes away."""
    if not (rank := x.tensor_type.rank):
        return reshape(x, (1,)), (0,), False
    return x, axes_of([dim] if isinstance(dim, int) else dim or range(rank), rank), keepdim


def _not_empty(x: Expr, axes: Sequence[int]) -> Expr:
    for axis in axes:
        if (length := x.tensor_type.shape[axis]) is dims.ANY:
            x = asserting(dynamic.size_of(x, axis) > 0, "an empty tensor has no largest or smallest element")(x)
        x = at_least(x, length, 1)
    return x


def _ordered(x: Expr) -> Expr:
    return x.astype("uint8") if x.tensor_type.dtype == "bool" else x


@converts("sum mean prod amax amin any all max.default min.default")
def reduce(node: Node, x: Expr, dim: Axes = None, keepdim: bool = False) -> Expr:
    if node.name in ("any", "all"):
        x = tensor(x, "bool")
        if isinstance(dim, Sequence) and not dim:
            return x
    else:
        x = tensor(x, node.dtype)
    x, axes, keep = _over(x, dim, keepdim)
    x = _not_empty(x, axes) if node.name.endswith(("max", "min")) else x
    return _REDUCTIONS[node.name](axes, keep)(_ordered(x) if node.name in ("sum", "prod") else x)


@converts("argmax argmin")
def position(node: Node, x: Expr, dim: int | None, keepdim: bool) -> Expr:
    x, axes, keep = _over(x, dim, keepdim)
    x = _not_empty(x, axes)
    return (reduction.ArgMax if node.name.endswith("max") else reduction.ArgMin)(axes, keep, dtype="int64")(_ordered(x))


@converts("max.dim min.dim")
def extreme(node: Node, x: Expr, dim: int, keepdim: bool) -> list[Expr]:
    return [reduce(node, x, dim, keepdim), position(node, x, dim, keepdim)]


@converts("var std var_mean std_mean")
def variance(
    node: Node, x: Expr, dim: Axes = None, correction: Value | None = None, unbiased: bool = True, keepdim: bool = False
) -> list[Expr]:
    """In float64, as in PyTorch: the squares may be too large or too small for the type of the result."""
    x, axes, keep = _over(tensor(x, "float64"), dim, keepdim)
    centered = x - reduction.Mean(axes, True)(x)
    count = math.prod((like(dynamic.size_of(x, axis), x) for axis in axes), start=like(1, x))
    freedom = binary.Maximum()(count - like(int(unbiased) if correction is None else correction, x), like(0, x))
    spread = reduction.Sum(axes, keep)(centered * centered) / freedom
    return [_root(spread) if node.name.startswith("std") else spread, reduction.Mean(axes, keep)(x)]


def _root(squares: Expr) -> Expr:
    """As in PyTorch, a length of zero has the gradient zero."""
    return binary.Where()(binary.is_zero(squares), like(0, squares), unary.Sqrt()(squares))


def _norm(x: Expr, order: float, axes: tuple[int, ...], keep: bool) -> Expr:
    total, magnitude = reduction.Sum(axes, keep), unary.Abs()(x)
    if math.isinf(order):
        return (reduction.Max if order > 0 else reduction.Min)(axes, keep)(magnitude)
    if order in (0, 1):
        return total(magnitude if order else like(binary.NotEqual()(x, like(0, x)), x))
    if order == 2:
        return _root(total(x * x))
    return binary.Power()(total(binary.Power()(magnitude, like(order, x))), like(1 / order, x))


@converts("linalg_vector_norm")
def vector_norm(node: Node, x: Expr, ord: Value, dim: Axes, keepdim: bool) -> Expr:
    x, axes, keep = _over(node.wide(x), dim, keepdim)
    return _norm(x, number(ord, "order"), axes, keep)


@converts("_cdist_forward")
def distances(node: Node, x1: Expr, x2: Expr, p: float, compute_mode: int | None) -> Expr:
    return _norm(ExpandDims(-2)(node.wide(x1)) - ExpandDims(-3)(node.wide(x2)), p, (-1,), False)


@converts("_pdist_forward")
def distances_within(node: Node, x: Expr, p: float) -> Expr:
    count = number(x.tensor_type.shape[0], "number of rows")
    pairs = [row * count + column for row in range(count) for column in range(row + 1, count)]
    return Take()(distances(node, x, x, p, None), const(pairs, "int64"))


@converts("softmax _softmax log_softmax _log_softmax")
def softmax(node: Node, x: Expr, dim: int, half_to_float: bool = False) -> Expr:
    kind = activation.LogSoftmax if "log" in node.name else activation.Softmax
    return restored(node, kind(dim)(at_least_vector(tensor(x, node.dtype))))


@converts("cumsum cumprod logcumsumexp")
def running(node: Node, x: Expr, dim: int) -> Expr:
    kind = {"cumsum": scan.CumSum, "cumprod": scan.CumProd, "logcumsumexp": scan.LogCumSumExp}[node.name]
    return restored(node, kind(dim)(at_least_vector(node.wide(tensor(x, node.dtype)))))


@converts("sort")
def sort(node: Node, x: Expr, dim: int, descending: bool, stable: bool | None = None) -> list[Expr]:
    """Baton's order is always stable."""
    x = at_least_vector(x)
    order = ordering.ArgSort(dim, not descending, "int64")(_ordered(x))
    return [restored(node, result) for result in (Gather(dim)(x, order), order)]


@converts("median")
def median(node: Node, x: Expr, dim: int | None = None, keepdim: bool = False) -> list[Expr]:
    """The lower of the middle two, or NaN if there is one. Sorting puts those last."""
    x, axis = (reshape(x, (x.tensor_type.size,)), 0) if dim is None or not x.tensor_type.rank else (x, dim)
    order, last = ordering.ArgSort(axis, True, "int64")(_ordered(x)), x.tensor_type.shape[axis] - 1
    middle, top = (narrow(order, axis, place, 1) for place in (last // 2, last))
    largest = Gather(axis)(x, top)
    chosen = binary.Where()(binary.Equal()(largest, largest), middle, top)
    return [reshape(result, node.shape) for result in (Gather(axis)(x, chosen), chosen)]


@converts("topk")
def top_k(node: Node, x: Expr, k: Size | Expr, dim: int, largest: bool, sorted: bool) -> list[Expr]:
    x = at_least_vector(x)
    if isinstance(k, int) and k > 0:  # Relay takes 0 to mean all.
        both = ordering.TopK(k, dim, "both", not largest, "int64")(x)
        return [restored(node, TupleGetItem(both, position)) for position in (0, 1)]
    first = Take(dim, mode="fast")(ordering.ArgSort(dim, not largest, "int64")(x), counting(k))
    return [restored(node, result) for result in (Gather(dim)(x, first), first)]


@converts("searchsorted")
def search(
    node: Node, sequence: Expr, self: Value, out_int32: bool, right: bool, side: str | None, sorter: Any
) -> Expr:
    sequence, values = node.promoted(sequence if sorter is None else Gather(-1)(sequence, from_front(sorter)), self)
    return ordering.SearchSorted(right or side == "right", node.dtype)(sequence, values)


def _probabilities(x: Expr, role: str) -> Expr:
    inside = reduction.All()(binary.LogicalAnd()(x >= 0, x <= 1))
    return asserting(inside, f"the {role} of binary_cross_entropy must lie between 0 and 1")(x)


@converts("binary_cross_entropy")
def binary_cross_entropy(node: Node, x: Expr, target: Expr, weight: Expr | None, reduction: int) -> Expr:
    """`reduction` counts through none, mean and sum. Each logarithm stops at -100."""
    x, target = _probabilities(node.wide(x), "input"), _probabilities(node.wide(target), "target")
    yes, no = (binary.Maximum()(logarithm, like(-100, x)) for logarithm in (unary.Log()(x), Log1p()(-x)))
    losses = (target - 1) * no - target * yes
    losses = losses if weight is None else losses * node.wide(weight)
    return _REDUCTIONS["mean" if reduction == 1 else "sum"]()(losses) if reduction else losses
