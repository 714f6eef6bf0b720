"""Dense layers, activations, normalization and losses."""

from baton.ir import Expr
from baton.ops.dropout import Dropout
from baton.ops.normalization import BatchNorm
from baton.relay.expr import TupleWrapper
from baton.relay.op._building import builder

__all__ = [
    "batch_flatten",
    "batch_matmul",
    "batch_norm",
    "bias_add",
    "bitpack",
    "bitserial_dense",
    "contrib_dense_pack",
    "cross_entropy",
    "cross_entropy_with_logits",
    "dense",
    "dropout",
    "dropout_raw",
    "fast_softmax",
    "fifo_buffer",
    "group_norm",
    "instance_norm",
    "l2_normalize",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "lrn",
    "matmul",
    "nll_loss",
    "prelu",
    "relu",
    "softmax",
]

relu = builder("nn.relu")
leaky_relu = builder("nn.leaky_relu")
prelu = builder("nn.prelu")
softmax = builder("nn.softmax")
log_softmax = builder("nn.log_softmax")
batch_matmul = builder("nn.batch_matmul")
matmul = builder("nn.matmul")
dense = builder("nn.dense")
bias_add = builder("nn.bias_add")
batch_flatten = builder("nn.batch_flatten")
instance_norm = builder("nn.instance_norm")
layer_norm = builder("nn.layer_norm")
group_norm = builder("nn.group_norm")
lrn = builder("nn.lrn")
l2_normalize = builder("nn.l2_normalize")
fast_softmax = builder("nn.fast_softmax")
contrib_dense_pack = builder("nn.contrib_dense_pack")
bitpack = builder("nn.bitpack")
bitserial_dense = builder("nn.bitserial_dense")
cross_entropy = builder("nn.cross_entropy")
cross_entropy_with_logits = builder("nn.cross_entropy_with_logits")
fifo_buffer = builder("nn.fifo_buffer")
nll_loss = builder("nn.nll_loss")


def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TupleWrapper:
    """Normalize with the given statistics. Returns the result, `moving_mean` and `moving_var`."""
    return TupleWrapper(BatchNorm(axis, epsilon, center, scale)(data, gamma, beta, moving_mean, moving_var), 3)


def dropout(data: Expr, rate: float = 0.5) -> Expr:
    """`data` itself, in inference."""
    return TupleWrapper(dropout_raw(data, rate), 2)[0]


def dropout_raw(data: Expr, rate: float = 0.5) -> Expr:
    """A tuple of `dropout`'s result and its mask."""
    return Dropout(rate)(data)
