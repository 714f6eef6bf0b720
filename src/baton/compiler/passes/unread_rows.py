"""Computing only the rows that are read, as where a classifier takes the first token and a decoder the last.

    (norm(x) @ w + x)[:, :1]  ->  norm(x[:, :1]) @ w + x[:, :1]

From the outputs back, a node takes over the slice that all of its users want.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from baton.base import dims
from baton.base.dims import Size
from baton.compiler.kernels.estimates import estimate
from baton.compiler.passes.matching import is_call, scalar
from baton.compiler.passes.simplify import permutation
from baton.ir import Call, Constant, Expr, located, post_order, rebuilt
from baton.ops.attention import Attention
from baton.ops.base import axes_of
from baton.ops.elementwise import Elementwise
from baton.ops.indexing import Take
from baton.ops.matmul import BatchMatmul
from baton.ops.normalization import Standardize
from baton.ops.shape import Reshape, Transpose, reshape
from baton.ops.slicing import ENDLESS, StridedSlice, slice_axis


@dataclass(frozen=True)
class _Slice:
    axis: int  # From the end, as broadcasting counts.
    begin: Size
    end: Size

    def of(self, x: Expr) -> Expr:
        return slice_axis(x, x.tensor_type.rank + self.axis, self.begin, self.end)


def _selection(node: Expr) -> _Slice | None:
    """The small part of its first operand that `node` reads."""
    if not isinstance(node, Call) or not isinstance(node.attrs, Take | StridedSlice):
        return None
    attrs, shape = node.attrs, node.args[0].tensor_type.shape
    if isinstance(attrs, Take):
        if attrs.axis is None or attrs.batch_dims or (index := scalar(node.args[1])) is None:
            return None
        axis, size = attrs.axis % len(shape) - len(shape), shape[attrs.axis]
        if index == -1 and attrs.mode != "clip":
            return _Slice(axis, -1, ENDLESS)
        return _Slice(axis, index, index + 1) if index == 0 or (isinstance(size, int) and 0 < index < size) else None
    cut = [(axis, each) for axis, each in enumerate(attrs.ranges(shape)) if each != (0, 1, shape[axis])]
    if len(cut) != 1 or estimate(node.tensor_type.size) * 2 > estimate(dims.product(shape)):
        return None
    [(axis, (start, step, length))] = cut
    found = _Slice(axis - len(shape), start, start + length)
    if not isinstance(shape[axis], int) and len(attrs.begin) == len(attrs.end) == 1:
        found = _Slice(found.axis, *attrs.begin, *attrs.end)
    is_same = attrs.slice_mode == "end" and found.of(node.args[0]).checked_type == node.checked_type
    return found if step == 1 and is_same else None


def _needs(call: Call, wanted: _Slice) -> list[_Slice | None] | None:
    """What each operand has to give for a slice of the result, where None is all of it."""
    shape, axis = call.tensor_type.shape, wanted.axis

    def unless_broadcast(x: Expr) -> _Slice | None:
        return wanted if x.tensor_type.rank >= -axis and x.tensor_type.shape[axis] != 1 else None

    if shape[axis] == 1:
        return None
    match call.attrs:
        case Elementwise() if all(
            x.tensor_type.shape[axis] == shape[axis] for x in filter(unless_broadcast, call.args)
        ):
            return list(map(unless_broadcast, call.args))
        case Standardize(axes=axes) if axis % len(shape) not in axes_of(axes, len(shape)):
            return [wanted]
        case BatchMatmul() if axis == -2:
            return [wanted, None]
        case Attention() if axis == -2:
            return [wanted, None, None, unless_broadcast(call.args[3])]
        case Transpose():
            return [replace(wanted, axis=permutation(call)[axis] - len(shape))]
        case Reshape():
            source, inner = call.args[0].tensor_type.shape, dims.product(shape[axis:])
            for place in range(-len(source), 0):
                if (source[place], dims.product(source[place:])) == (shape[axis], inner):
                    return [replace(wanted, axis=place)]
    return None


def drop_unread_rows(body: Expr) -> Expr:
    nodes = post_order(body)
    wishes: defaultdict[Expr, set[_Slice | None]] = defaultdict(set)
    sliced: dict[Expr, _Slice] = {}
    needs: dict[Expr, list[_Slice | None]] = {}
    for node in reversed(nodes):
        wanted = wishes[node].pop() if len(wishes[node]) == 1 else None
        if wanted and isinstance(node, Call) and (found := _needs(node, wanted)):
            sliced[node], needs[node] = wanted, found
        elif selection := _selection(node):
            needs[node] = [selection, *[None] * len(node.children[1:])]
        for child, need in zip(node.children, needs.get(node) or [None] * len(node.children), strict=True):
            wishes[child].add(need)
    if not any(is_call(node, BatchMatmul) for node in sliced):
        return body
    done: dict[Expr, Expr] = {}
    for node in nodes:
        if node not in sliced and (node not in needs or node.children[0] not in sliced):
            done[node] = rebuilt(node, done)
            continue
        with located(node.span):
            pairs = zip(node.children, needs[node], strict=True)
            args = [need.of(done[x]) if need and x not in sliced else done[x] for x, need in pairs]
            if node not in sliced:
                zero = [Constant(np.zeros_like(x.value)) for x in args[1:] if isinstance(x, Constant)]
                done[node] = node.with_children([args[0], *zero]) if zero else args[0]
            elif is_call(node, Reshape):
                done[node] = reshape(args[0], sliced[node].of(node).tensor_type.shape)
            else:
                done[node] = node.with_children(args)
    return done[body]
