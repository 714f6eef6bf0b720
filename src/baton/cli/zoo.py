"""What `baton demo` works on: pictures of stripes, a small ResNet that tells their direction, and an accelerator."""

import io
from collections.abc import Sequence

import numpy as np

from baton import ir
from baton.base import dims
from baton.base.dtypes import Array
from baton.compiler.options import Options
from baton.export.compiling import build_model
from baton.ir import Expr, IRModule
from baton.ir.signature import OUTPUT_NAMES
from baton.ops import interpreter
from baton.ops.activation import Relu, Softmax
from baton.ops.convolution import BiasAdd, Conv2D
from baton.ops.matmul import Dense
from baton.ops.normalization import BatchNorm
from baton.ops.reduction import Mean
from baton.runtime import CompiledModel, storage
from baton.runtime.backends import Backend, LoadContext, Runner, Subgraph

DIRECTIONS, SIDE = 8, 32
_TRAINING_PICTURES = 96


def stripes(count: int, seed: int) -> tuple[Array, Array]:
    """Noisy pictures, as [count, 1, 3, SIDE, SIDE], and the direction of each."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % DIRECTIONS
    frequency, phase = random.uniform(0.9, 1.1, (count, 1, 1)), random.uniform(0, 2 * np.pi, (count, 1, 1))
    angle, (y, x) = labels[:, None, None] * np.pi / DIRECTIONS, np.mgrid[:SIDE, :SIDE]
    waves = np.sin(frequency * (x * np.cos(angle) + y * np.sin(angle)) + phase)
    return (waves[:, None, None] + random.normal(0, 0.7, (count, 1, 3, SIDE, SIDE))).astype(np.float32), labels


class _Layers:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def convolution(self, x: Expr, name: str, channels: int, size: int, stride: int) -> Expr:
        with ir.located(ir.Span(ir.SourceName(name))):
            shape = (channels, dims.evaluate(x.tensor_type.shape[1], {}), size, size)
            weight = ir.const(self._random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape))
            ranges = ((0.8, 1.2), (-0.1, 0.1), (-0.1, 0.1), (0.8, 1.2))  # Of gamma, beta, mean and variance.
            statistics = [ir.const(self._random.uniform(low, high, channels)) for low, high in ranges]
            return ir.TupleGetItem(BatchNorm()(Conv2D(stride, size // 2)(x, weight), *statistics), 0)

    def block(self, x: Expr, name: str, channels: int) -> Expr:
        y = Relu()(self.convolution(x, f"{name}.conv1", channels, 3, 2))
        shortcut = self.convolution(x, f"{name}.shortcut", channels, 1, 2)
        return Relu()(self.convolution(y, f"{name}.conv2", channels, 3, 1) + shortcut)


def network() -> IRModule:
    """The convolutions have seeded random weights, and the last layer is fitted to them by ridge regression."""
    layers, image = _Layers(), ir.var("image", shape=(1, 3, SIDE, SIDE))
    stem = Relu()(layers.convolution(image, "stem", 32, 3, 1))
    features = Mean((2, 3))(layers.block(stem, "block", 96))
    pictures, labels = stripes(_TRAINING_PICTURES, seed=0)
    body = IRModule.from_expr(features)
    seen = np.concatenate([interpreter.run(body, {"image": picture})["out0"] for picture in pictures])
    centred = seen - seen.mean(axis=0)
    moments = centred.T @ centred
    weight = 8 * np.linalg.solve(moments + np.eye(len(moments)) * moments.diagonal().mean(), centred.T)
    weight = weight @ np.eye(DIRECTIONS)[labels]
    with ir.located(ir.Span(ir.SourceName("head"))):
        scores = Softmax()(BiasAdd()(Dense()(features, ir.const(weight.T)), ir.const(-seen.mean(axis=0) @ weight)))
    return IRModule({"main": ir.Function([image], scores, attrs={OUTPUT_NAMES: ("scores",)})})


class StandIn(Backend):
    """It takes what a small accelerator would, and runs it as code for this CPU."""

    name = "npu"
    operators = ("nn.conv2d", "nn.batch_norm", "nn.bias_add", "nn.relu", "add", "qnn.quantize", "qnn.dequantize")

    def compile(self, subgraph: Subgraph) -> bytes:
        main = ir.Function(subgraph.function.params, subgraph.function.body)
        storage.dump(build_model(IRModule({"main": main}), Options(subgraph.target)), file := io.BytesIO())
        return file.getvalue()

    def load(self, compiled: bytes, context: LoadContext) -> Runner:
        model = CompiledModel(storage.load(io.BytesIO(compiled), context.name), context.threads)

        def run(arrays: Sequence[Array]) -> list[Array]:
            return list(model.run(dict(zip(model.input_names, arrays, strict=True))).values())

        return run
