"""Small float models, and ways to look at what quantizing made of them."""

import numpy as np
from support import onnx_model

from baton import ir, relay
from baton.ops import interpreter


def constant(rng, *shape, scale=None):
    return relay.const(rng.standard_normal(shape) * (scale or np.prod(shape[1:]) ** -0.5), "float32")


def named(name):
    return ir.located(ir.Span(ir.SourceName(name)))


def convolutional():
    """A stem with batch norm and a pool, a residual block and a classifier, for any batch size."""
    rng = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (10, 16)}
    weights = {name: rng.standard_normal(shape) * np.prod(shape[1:]) ** -0.5 for name, shape in shapes.items()}
    weights |= {name: rng.uniform(0.5, 1.5, 16) for name in ("gamma", "beta", "mean", "variance")}
    nodes = """
        [stem] a = Conv <pads = [1, 1, 1, 1]> (image, w1)
        b = BatchNormalization (a, gamma, beta, mean, variance)
        c = Relu (b)
        d = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        [block] e = Conv <pads = [1, 1, 1, 1]> (d, w2, beta)
        f = Add (e, d)
        g = GlobalAveragePool (f)
        h = Flatten (g)
        [head] logits = Gemm <transB = 1> (h, w3)
    """
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    return onnx_model(nodes, {"image": ("float32", ["batch", 3, 8, 8])}, ["logits"], weights)


def images(count, seed=1, batch=1):
    rng = np.random.default_rng(seed)
    return ({"image": rng.standard_normal((batch, 3, 8, 8), np.float32)} for _ in range(count))


def textual():
    """An embedding table and a product, between which a few columns are a hundred times the size of the rest."""
    rng = np.random.default_rng(0)
    sizes = np.where(np.arange(64) % 32, 1, 100)
    weights = {
        "table": rng.standard_normal((80, 64)),
        "sizes": sizes,
        "w": rng.standard_normal((64, 48)) / sizes[:, None],
    }
    nodes = "[embed] a = Gather (table, ids)  b = Mul (a, sizes)  [project] features = MatMul (b, w)"
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    return onnx_model(nodes, {"ids": ("int64", ["batch", "length"])}, ["features"], weights)


def texts(count, seed=1):
    rng = np.random.default_rng(seed)
    return [{"ids": rng.integers(0, 80, (rng.integers(1, 3), rng.integers(3, 12)))} for _ in range(count)]


def calls(function, operator):
    return [node for node in ir.post_order(function) if getattr(getattr(node, "op", None), "name", "") == operator]


def weight_types(function, smallest=100):
    constants = (node.value for node in ir.post_order(function) if isinstance(node, ir.Constant))
    return sorted(value.dtype.name for value in constants if value.size >= smallest)


def error(actual, expected):
    return float(np.sqrt(np.mean((actual.astype(float) - expected) ** 2)) / expected.astype(float).std())


def interpreted_error(quantized, module, inputs):
    [actual], [expected] = (interpreter.run(each, inputs).values() for each in (quantized, module))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return error(actual, expected)
