"""Converters for ATen's matrix products, attention, convolutions and normalizations."""

import math
from collections.abc import Sequence
from typing import Any

from baton.base import dims
from baton.base.dims import broadcast_shapes
from baton.base.errors import UnsupportedError
from baton.frontends.torch.registry import Node, Value, converts, is_one, like, tensor
from baton.frontends.torch.tensors import diagonals, extent, spread
from baton.ir import Expr, Op, Tuple, TupleGetItem
from baton.ops import binary, normalization, reduction, unary
from baton.ops.attention import Attention
from baton.ops.convolution import BiasAdd
from baton.ops.einsum import Einsum
from baton.ops.matmul import Dense, Matmul, numpy_matmul
from baton.ops.shape import ExpandDims, Repeat, Squeeze, along, reshape, swap_last_axes

Ints = Sequence[int]


@converts("linear")
def linear(node: Node, x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    product = Dense()(x, weight) if weight.tensor_type.rank == 2 else numpy_matmul(x, weight)
    return product if bias is None else product + like(bias, product)


@converts("bilinear")
def bilinear(node: Node, x: Expr, input2: Expr, weight: Expr, bias: Expr | None) -> Expr:
    product = Einsum("...i,oij,...j->...o")(Tuple([x, weight, input2]))
    return product if bias is None else product + bias


@converts("matmul mm bmm")
def multiply(node: Node, a: Expr, other: Expr | None = None, mat2: Expr | None = None) -> Expr:
    b = mat2 if other is None else other
    assert b is not None
    return numpy_matmul(a, b)


@converts("addmm")
def add_product(node: Node, x: Expr, mat1: Expr, mat2: Expr, beta: Value, alpha: Value) -> Expr:
    """A term whose factor is 0 is left out, with any NaN in it."""
    product: Expr = spread(tensor(0, node.dtype), node.shape) if alpha == 0 else Matmul()(mat1, mat2)
    product = product if is_one(alpha) else product * like(alpha, product)
    return product if beta == 0 else product + (x if is_one(beta) else x * like(beta, x))


@converts("einsum")
def einsum(node: Node, equation: str, tensors: Sequence[Expr], path: Any) -> Expr:
    """PyTorch sums over the axes of an ellipsis that the result lacks, where NumPy refuses."""
    operands = Tuple(tensor(operand, node.dtype) for operand in tensors)
    left, arrow, right = equation.partition("->")
    if not arrow or "..." not in left or "..." in right:
        return Einsum(equation)(operands)
    kept = Einsum(f"{left}->...{right}")(operands)
    extra = tuple(range(kept.tensor_type.rank - len(node.shape)))
    return reduction.Sum(extra)(kept) if extra else kept


@converts("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu")
def attention(
    node: Node,
    query: Expr,
    key: Expr,
    value: Expr,
    attn_mask: Expr | None,
    dropout_p: float,
    is_causal: bool,
    scale: Value | None,
    enable_gqa: bool = True,
) -> Expr:
    if dropout_p:
        raise UnsupportedError("it is in training mode")
    *batch, queries, features = query.tensor_type.shape
    if batch and enable_gqa:
        key, value = (_with_heads(x, batch[-1]) for x in (key, value))
    if scale is None and isinstance(features, int):
        scale = 1 / math.sqrt(max(features, 1))
    if not isinstance(scale, int | float):
        factor = unary.Rsqrt()(node.wide(extent(query, -1))) if scale is None else node.wide(scale)
        query, scale = like(node.wide(query) * factor, query), 1
    if broadcast_shapes(batch, key.tensor_type.shape[:-2]) != node.shape[:-2]:
        query = spread(query, (*node.shape[:-2], queries, features))

    bias, hidden = like(0, query), like(-math.inf, query)
    if attn_mask is not None:
        is_truth = attn_mask.tensor_type.dtype == "bool"
        bias = binary.Where()(attn_mask, bias, hidden) if is_truth else like(attn_mask, query)
    if is_causal:
        earlier = diagonals(extent(query, -2), extent(key, -2)) <= 0
        bias = binary.Where()(earlier, bias, hidden)
    return Attention(scale, zero_rows="" if attn_mask is None else "blind")(query, swap_last_axes(key), value, bias)


def _with_heads(x: Expr, heads: dims.Size) -> Expr:
    """In grouped-query attention, each head of the keys and values serves several of the queries."""
    own = x.tensor_type.shape[-3] if x.tensor_type.rank > 2 else 1
    return Repeat(heads // own, -3)(x) if isinstance(own, int) and isinstance(heads, int) and 1 < own < heads else x


def per_axis(values: int | Ints, rank: int) -> tuple[int, ...]:
    return (values,) * rank if isinstance(values, int) else tuple(values) * (rank if len(values) == 1 else 1)


@converts("convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
def convolution(
    node: Node,
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
    transposed: bool = False,
    output_padding: Ints = (0,),
) -> Expr:
    kernel = weight.tensor_type.shape[2:]
    rank, is_single = len(kernel), x.tensor_type.rank < weight.tensor_type.rank
    window: dict[str, Any] = {"strides": per_axis(stride, rank), "dilation": per_axis(dilation, rank)}
    if isinstance(padding, str):
        totals = [
            (taps - 1) * step if padding == "same" else 0 for taps, step in zip(kernel, window["dilation"], strict=True)
        ]
        window["padding"] = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
    else:
        window["padding"] = per_axis(padding, rank) * 2
    name = f"nn.conv{rank}d"
    if transposed or "transpose" in node.name:
        name, window["output_padding"] = f"{name}_transpose", per_axis(output_padding, rank)
    batch, channels = ExpandDims(0)(x) if is_single else x, node.shape[-rank - 1]
    result = Op.get(name).build(batch, weight, groups=groups, channels=channels, kernel_size=kernel, **window)
    result = result if bias is None else BiasAdd()(result, bias)
    return Squeeze((0,))(result) if is_single else result


def _affine(x: Expr, weight: Expr | None, bias: Expr | None, length: dims.Size) -> list[Expr]:
    """The scale and the shift of a normalization, as vectors in the element type of `x`."""
    return [
        spread(like(default, x), (length,)) if given is None else reshape(like(given, x), (length,))
        for given, default in ((weight, 1), (bias, 0))
    ]


@converts("batch_norm native_batch_norm _native_batch_norm_legit.no_stats _native_batch_norm_legit_no_training")
@converts("_batch_norm_no_update")
def batch_norm(
    node: Node,
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    momentum: float,
    eps: float,
    running_mean: Expr | None = None,
    running_var: Expr | None = None,
    training: bool = False,
    cudnn_enabled: bool = False,
) -> Expr:
    x = node.wide(x)
    gamma, beta = _affine(x, weight, bias, x.tensor_type.shape[1])
    norm = normalization.BatchNorm(1, eps)
    if running_mean is None or running_var is None:
        return norm.rescaled(norm.standardized(x, (0, *range(2, x.tensor_type.rank))), gamma, beta)
    if training:
        raise UnsupportedError("it is in training mode")
    return TupleGetItem(norm(x, gamma, beta, node.wide(running_mean), node.wide(running_var)), 0)


def _statistics(node: Node, rows: Expr, eps: float) -> list[Expr]:
    """The further results of a normalization: the mean of each row, and the reciprocal of its deviation."""
    mean, wide = reduction.Mean((-1,), keepdims=True), node.wide(rows)
    centered = wide - mean(wide)
    both = mean(wide), unary.Rsqrt()(mean(centered * centered) + eps)
    return [reshape(x, type_.shape) for x, type_ in zip(both, node.results[1:], strict=False) if type_]


@converts("layer_norm native_layer_norm")
def layer_norm(
    node: Node,
    x: Expr,
    normalized_shape: Sequence[dims.Size],
    weight: Expr | None,
    bias: Expr | None,
    eps: float,
    cudnn_enable: bool = False,
) -> list[Expr]:
    shape, length = x.tensor_type.shape, dims.product(normalized_shape)
    rows = reshape(x, (*shape[: -len(normalized_shape)], length))
    norm = normalization.LayerNorm(-1, eps, center=bias is not None, scale=weight is not None)
    return [reshape(norm(rows, *_affine(x, weight, bias, length)), shape), *_statistics(node, rows, eps)]


@converts("group_norm native_group_norm")
def group_norm(
    node: Node, x: Expr, weight: Expr | None, bias: Expr | None, eps: float, num_groups: int = 0, **sizes: Any
) -> list[Expr]:
    (samples, channels, *rest), groups = x.tensor_type.shape, num_groups or sizes["group"]
    result = normalization.GroupNorm(1, eps, num_groups=groups)(x, *_affine(x, weight, bias, channels))
    rows = reshape(x, (samples, groups, channels // groups * dims.product(rest)))
    return [result, *_statistics(node, rows, eps)]


@converts("prelu")
def prelu(node: Node, x: Expr, weight: Expr) -> Expr:
    slope = reshape(weight, ()) if weight.tensor_type.size == 1 else along(weight, 1, x)
    return binary.Where()(x > 0, x, x * slope)


@converts("dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout")
def dropout(node: Node, x: Expr, p: float, train: bool | None) -> list[Expr]:
    if p and train is not False:
        raise UnsupportedError("it is in training mode")
    return [x, spread(tensor(True, "bool"), x.tensor_type.shape)] if node.used else [x]
