"""One form for a linear layer, whichever importer made it: `nn.dense`, and then `nn.bias_add`."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from baton import ir
from baton.compiler.passes.matching import is_call, operands, same_type
from baton.ir import Call, Constant, Expr, Function, rebuilt
from baton.ops.binary import Add
from baton.ops.convolution import BiasAdd
from baton.ops.matmul import BatchMatmul, Dense, Matmul
from baton.ops.qnn.conversion import Dequantize
from baton.ops.shape import Transpose
from baton.transforms.offload.partitioning.dataflow import Dataflow
from baton.transforms.offload.partitioning.support import Candidate, Withheld
from baton.transforms.offload.partitioning.verdicts import Verdict

Respelling = Callable[[Call], Expr | None]


def with_linear_layers(function: Function, candidates: Sequence[Candidate], withheld: Withheld) -> Function:
    """A call keeps the model's own spelling if it is withheld by that, or if only that finds a back end."""
    body, flipped = function.body, cache(_flipped)
    if not any(is_call(node, Dense | Matmul | BatchMatmul) for node in ir.post_order(body)):
        return function
    for respell in (lambda call: _as_dense(call, flipped), _as_bias_add):
        graph = Dataflow(body)
        calls = {call for call in graph.operations if not withheld.reason(call) and respell(call)}
        if calls:
            new = _respelled(graph, calls, respell)
            before, after = (_taken(root, candidates) for root in (body, new[body]))
            kept = {call for call in calls if isinstance(twin := new[call], Call) and before(call) and not after(twin)}
            body = (_respelled(graph, calls - kept, respell) if kept else new)[body]
    return function.with_body(body)


def _respelled(graph: Dataflow, calls: set[Call], respell: Respelling) -> dict[Expr, Expr]:
    done: dict[Expr, Expr] = {}
    for node in graph.nodes:
        done[node] = new = rebuilt(node, done)
        if isinstance(new, Call) and node in calls:
            with ir.located(node.span):
                done[node] = respell(new) or new
    return done


def _taken(root: Expr, candidates: Sequence[Candidate]) -> Callable[[Call], bool]:
    verdicts = [Verdict(root, candidate) for candidate in candidates]
    return lambda call: any(verdict.objection(call) is None for verdict in verdicts)


def _as_dense(call: Call, flipped: Callable[[Expr], Expr | None]) -> Expr | None:
    """matmul(x, w) -> dense(x, w'), for a matrix w that is a weight"""
    if not isinstance(attrs := call.attrs, Matmul | BatchMatmul) or attrs.transpose_a or is_weight(call.args[0]):
        return None
    data, weight = call.args
    if isinstance(weight, Constant) and np.prod(weight.value.shape[:-2]) == 1 and weight.value.ndim > 2:
        weight = Constant(weight.value.reshape(weight.value.shape[-2:]), span=weight.span)
    if weight.tensor_type.rank != 2 or data.tensor_type.rank != call.tensor_type.rank:
        return None
    rows = weight if attrs.transpose_b else flipped(weight)
    return rows and Dense(out_dtype=attrs.out_dtype)(data, rows)


def _flipped(matrix: Expr) -> Expr | None:
    """Its transpose, if that takes no operator."""
    match matrix:
        case Constant(value):
            return Constant(np.ascontiguousarray(value.T), span=matrix.span)
        case Call(Transpose() as transpose, [rows]) if tuple(transpose.permutation(2)) == (1, 0):
            return rows
        case Call(Dequantize() as dequantize, [steps, *parameters]) if flipped := _flipped(steps):
            return dequantize.replace(axis=1 - dequantize.axis % 2)(flipped, *parameters)
    return None


def _as_bias_add(call: Call) -> Expr | None:
    """dense(x, w) + b -> bias_add(dense(x, w), b)"""
    for product, bias in operands(call, Add):
        if is_call(product, Dense) and is_weight(bias) and same_type(product, call):
            *_, units = call.tensor_type.shape
            if isinstance(bias, Constant) and bias.value.shape[-1:] == (units,) == (bias.value.size,):
                bias = Constant(bias.value.ravel(), span=bias.span)
            if bias.tensor_type.shape == (units,):
                return BiasAdd(call.tensor_type.rank - 1)(product, bias)
    return None


def is_weight(node: Expr) -> bool:
    """Whether it is a constant, or a quantized one."""
    while isinstance(node, Call) and isinstance(node.op, ir.Op) and node.op.name in ("qnn.dequantize", "qnn.quantize"):
        node = node.args[0]
    return isinstance(node, Constant)
