"""A quantized graph as its float model would look, for back ends that name float operators and patterns."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from baton import ir
from baton.compiler.passes.matching import is_call, same_type
from baton.ir import Call, Constant, Expr, TupleGetItem, rebuilt
from baton.ops.base import axis_of
from baton.ops.binary import Add
from baton.ops.convolution import BiasAdd, Filtering
from baton.ops.interpreter import evaluate
from baton.ops.matmul import BatchMatmul, Dense, Matmul
from baton.ops.normalization import BatchNorm
from baton.ops.qnn.conversion import Dequantize, Quantize
from baton.transforms.offload.partitioning.dataflow import Dataflow
from baton.transforms.offload.partitioning.linear import is_weight
from baton.transforms.offload.partitioning.support import Candidate

Spelling = Callable[[Expr, Constant, int], Expr]  # Of a product plus its bias along an axis.


def is_product(node: Expr) -> bool:
    """Whether it is a convolution or a matrix product of dequantized operands."""
    is_heavy = isinstance(node, Call) and isinstance(node.attrs, Filtering | Dense | Matmul | BatchMatmul)
    return is_heavy and all(is_call(arg, Dequantize) for arg in node.children)


def is_bias(node: Expr) -> bool:
    return is_call(node, BiasAdd) and is_product(node.children[0]) and is_weight(node.children[1])


def float_views(graph: Dataflow, candidate: Candidate) -> Iterator[dict[Expr, Expr]]:
    """Each maps the nodes of `graph` to a copy whose weights are float constants, and in which nothing is rounded.

    Quantizing gives every layer a bias, and folds the model's additions and batch norms into it. The first view has
    it as `nn.bias_add`; the others spell it as the back end's patterns may.
    """
    weight = cache(lambda node: Constant(evaluate(node)))
    spellings: list[Spelling] = [_bias_add]
    if candidate.patterns:
        spellings += [_add] if "add" in candidate.in_patterns else []
        spellings += [_batch_norm, _both] if "nn.batch_norm" in candidate.in_patterns else []
        spellings.append(lambda product, bias, axis: product)
    for spelling in spellings:
        done: dict[Expr, Expr] = {}
        for node in graph.nodes:
            match node:
                case Call(Dequantize(), [_, Constant(), Constant()]) if is_weight(node):
                    done[node] = weight(node)
                case Call(Dequantize(), [Call(Quantize(), [data, *_]), *_]) if same_type(node, data):
                    done[node] = done[data]
                case Call(BiasAdd(axis), [sums, bias]) if is_bias(node) and isinstance(vector := done[bias], Constant):
                    with ir.located(node.span):
                        done[node] = spelling(done[sums], vector, axis_of(axis, node.tensor_type.rank))
                case _:
                    done[node] = rebuilt(node, done)
        yield done


def _bias_add(product: Expr, bias: Constant, axis: int) -> Expr:
    return BiasAdd(axis)(product, bias)


def _add(product: Expr, bias: Constant, axis: int) -> Expr:
    return Add()(product, Constant(bias.value.reshape(-1, *[1] * (product.tensor_type.rank - 1 - axis))))


def _batch_norm(product: Expr, bias: Constant, axis: int) -> Expr:
    ones, zeros = Constant(np.ones_like(bias.value)), Constant(np.zeros_like(bias.value))
    return TupleGetItem(BatchNorm(axis)(product, ones, bias, zeros, ones), 0)


def _both(product: Expr, bias: Constant, axis: int) -> Expr:
    return _batch_norm(_bias_add(product, bias, axis), Constant(np.zeros_like(bias.value)), axis)
