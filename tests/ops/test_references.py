"""The references of the larger operators against onnxruntime, so that they can stand as the right answer."""

import numpy as np
import pytest
from ops.drawing import Draw
from support import assert_close, onnx_model, run_onnxruntime

from baton import ir
from baton.ops import interpreter

seeds = pytest.mark.parametrize("seed", range(12))


def drawing(name, seed):
    return Draw(name, np.random.default_rng(seed), "float32")


def agree(d, expr, nodes):
    [actual] = interpreter.run(ir.IRModule.from_expr(expr), d.inputs).values()
    assert_close(actual, run_onnxruntime(onnx_model(nodes, d.inputs, ["y"], opset=19), d.inputs)["y"])


def window(d, rank):
    size, strides, dilation = d.integers(rank, 1, 4), d.integers(rank, 1, 3), d.integers(rank, 1, 2)
    spatial = [(n - 1) * step + d.integer(2, 7) for n, step in zip(size, dilation, strict=True)]
    padding = [d.integer(0, n // 2) for n in size * 2]
    text = f"kernel_shape={list(size)}, strides={list(strides)}, dilations={list(dilation)}, pads={padding}"
    return size, spatial, {"strides": strides, "dilation": dilation, "padding": padding}, text


@seeds
def test_convolution(seed):
    d = drawing(f"nn.conv{(rank := seed % 3 + 1)}d", seed)
    (size, spatial, attributes, text), (groups, inputs, outputs) = window(d, rank), d.integers(3, 1, 3)
    x, weight = d.tensor((2, groups * inputs, *spatial)), d.tensor((groups * outputs, inputs, *size))
    agree(d, d.call(x, weight, groups=groups, **attributes), f"y = Conv<group={groups}, {text}>(x0, x1)")


@seeds
@pytest.mark.parametrize("ceil", [0, 1])
@pytest.mark.parametrize("padding_counts", [None, 0, 1], ids=["max", "average", "average-with-padding"])
def test_pool(seed, ceil, padding_counts):
    d = drawing(f"nn.{'max' if padding_counts is None else 'avg'}_pool{(rank := seed % 3 + 1)}d", seed)
    size, spatial, attributes, text = window(d, rank)
    node = f"MaxPool<{text}"
    if padding_counts is not None:
        attributes["count_include_pad"] = bool(padding_counts)
        node = f"AveragePool<count_include_pad={padding_counts}, {text}"
    pooled = d.call(d.tensor((2, 3, *spatial)), size, ceil_mode=bool(ceil), **attributes)
    expected = run_onnxruntime(onnx_model(f"y = {node}, ceil_mode={ceil}>(x0)", d.inputs, ["y"], opset=19), d.inputs)[
        "y"
    ]
    [actual] = interpreter.run(ir.IRModule.from_expr(pooled), d.inputs).values()
    # Relay also counts a last window that starts in the padding; test_layers.py covers that one.
    sides = zip(spatial, attributes["padding"], attributes["strides"], strict=False)
    inside = [slice(-(-(before + extent) // stride)) for extent, before, stride in sides]
    assert_close(actual[(..., *inside)], expected)


@pytest.mark.parametrize(
    ("name", "node", "axis", "vectors"),
    [
        ("nn.layer_norm", "LayerNormalization<epsilon=0.1>(x0, x1, x2)", -1, 2),
        ("nn.instance_norm", "InstanceNormalization<epsilon=0.1>(x0, x1, x2)", 1, 2),
        ("nn.batch_norm", "BatchNormalization<epsilon=0.1>(x0, x1, x2, x3, x4)", 1, 4),
    ],
)
def test_normalization(name, node, axis, vectors):
    d, shape = drawing(name, 0), (2, 3, 5, 7)
    inputs = d.tensor(shape), *(d.tensor([shape[axis]], low=0.5, high=2) for _ in range(vectors))
    result = d.call(*inputs, axis=axis, epsilon=0.1)
    agree(d, ir.TupleGetItem(result, 0) if name == "nn.batch_norm" else result, f"y = {node}")


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("name", "node"), [("nn.softmax", "Softmax"), ("nn.log_softmax", "LogSoftmax")])
def test_softmax(name, node, axis):
    d = drawing(name, 0)
    agree(d, d.call(d.tensor((3, 5, 7)), axis), f"y = {node}<axis={axis}>(x0)")


def test_attention():
    d = drawing("baton.attention", 0)
    attention = d.call(*map(d.tensor, [(2, 3, 5, 7), (2, 1, 7, 11), (3, 11, 4), (5, 11)]), scale=0.25)
    nodes = """scores = MatMul(x0, x1) scale = Constant<value_float=0.25>() scaled = Mul(scores, scale)
        logits = Add(scaled, x3) weights = Softmax(logits) y = MatMul(weights, x2)"""
    agree(d, attention, nodes)
