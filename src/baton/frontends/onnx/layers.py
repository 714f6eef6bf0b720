"""Converters for ONNX's matrix products, normalizations and losses."""

from baton.base import dims, dtypes
from baton.base.dims import Shape
from baton.base.errors import OpError
from baton.frontends.onnx.reader import element_type
from baton.frontends.onnx.reductions import lp_norm, merge_trailing_axes
from baton.frontends.onnx.registry import Node, converts, like
from baton.ir import Expr, Tuple, TupleGetItem
from baton.ops import normalization, unary
from baton.ops.activation import LogSoftmax
from baton.ops.base import as_type, axis_of, common_dtype, require_rank, require_shape
from baton.ops.binary import Equal, LogicalAnd, Where
from baton.ops.creation import Ones
from baton.ops.determinant import Determinant
from baton.ops.einsum import Einsum
from baton.ops.losses import NllLoss
from baton.ops.matmul import Dense, Matmul, numpy_matmul
from baton.ops.reduction import Max, Mean, Sum
from baton.ops.shape import BroadcastTo, ExpandDims, reshape, swap_last_axes
from baton.ops.slicing import Reverse

_NO_CLASS = -(2**63)


@converts("MatMul")
def mat_mul(node: Node, a: Expr, b: Expr) -> Expr:
    return numpy_matmul(a, b)


