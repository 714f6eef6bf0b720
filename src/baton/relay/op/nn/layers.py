"""Dense layers, activations, normalization and losses."""

from baton.relay.op._building import builder

__all__ = [
    "batch_flatten",
    "batch_matmul",
    "bias_add",
    "dense",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "matmul",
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
