"""Converters for ONNX's reductions, running totals and softmax."""

from collections.abc import Callable

from baton.base import dims, dtypes
from baton.base.errors import OpError
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr
from baton.ops import activation, binary, reduction, scan, unary
from baton.ops.base import as_type, axis_of
from baton.ops.creation import size_value
from baton.ops.dynamic import positions
from baton.ops.shape import reshape
from baton.ops.slicing import Reverse

Axes = tuple[int, ...] | None


def _log_sum_exp(x: Expr, axes: Axes, keep: bool) -> Expr:
    top = reduction.Max(axes, True)(x)
    shift = binary.Where()(unary.IsFinite()(top), top, like(0, x))
    total = unary.Log()(reduction.Sum(axes, keep)(unary.Exp()(x - shift)))
    return total + reshape(shift, total.tensor_type.shape)


def _mean(x: Expr, axes: Axes, keep: bool) -> Expr:
    """64-bit integers are divided first, since their sum may not fit: that of six times in nanoseconds does not."""
    total, dtype = reduction.Sum(axes, keep), x.tensor_type.dtype
    if dtype not in ("int64", "uint64"):
        return reduction.Mean(axes, keep)(x)
    count = size_value(dims.maximum(total.count(x.tensor_type.shape), 1), dtype)
    rest = total(binary.FloorMod()(x, count))
    floor = total(binary.FloorDivide()(x, count)) + rest / count
    return floor + binary.LogicalAnd()(floor < 0, rest % count > 0).astype(dtype)


_REDUCTIONS: dict[str, Callable[[Expr, Axes, bool], Expr]] = {
    "ReduceSum": lambda x, *how: reduction.Sum(*how)(x),
    "ReduceMean": _mean,
    "ReduceProd": lambda x, *how: reduction.Prod(*how)(x),
    "ReduceMax": lambda x, *how: reduction.Max(*how)(x),
    "ReduceMin": lambda x, *how: reduction.Min(*how)(x),
    "ReduceL1": lambda x, *how: reduction.Sum(*how)(unary.Abs()(x)),
    "ReduceL2": lambda x, *how: lp_norm(x, 2, reduction.Sum(*how)),
    "ReduceSumSquare": lambda x, *how: reduction.Sum(*how)(x * x),
    "ReduceLogSum": lambda x, *how: unary.Log()(reduction.Sum(*how)(x)),
    "ReduceLogSumExp": _log_sum_exp,
}
# These take integers too, and their sums can overflow half precision when their results do not.
_LOGARITHMS = ("ReduceLogSum", "ReduceLogSumExp")


@converts(*_REDUCTIONS)
def reduce(
    node: Node,
    x: Expr,
    listed: Expr | None = None,
    *,
    axes: Axes = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Expr:
    """The axes moved from an attribute to an input, in opset 13 for ReduceSum and in 18 for the others."""
    axes = axes if listed is None else node.integers(listed, "axes")
    dtype = x.tensor_type.dtype
    if node.op_type in _LOGARITHMS:
        x = as_type(x, dtypes.accumulator(dtype) if dtype in dtypes.FLOATS else "float64")
    if noop_with_empty_axes and not axes:  # An axis of size 1 stands for none.
        x, axes, keepdims = reshape(x, (*x.tensor_type.shape, 1)), (-1,), 0
    return as_type(_REDUCTIONS[node.op_type](x, axes or None, bool(keepdims)), dtype)


@converts("ArgMax", "ArgMin")
def arg_extreme(node: Node, x: Expr, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Expr:
    find = reduction.ArgMax if node.op_type == "ArgMax" else reduction.ArgMin
    return find((axis,), bool(keepdims), select_last_index=bool(select_last_index), dtype="int64")(x)


def lp_norm(x: Expr, p: int, total: Callable[[Expr], Expr]) -> Expr:
    """The `p`-th root of the `total` of the `p`-th powers, which can be far outside the range of float32."""
    if p < 1:
        raise OpError(f"p is {p}, and must be at least 1")
    sizes: Expr = unary.Abs()(as_type(x, "float64" if p > 1 else dtypes.accumulator(x.tensor_type.dtype)))
    if p <= 2:
        norm = total(sizes) if p == 1 else unary.Sqrt()(total(sizes * sizes))
    else:
        norm = binary.Power()(total(binary.Power()(sizes, like(p, sizes))), like(1 / p, sizes))
    return as_type(norm, x.tensor_type.dtype)


@converts("CumSum", since=11)
@converts("CumProd", since=26)
def running_total(node: Node, x: Expr, along: Expr, *, exclusive: int = 0, reverse: int = 0) -> Expr:
    [axis] = node.integers(along, "axis")
    run = (scan.CumSum if node.op_type == "CumSum" else scan.CumProd)(axis, exclusive=bool(exclusive))
    return Reverse(axis)(run(Reverse(axis)(x))) if reverse else run(x)


@converts("LogCumSumExp", since=29)
def log_cum_sum_exp(node: Node, x: Expr, *, axis: int = 0) -> Expr:
    return scan.LogCumSumExp(axis)(x)


@converts("Softmax", "LogSoftmax", "Hardmax", since=13)
def softmax(node: Node, x: Expr, *, axis: int = -1) -> Expr:
    if node.op_type == "Hardmax":
        best = reduction.ArgMax((axis,), keepdims=True, dtype="int64")(x)
        return binary.Equal()(positions(x, axis), best).astype(x.tensor_type.dtype)
    return (activation.Softmax if node.op_type == "Softmax" else activation.LogSoftmax)(axis)(x)


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax_over_trailing_axes(node: Node, x: Expr, *, axis: int = 1) -> Expr:
    return reshape(softmax(node, merge_trailing_axes(x, axis)), x.tensor_type.shape)


def merge_trailing_axes(x: Expr, axis: int) -> Expr:
    shape, axis = x.tensor_type.shape, axis_of(axis, x.tensor_type.rank)
    return reshape(x, (*shape[:axis], dims.product(shape[axis:])))
