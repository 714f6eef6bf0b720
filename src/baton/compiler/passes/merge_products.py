"""Merging the products that project one input into heads, such as Q, K and V, so that it is read and rounded once."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from baton.base import dtypes
from baton.compiler.passes.matching import is_call, operands
from baton.ir import Call, Constant, Expr, located, post_order
from baton.ops.binary import Add
from baton.ops.matmul import BatchMatmul
from baton.ops.shape import Reshape
from baton.ops.slicing import crop


@dataclass(frozen=True)
class _Projection:
    product: Call
    weight: Constant
    bias: Constant | None
    result: Expr


def _projection(product: Expr, users: dict[Expr, list[Expr]]) -> _Projection | None:
    """Only if the result is just reshaped: any other work is better left in an epilogue of its own."""
    if not isinstance(product, Call) or not isinstance(product.attrs, BatchMatmul):
        return None
    result: Expr = product
    weight, bias = product.args[1], None
    if not isinstance(weight, Constant) or weight.value.ndim != 2 or len(users[weight]) > 1:
        return None
    for user in users[product] if len(users[product]) == 1 else ():
        for _, term in operands(user, Add):
            if isinstance(term, Constant) and term.value.shape == weight.value.shape[1:]:
                result, bias = user, term
    is_split = users[result] and all(is_call(user, Reshape) for user in users[result])
    return _Projection(product, weight, bias, result) if is_split else None


def _merged(group: list[_Projection], data: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each result, and the slice that replaces it."""
    widths = [each.weight.value.shape[1] for each in group]
    with located(group[0].product.span):
        whole: Expr = group[0].product.attrs(data, Constant(np.hstack([each.weight.value for each in group])))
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
    users: defaultdict[Expr, list[Expr]] = defaultdict(list)
    for node in nodes:
        for child in node.children:
            users[child].append(node)
    alike: defaultdict[Hashable, list[_Projection]] = defaultdict(list)
    for each in filter(None, (_projection(node, users) for node in nodes)):
        alike[each.product.args[0], each.product.attrs, each.weight.value.dtype].append(each)
    siblings = {each.result: group for group in alike.values() if len(group) > 1 for each in group}
    done: dict[Expr, Expr] = {}
    for node in nodes:
        if node not in siblings:
            done[node] = node.with_children([done[child] for child in node.children])
        elif node not in done:
            done.update(_merged(siblings[node], done[siblings[node][0].product.args[0]]))
    return done[body]
