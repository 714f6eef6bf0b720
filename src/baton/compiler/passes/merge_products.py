"""Merging the products that project one input into heads, such as Q, K and V, so that it is read and rounded once."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from baton.base import dtypes
from baton.compiler.passes.matching import is_call, operands
from baton.ir import Call, Constant, Expr, located, post_order, rebuilt, users_of
from baton.ops.binary import Add
from baton.ops.matmul import BatchMatmul
from baton.ops.quantized_blocks import BlockMatrix, stacked
from baton.ops.shape import Reshape, swap_last_axes
from baton.ops.slicing import crop


@dataclass(frozen=True)
class _Projection:
    product: Call
    weight: Constant | BlockMatrix
    bias: Constant | None
    result: Expr

    @property
    def kind(self) -> Hashable:
        """Equal for weights that can lie side by side."""
        if isinstance(self.weight, Constant):
            return self.weight.value.dtype
        return self.weight.attrs, self.weight.block_size


def _projection(product: Expr, users: dict[Expr, list[Expr]]) -> _Projection | None:
    """Only if the result is just reshaped: any other work is better left in an epilogue of its own."""
    if not isinstance(product, Call) or not isinstance(product.attrs, BatchMatmul):
        return None
    result: Expr = product
    matrix, bias = product.args[1], None
    weight = matrix if isinstance(matrix, Constant) else BlockMatrix.of_transpose(matrix)
    if not weight or matrix.tensor_type.rank != 2 or any(len(users[x]) > 1 for x in (matrix, *matrix.children)):
        return None
    for user in users[product] if len(users[product]) == 1 else ():
        for _, term in operands(user, Add):
            if isinstance(term, Constant) and term.value.shape == matrix.tensor_type.shape[1:]:
                result, bias = user, term
    is_split = users[result] and all(is_call(user, Reshape) for user in users[result])
    return _Projection(product, weight, bias, result) if is_split else None


def _side_by_side(weights: list[Constant | BlockMatrix]) -> Expr:
    if blocks := [each for each in weights if isinstance(each, BlockMatrix)]:
        return swap_last_axes(stacked(blocks))
    return Constant(np.hstack([each.value for each in weights if isinstance(each, Constant)]))


def _merged(group: list[_Projection], data: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each result, and the slice that replaces it."""
    widths = [each.product.args[1].tensor_type.concrete_shape[1] for each in group]
    with located(group[0].product.span):
        whole: Expr = group[0].product.attrs(data, _side_by_side([each.weight for each in group]))
        if any(each.bias for each in group):
            zeros = np.zeros(max(widths), dtypes.to_numpy(whole.tensor_type.dtype))
            biases = [each.bias.value if each.bias else zeros[:n] for each, n in zip(group, widths, strict=True)]
            whole += Constant(np.hstack(biases))
    for each, width, end in zip(group, widths, accumulate(widths), strict=True):
        with located(each.product.span):
            part = crop(whole, -1, end - width, end)
        yield each.result, part


def merge_products(body: Expr) -> Expr:
    """x @ a + p, x @ b + q -> slices of x @ [a, b] + [p, q]"""
    nodes = post_order(body)
    users = users_of(nodes)
    alike: defaultdict[Hashable, list[_Projection]] = defaultdict(list)
    for each in filter(None, (_projection(node, users) for node in nodes)):
        alike[each.product.args[0], each.product.attrs, each.kind].append(each)
    siblings = {each.result: group for group in alike.values() if len(group) > 1 for each in group}
    done: dict[Expr, Expr] = {}
    for node in nodes:
        if node not in siblings:
            done[node] = rebuilt(node, done)
        elif node not in done:
            done.update(_merged(siblings[node], done[siblings[node][0].product.args[0]]))
    return done[body]
