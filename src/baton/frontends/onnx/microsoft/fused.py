"""Converters for onnxruntime's products and convolutions with what follows them, and its activations."""

from collections.abc import Sequence
from typing import Any

from baton.base import dims
from baton.base.errors import OpError, UnsupportedError
from baton.frontends.onnx.layers import gemm
from baton.frontends.onnx.microsoft.common import DOMAIN, biased, standard_operator
from baton.frontends.onnx.registry import Node, attributes_of, converts
from baton.frontends.onnx.windows import conv
from baton.ir import Expr
from baton.ops.activation import Clip, Gelu
from baton.ops.base import require_choice, require_rank, require_shape
from baton.ops.matmul import numpy_matmul
from baton.ops.reduction import Sum
from baton.ops.shape import ExpandDims, swap_last_axes, transpose
from baton.ops.slicing import crop
from baton.ops.unary import Sigmoid, Sqrt

_ACTIVATIONS = "Celu Elu HardSigmoid HardSwish LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu"


def _activated(node: Node, x: Expr, name: str, **parameters: float) -> Expr:
    if name in _ACTIVATIONS.split():
        return standard_operator(node, name, x, **parameters)
    if name == "Clip":
        return Clip(*parameters.values())(x)
    if name:
        raise UnsupportedError(f"its activation is {name}")
    return x


@converts("Gelu", "BiasGelu", "FastGelu", domain=DOMAIN)
def gelu(node: Node, x: Expr, bias: Expr | None = None) -> Expr:
    return Gelu("tanh" if node.op_type == "FastGelu" else "none")(biased(x, bias))


@converts("QuickGelu", domain=DOMAIN)
def quick_gelu(node: Node, x: Expr, *, alpha: float = 1.702) -> Expr:
    return x * Sigmoid()(alpha * x)


@converts("BiasSplitGelu", domain=DOMAIN)
def bias_split_gelu(node: Node, x: Expr, bias: Expr) -> Expr:
    total, size = x + bias, x.tensor_type.shape[-1]
    if not dims.same(size % 2, 0):
        raise OpError(f"{size} features do not divide into halves")
    return crop(total, -1, 0, size // 2) * Gelu()(crop(total, -1, size // 2, size // 2 * 2))


@converts("BiasAdd", domain=DOMAIN)
def bias_add(node: Node, x: Expr, bias: Expr, skip: Expr) -> Expr:
    return x + bias + skip


@converts("GemmFastGelu", domain=DOMAIN)
def gemm_fast_gelu(node: Node, x: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    return Gelu("tanh")(biased(numpy_matmul(x, weight), bias))


@converts("FusedMatMul", "TransposeMatMul", domain=DOMAIN)
def fused_mat_mul(
    node: Node,
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    def operand(x: Expr, swapped: int, batch_inside: int) -> Expr:
        rank = x.tensor_type.rank
        x = transpose(x, (*range(1, rank - 1), 0, rank - 1)) if batch_inside and rank > 2 else x
        return swap_last_axes(x) if swapped and rank > 1 else x

    product = numpy_matmul(operand(a, transA, transBatchA), operand(b, transB, transBatchB))
    return product if alpha == 1 else product * alpha


@converts("CDist", domain=DOMAIN)
def distances(node: Node, a: Expr, b: Expr, *, metric: str = "sqeuclidean") -> Expr:
    """Of each row of `a` from each row of `b`."""
    require_choice("metric", metric, ["euclidean", "sqeuclidean"])
    require_rank("A", a.tensor_type, 2, exactly=True)
    require_shape("B", b.tensor_type, [*b.tensor_type.shape[:1], a.tensor_type.shape[1]])
    apart = ExpandDims(2)(a) - swap_last_axes(b)
    squares = Sum((1,))(apart * apart)
    return Sqrt()(squares) if metric == "euclidean" else squares


@converts("FusedGemm", domain=DOMAIN, attributes=attributes_of(gemm))
def fused_gemm(
    node: Node,
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **of_gemm: Any,
) -> Expr:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    product = gemm(node, a, b, c, **of_gemm)
    return _activated(node, product, activation, **{name: value for name, value in given.items() if value is not None})


@converts("FusedConv", "NhwcConv", domain=DOMAIN, attributes=attributes_of(conv))
def fused_conv(
    node: Node,
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    skip: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Expr:
    rank, channels_last = x.tensor_type.rank, node.op_type == "NhwcConv"
    if channels_last:
        x, weight = (transpose(value, (0, rank - 1, *range(1, rank - 1))) for value in (x, weight))
    result = biased(conv(node, x, weight, bias, **window), skip)
    result = _activated(node, result, activation, **dict(zip(("alpha", "beta"), activation_params, strict=False)))
    return transpose(result, (0, *range(2, rank), 1)) if channels_last else result
