"""Small networks in the shapes that exporters write, against onnxruntime."""

import numpy as np
import pytest
from frontends.onnx.case import check_against_onnxruntime
from support import onnx_model, random_array

import baton


class Network:
    """Writes nodes in ONNX's text syntax: `net.Relu(x)` returns the name of the result."""

    def __init__(self):
        self.rng, self.lines, self.weights = np.random.default_rng(0), [], {}

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            listed = ", ".join(f"{key}={value}" for key, value in attributes.items())
            self.lines.append(f"v{len(self.lines)} = {op}{f'<{listed}>' if listed else ''}({', '.join(names)})")
            return f"v{len(self.lines) - 1}"

        return add

    def constant(self, value):
        array, name = np.asarray(value), f"w{len(self.weights)}"
        self.weights[name] = array.astype("float32" if array.dtype.kind == "f" else "int64")
        return name

    def random(self, *shape, fan_in=1):
        return random_array(self.rng, shape) / fan_in**0.5

    def convolution(self, x, inputs, outputs, size, stride=1, group=1):
        kernel = self.random(outputs, inputs // group, size, size, fan_in=size * size * inputs // group)
        x = self.Conv(x, kernel, strides=[stride] * 2, pads=[size // 2] * 4, group=group)
        return self.BatchNormalization(x, *self.random(3, outputs), self.rng.uniform(0.5, 2, outputs))

    def linear(self, x, inputs, outputs):
        return self.Add(self.random(outputs), self.MatMul(x, self.random(inputs, outputs, fan_in=inputs)))

    def layer_norm(self, x, width):
        centered = self.Sub(x, self.ReduceMean(x, axes=[-1]))
        deviation = self.Sqrt(self.Add(self.ReduceMean(self.Pow(centered, 2.0), axes=[-1]), 1e-12))
        return self.Add(self.Mul(self.Div(centered, deviation), self.random(width)), self.random(width))

    def size(self, x, axis):
        return self.Unsqueeze(self.Gather(self.Shape(x), axis), [0])

    def model(self, inputs, *outputs):
        return onnx_model("\n".join(self.lines), inputs, outputs, self.weights, opset=14)


def resnet():
    net = Network()
    x = net.MaxPool(net.Relu(net.convolution("x", 3, 16, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, stride in [(16, 1), (32, 2)]:
        y = net.convolution(net.Relu(net.convolution(x, 16, width, 3, stride)), width, width, 3)
        x = net.Relu(net.Add(y, x if stride == 1 else net.convolution(x, 16, width, 1, stride)))
    y = net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.random(10, 32), net.random(10), transB=1)
    return net.model({"x": ("float32", ["batch", 3, "height", "width"])}, y, x)


def mobilenet():
    net = Network()
    x = net.HardSwish(net.convolution("x", 3, 8, 3, 2))
    y = net.Clip(net.convolution(x, 8, 24, 1), 0.0, 6.0)
    y = net.Clip(net.convolution(y, 24, 24, 3, group=24), 0.0, 6.0)
    gate = net.Relu(net.Conv(net.GlobalAveragePool(y), net.random(6, 24, 1, 1), net.random(6)))
    y = net.Mul(net.HardSigmoid(net.Conv(gate, net.random(24, 6, 1, 1), net.random(24))), y)
    x = net.convolution(net.Add(x, net.convolution(y, 24, 8, 1)), 8, 8, 5, 2, group=8)
    features = net.Reshape(net.GlobalAveragePool(x), net.Concat(net.size(x, 0), [-1], axis=0))
    return net.model({"x": ("float32", ["batch", 3, "height", "width"])}, net.Softmax(net.linear(features, 8, 10)))


def bert(width=32, heads=4):
    net = Network()
    positions = net.Slice(net.random(1, 40, width), [0], net.size("ids", 1), [1])
    x = net.layer_norm(net.Add(net.Gather(net.random(50, width), "ids"), positions), width)
    mask = net.Mul(net.Sub(1.0, net.Cast(net.Unsqueeze("mask", [1, 2]), to=1)), np.finfo("float32").min)
    for _ in range(2):
        split = net.Concat(net.size(x, 0), net.size(x, 1), [heads, width // heads], axis=0)
        query, key, value = (
            net.Transpose(net.Reshape(net.linear(x, width, width), split), perm=axes)
            for axes in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        weights = net.Softmax(net.Add(net.Div(net.MatMul(query, key), (width // heads) ** 0.5), mask))
        context = net.Reshape(net.Transpose(net.MatMul(weights, value), perm=[0, 2, 1, 3]), net.Shape(x))
        x = net.layer_norm(net.Add(net.linear(context, width, width), x), width)
        y = net.linear(x, width, 2 * width)
        y = net.Mul(net.Mul(y, net.Add(net.Erf(net.Div(y, 2**0.5)), 1.0)), 0.5)
        x = net.layer_norm(net.Add(net.linear(y, 2 * width, width), x), width)
    pooled = net.Tanh(net.linear(net.Gather(x, 0, axis=1), width, width))
    return net.model(dict.fromkeys(["ids", "mask"], ("int64", ["batch", "sequence"])), x, pooled)


def images(rng):
    return [{"x": random_array(rng, shape)} for shape in [(1, 3, 64, 64), (2, 3, 37, 50), (1, 3, 1, 1)]]


def sentences(rng):
    return [
        {"ids": rng.integers(0, 50, shape), "mask": (np.arange(shape[1]) <= rng.integers(0, 20, (shape[0], 1))) * 1}
        for shape in [(2, 19), (1, 1), (3, 40)]
    ]


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(("network", "samples"), [(resnet, images), (mobilenet, images), (bert, sentences)])
def test_network_agrees_with_onnxruntime(network, samples, symbolic):
    model, samples = network(), samples(np.random.default_rng(1))
    shapes = None if symbolic else {name: array.shape for name, array in samples[0].items()}
    compiled = baton.compile(model, threads=2, shapes=shapes)
    for inputs in samples if symbolic else samples[:1]:
        check_against_onnxruntime(model, inputs, compiled, tolerance=1e-4)
