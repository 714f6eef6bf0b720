"""Making operands of the attributes in which many calls differ, so that those calls share a kernel."""

from collections import defaultdict
from collections.abc import Hashable

from baton import ir
from baton.base import dims
from baton.compiler.passes.matching import REGROUPABLE
from baton.ir import Attrs, Call, Expr, Rules, const, rewrite, rule
from baton.ops.activation import Clip
from baton.ops.binary import Maximum, Minimum
from baton.ops.columns import slice_at
from baton.ops.slicing import StridedSlice

_MOST_VARIANTS = 16


def plain_cut(call: Call) -> tuple[int, int, int] | None:
    """The axis, start and length of a slice that takes a fixed run of elements along one axis."""
    shape = call.args[0].tensor_type.shape
    match [(axis, *cut) for axis, cut in enumerate(call.attrs.ranges(shape)) if cut != (0, 1, shape[axis])]:
        case [(axis, int(start), 1, int(length))] if length and dims.nonnegative(shape[axis] - start - length):
            return axis, start, length
    return None


def _family(call: Call) -> Hashable:
    return call.op, call.args[0].checked_type


def lift_attributes(body: Expr) -> Expr:
    variants: defaultdict[Hashable, set[Attrs]] = defaultdict(set)
    for node in ir.post_order(body):
        if isinstance(node, Call) and isinstance(node.attrs, StridedSlice | Clip):
            variants[_family(node)].add(node.attrs)
    varied = {family for family, attributes in variants.items() if len(attributes) > _MOST_VARIANTS}

    @rule(StridedSlice)
    def lift_start(call: Call) -> Expr | None:
        """x[3:5] -> slice_at(x, 3, length=2)"""
        return slice_at(call.args[0], *cut) if _family(call) in varied and (cut := plain_cut(call)) else None

    @rule(Clip)
    def lift_bounds(call: Call) -> Expr | None:
        """clip(x, low, high) -> minimum(maximum(x, low), high)"""
        if _family(call) not in varied or (dtype := call.tensor_type.dtype) not in REGROUPABLE:
            return None
        return Minimum()(Maximum()(call.args[0], const(call.attrs.a_min, dtype)), const(call.attrs.a_max, dtype))

    return rewrite(body, Rules(lift_start, lift_bounds)) if varied else body