@converts("Gemm")
def gemm(
    node: Node,
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    require_rank("B", b.tensor_type, 2, exactly=True)
    dtype, rows = a.tensor_type.dtype, swap_last_axes(a) if transA and a.tensor_type.rank > 1 else a
    product: Expr = (Dense() if transB else Matmul())(rows, b)
    wide = dtype if dtype in dtypes.FLOATS or alpha % 1 == beta % 1 == 0 else "float64"  # Integers times fractions.
    result = product if alpha == 1 else as_type(product, wide) * alpha
    if c is not None and beta != 0:
        BroadcastTo(product.tensor_type.shape).infer(c.tensor_type)
        common_dtype(product.tensor_type, c.tensor_type)
        result = as_type(result, wide) + (as_type(c, wide) if beta == 1 else as_type(c, wide) * beta)
    return as_type(result, dtype)


@converts("Einsum", since=12)
def einsum(node: Node, *inputs: Expr, equation: str) -> Expr:
    return Einsum(equation)(Tuple(inputs))


@converts("Det", since=11)
def det(node: Node, x: Expr) -> Expr:
    return Determinant()(x)


@converts("BatchNormalization")
def batch_normalization(
    node: Node,
    x: Expr,
    *parameters: Expr,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Expr]:
    dtype, shape = x.tensor_type.dtype, x.tensor_type.shape
    data, scale, bias, *running = (as_type(value, dtypes.accumulator(dtype)) for value in (x, *parameters))
    if not spatial or len(shape) == 1:  # Each element of a sample is a channel.
        data = reshape(data, (shape[0], dims.product(shape[1:])))
        scale, bias, *running = (reshape(value, [value.tensor_type.size]) for value in (scale, bias, *running))
    used, updated = running, []
    if training_mode or (node.opset < 14 and any(node.outputs[1:])):
        *_, mean, variance = _moments(data, (0, *range(2, data.tensor_type.rank)))
        used = [reshape(value, [value.tensor_type.size]) for value in (mean, variance)]
        updated = [old * momentum + new * (1 - momentum) for old, new in zip(running, used, strict=True)]
    result = TupleGetItem(normalization.BatchNorm(1, epsilon)(data, scale, bias, *used), 0)
    stored = parameters[2].tensor_type
    statistics = [as_type(reshape(value, stored.shape), stored.dtype) for value in updated]
    return [as_type(reshape(result, shape), dtype), *statistics]


def _moments(x: Expr, axes: tuple[int, ...] | None) -> tuple[Expr, Expr, Expr]:
    """`x` less its mean, the mean, and the variance."""
    mean = Mean(axes, keepdims=True)(x)
    centered = x - mean
    return centered, mean, Mean(axes, keepdims=True)(centered * centered)


@converts("InstanceNormalization")
def instance_normalization(node: Node, x: Expr, scale: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    return normalization.InstanceNorm(1, epsilon)(x, scale, bias)


@converts("LayerNormalization", since=17)
def layer_normalization(
    node: Node,
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Expr]:
    shape, rows = x.tensor_type.shape, merge_trailing_axes(x, axis)
    length, bias = rows.tensor_type.shape[-1], like(0, x) if bias is None else bias
    normalized_shape = shape[axis:]
    if all(value.tensor_type.rank <= len(normalized_shape) for value in (scale, bias)):
        gamma, beta = (reshape(_broadcast(value, normalized_shape), [length]) for value in (scale, bias))
        result = reshape(normalization.LayerNorm(-1, epsilon)(rows, gamma, beta), shape)
    else:
        unused = BroadcastTo((length,))(like(0, x))
        result = reshape(normalization.LayerNorm(-1, epsilon, False, False)(rows, unused, unused), shape) * scale + bias
    if not any(node.outputs[1:]):
        return [result]
    _, mean, variance = _moments(x.astype("float32"), tuple(range(axis_of(axis, len(shape)), len(shape))))
    return [result, *(as_type(value, element_type(stash_type)) for value in (mean, unary.Rsqrt()(variance + epsilon)))]


def _broadcast(x: Expr, shape: Shape) -> Expr:
    return x if x.tensor_type.shape == shape else BroadcastTo(shape)(x)


@converts("RMSNormalization", since=23)
def rms_normalization(
    node: Node, x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    rank, wide = x.tensor_type.rank, as_type(x, dtypes.accumulator(x.tensor_type.dtype))
    mean = Mean(tuple(range(axis_of(axis, rank), rank)), keepdims=True)
    return as_type(wide * unary.Rsqrt()(mean(wide * wide) + epsilon), scale.tensor_type.dtype) * scale


@converts("GroupNormalization", since=18)
def group_normalization(
    node: Node, x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    require_rank("X", x.tensor_type, 2)
    if node.opset < 21:  # The parameters belong to groups, not to channels.
        require_shape("scale", scale.tensor_type, [num_groups])
        channels = x.tensor_type.shape[1]
        spread = BroadcastTo((num_groups, channels // num_groups))
        scale, bias = (reshape(spread(ExpandDims(1)(value)), [channels]) for value in (scale, bias))
    return normalization.GroupNorm(1, epsilon, num_groups=num_groups)(x, scale, bias)


@converts("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    node: Node, x: Expr, *, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9
) -> Expr:
    centered, _, variance = _moments(as_type(x, dtypes.accumulator(x.tensor_type.dtype)), axes or None)
    return as_type(centered / (unary.Sqrt()(variance) + epsilon), x.tensor_type.dtype)


@converts("LpNormalization")
def lp_normalization(node: Node, x: Expr, *, axis: int = -1, p: int = 2) -> Expr:
    if p not in (1, 2):
        raise OpError(f"p is {p}, and must be 1 or 2")
    wide = as_type(x, dtypes.accumulator(x.tensor_type.dtype))
    top = Max((axis,), keepdims=True)(unary.Abs()(wide))  # Scaled by it, the squares neither overflow nor vanish.
    wide /= Where()(LogicalAnd()(top > 0, unary.IsFinite()(top)), top, like(1, top))
    norm = lp_norm(wide, p, Sum((axis,), keepdims=True))
    return as_type(wide / Where()(Equal()(norm, like(0, norm)), like(1, norm), norm), x.tensor_type.dtype)


@converts("LRN")
def lrn(node: Node, x: Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Expr:
    """A window of even size reaches further forward here, and further back in Relay."""
    normalize = normalization.LocalResponseNorm(size, 1, bias, alpha, beta)
    return normalize(x) if size % 2 else Reverse(1)(normalize(Reverse(1)(x)))


@converts("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", since=12)
def loss(
    node: Node,
    x: Expr,
    targets: Expr,
    weights: Expr | None = None,
    *,
    ignore_index: int = _NO_CLASS,
    reduction: str = "mean",
) -> list[Expr]:
    require_rank("input", x.tensor_type, 2)
    x = LogSoftmax(1)(x) if node.op_type == "SoftmaxCrossEntropyLoss" else x
    weights = Ones(x.tensor_type.shape[1:2], x.tensor_type.dtype)() if weights is None else weights
    return [NllLoss(reduction, ignore_index)(x, targets, weights), x]
