"""The network of `baton demo`: ResNet-18, with seeded random weights."""

import numpy as np

from baton import ir
from baton.ir import Expr, IRModule
from baton.ir.signature import OUTPUT_NAMES
from baton.ops.activation import Relu, Softmax
from baton.ops.convolution import Conv2D
from baton.ops.matmul import Dense
from baton.ops.normalization import BatchNorm
from baton.ops.pooling import MaxPool2D
from baton.ops.reduction import Mean


class _Layers:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def weight(self, *shape: int) -> Expr:
        """Scaled so that activations keep their size from layer to layer."""
        return ir.Constant(self._random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5))

    def convolution(self, x: Expr, name: str, channels: int, size: int, stride: int) -> Expr:
        with ir.located(ir.Span(ir.SourceName(name))):
            weight = self.weight(channels, x.tensor_type.concrete_shape[1], size, size)
            ranges = ((0.8, 1.2), (-0.1, 0.1), (-0.1, 0.1), (0.8, 1.2))  # Of gamma, beta, mean and variance.
            statistics = [ir.const(self._random.uniform(low, high, channels)) for low, high in ranges]
            return ir.TupleGetItem(BatchNorm()(Conv2D(stride, size // 2)(x, weight), *statistics), 0)

    def block(self, x: Expr, name: str, channels: int, stride: int) -> Expr:
        y = Relu()(self.convolution(x, f"{name}.conv1", channels, 3, stride))
        shortcut = x if stride == 1 else self.convolution(x, f"{name}.shortcut", channels, 1, stride)
        return Relu()(self.convolution(y, f"{name}.conv2", channels, 3, 1) + shortcut)


def resnet18() -> IRModule:
    layers, image = _Layers(), ir.var("image", shape=(1, 3, 224, 224))
    x: Expr = Relu()(layers.convolution(image, "stem", 64, 7, 2))
    x = MaxPool2D(pool_size=3, strides=2, padding=1)(x)
    for stage, channels in enumerate((64, 128, 256, 512), 1):
        x = layers.block(x, f"stage{stage}.0", channels, 1 if stage == 1 else 2)
        x = layers.block(x, f"stage{stage}.1", channels, 1)
    scores = Softmax()(Dense()(Mean((2, 3))(x), layers.weight(1000, 512)))
    return IRModule({"main": ir.Function([image], scores, attrs={OUTPUT_NAMES: ("scores",)})})
