"""Operators that combine or rank the elements along an axis."""

import math

from baton.frontends.tflite import fractions
from baton.frontends.tflite.registry import EncodedTensor, Node, converts
from baton.frontends.tflite.scaling import rescaled, stored
from baton.ir import Expr
from baton.ops import reduction
from baton.ops.base import axis_of, fields_of
from baton.ops.ordering import TopK
from baton.ops.qnn.rounding import fixed_point
from baton.ops.scan import CumSum
from baton.ops.slicing import Reverse, crop

_REDUCTIONS: dict[str, type[reduction.Reduction]] = {
    "MEAN": reduction.Mean,
    "REDUCE_ALL": reduction.All,
    "REDUCE_ANY": reduction.AnyTrue,
    "REDUCE_MAX": reduction.Max,
    "REDUCE_MIN": reduction.Min,
    "REDUCE_PROD": reduction.Prod,
    "SUM": reduction.Sum,
}


@converts(*_REDUCTIONS)
def reduce(node: Node, x: EncodedTensor, axes: EncodedTensor) -> Expr:
    chosen = tuple(sorted({axis_of(axis, len(x.shape)) for axis in node.integers(axes, "axes")} if x.shape else ()))

    def over(kind: type[reduction.Reduction], data: Expr) -> Expr:
        return kind(chosen, bool(node.options["keep_dims"]))(data) if chosen else data

    if not x.is_quantized or node.operator not in ("MEAN", "SUM"):
        return over(_REDUCTIONS[node.operator], x.plain if node.operator == "REDUCE_PROD" else x.like(node.result))
    x.require_narrow()
    count, ratio = math.prod(x.shape[axis] for axis in chosen), x.step / node.result.step
    total = over(reduction.Sum, x.expr.astype("int32")) - count * x.zero
    if node.operator == "SUM" or count == 0:
        return rescaled(total, ratio, node.result)
    # The count goes into the multiplier, which is not normalized again.
    multiplier, shift = map(int, fixed_point(ratio))
    room = min(count.bit_length() - 1, 31 + shift)
    scaled = fractions.product(fractions.left(total, max(shift - room, 0)), (multiplier << room) // count)
    return stored(fractions.halved(scaled, max(room - shift, 0)), node.result)


@converts("ARG_MAX", "ARG_MIN")
def best_position(node: Node, x: EncodedTensor, axis: EncodedTensor) -> Expr:
    find = reduction.ArgMax if node.operator == "ARG_MAX" else reduction.ArgMin
    return find(tuple(node.integers(axis, "axis")), dtype=node.result.dtype)(x.expr)


@converts("TOPK_V2")
def top_k(node: Node, x: EncodedTensor, k: EncodedTensor) -> list[Expr]:
    [count] = node.integers(k, "k")
    ranked = TopK(count, dtype=node.operation.outputs[1].dtype)(x.expr)
    return [crop(part, len(x.shape) - 1, 0, count) for part in fields_of(ranked)]  # To TopK, a count of 0 means all.


@converts("CUMSUM")
def cumulative_sum(node: Node, x: EncodedTensor, axis: EncodedTensor) -> Expr:
    [along] = node.integers(axis, "axis")
    total, reverse = CumSum(along, exclusive=bool(node.options["exclusive"])), Reverse(along)
    return reverse(total(reverse(x.plain))) if node.options["reverse"] else total(x.plain)
