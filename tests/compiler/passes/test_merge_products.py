"""Projections of one input into heads become one product."""

import pytest
from compiler.passes.graphs import apply, operators, var, weight

from baton import ir
from baton.base import dims
from baton.compiler.passes.merge_products import merge_products
from baton.ops.activation import Relu
from baton.ops.matmul import matmul
from baton.ops.shape import reshape


def heads(x, columns, biased=True, after=lambda y: y):
    product = matmul(x, weight(6, columns))
    return reshape(after(product + weight(columns) if biased else product), (x.tensor_type.shape[0], 2, columns // 2))


@pytest.mark.parametrize("rows", [5, dims.Symbol("n")])
@pytest.mark.parametrize("biased", [(True, True, True), (True, False, True), (False, False, False)])
def test_siblings_share_a_product(rows, biased):
    x = var(rows, 6)
    result = apply(ir.Tuple([heads(x, n, b) for n, b in zip((8, 4, 10), biased, strict=True)]), merge_products)
    assert operators(result).count("nn.batch_matmul") == 1
    assert operators(result).count("add") == any(biased)


def test_one_layer_of_siblings_may_feed_the_next():
    x = var(5, 6)
    y = reshape(heads(x, 6) * heads(x, 6, biased=False), (5, 6))
    assert operators(apply(ir.Tuple([heads(y, 4), heads(y, 8)]), merge_products)).count("nn.batch_matmul") == 2


def test_an_epilogue_another_input_or_a_shared_weight_keeps_a_product_apart():
    x, shared = var(5, 6), weight(6, 4)
    tied = [reshape(matmul(data, shared), (20,)) for data in (x, Relu()(x))]
    body = ir.Tuple([heads(x, 8), heads(x, 4, after=Relu()), heads(var(5, 6, name="y"), 4), *tied])
    assert apply(body, merge_products) is body
