"""Small graphs that between them take every branch of every template. Each is a function of a `Draw`."""

import re
from functools import partial

import numpy as np
from ops.drawing import Draw

from baton import ir
from baton.compiler.options import Options
from baton.compiler.pipeline import optimize
from baton.ops import interpreter


def op(name, *args, **attributes):
    return ir.Op.get(name).build(*args, **attributes)


def constant(d, shape):
    return ir.Constant(d.array(shape))


def dense(d, rows, depth, columns):
    product = op("nn.dense", d.tensor((rows, depth)), constant(d, (columns, depth)))
    return op("nn.relu", product + constant(d, [columns])) + d.tensor((rows, columns))


def batch_matmul(d, left, right):
    return op("transpose", op("nn.batch_matmul", d.tensor(left), d.tensor(right), transpose_b=False))


def conv(d, shape, filters, **attributes):
    """Channels first, as models have it."""
    result = op(f"nn.conv{len(shape) - 2}d", d.tensor(shape), constant(d, filters), **attributes)
    return op("nn.relu", op("nn.bias_add", result, constant(d, filters[:1])))


def conv_of_parts(d, shape, filters, **attributes):
    """Its input is a concatenation, which it computes as it reads."""
    parts = [d.tensor(shape), op("nn.leaky_relu", d.tensor(shape), alpha=0.5)]
    joined = op("concatenate", ir.Tuple(parts), axis=-1)
    return op("nn.conv2d", joined, constant(d, filters), data_layout="NHWC", kernel_layout="HWIO", **attributes)


def pool(d, kind, shape, **attributes):
    return op(f"nn.{kind}_pool2d", d.tensor(shape), layout="NHWC", **attributes)


def softmax(d, shape):
    return op("nn.softmax", d.tensor(shape) * 30.0)


def layer_norm(d, shape):
    return op("nn.layer_norm", d.tensor(shape) + 10.0, constant(d, shape[-1:]), constant(d, shape[-1:]))


def attention(d, queries, features, positions):
    shapes = (2, 3, queries, features), (2, 1, features, positions), (2, 3, positions, features), (queries, positions)
    return op("transpose", op("baton.attention", *map(d.tensor, shapes), scale=0.2), (0, 2, 1, 3))


def layer(operator, build, **arguments):
    return operator, partial(build, **arguments)


MATMUL, DIRECT = "baton.direct_matmul", "baton.direct_conv"
DEPTHWISE, WINOGRAD, PLANAR = "baton.depthwise_conv", "baton.winograd_conv", "baton.planar_conv"

# The operator whose template the graph must reach, and the graph.
LAYERS = {
    "matmul": layer(MATMUL, dense, rows=61, depth=67, columns=131),
    "matmul of one row": layer(MATMUL, dense, rows=1, depth=3, columns=17),
    "matmul of one column": layer(MATMUL, dense, rows=13, depth=1, columns=1),
    "matmul beyond the caches": layer(MATMUL, dense, rows=67, depth=1031, columns=331),
    "batch matmul": layer(MATMUL, batch_matmul, left=(3, 1, 13, 37), right=(2, 37, 19)),
    "batch matmul of a few rows": layer(MATMUL, batch_matmul, left=(5, 2, 37), right=(5, 37, 192)),
    "batch matmul with shared panels": layer(MATMUL, batch_matmul, left=(2, 3, 5, 9), right=(2, 1, 9, 33)),
    "direct": layer(DIRECT, conv, shape=(2, 19, 23, 17), filters=(37, 19, 3, 3), strides=2, padding=(0, 1, 2, 1)),
    "direct on colours": layer(DIRECT, conv, shape=(1, 3, 29, 31), filters=(17, 3, 3, 3), strides=2, padding=1),
    "direct on long lines": layer(DIRECT, conv, shape=(2, 3, 17, 133), filters=(17, 3, 3, 3), strides=2, padding=1),
    "direct, deep": layer(DIRECT, conv, shape=(1, 401, 7, 7), filters=(67, 401, 3, 3), dilation=2, strides=2),
    "1x1": layer(MATMUL, conv, shape=(2, 23, 11, 13), filters=(41, 23, 1, 1)),
    "1x1 with strides": layer(DIRECT, conv, shape=(1, 16, 11, 13), filters=(9, 16, 1, 1), strides=2),
    "grouped": layer(DIRECT, conv, shape=(2, 15, 9, 7), filters=(21, 5, 3, 2), groups=3, padding=1),
    "signal": layer(DIRECT, conv, shape=(2, 5, 41), filters=(7, 5, 4), strides=3, padding=(2, 1)),
    "volume": layer(DIRECT, conv, shape=(1, 9, 5, 6, 7), filters=(11, 9, 2, 3, 2), strides=(2, 1, 1), padding=1),
    "depthwise": layer(DEPTHWISE, conv, shape=(2, 37, 43, 29), filters=(37, 1, 3, 3), groups=37, padding=1),
    "depthwise with copies": layer(
        DEPTHWISE, conv, shape=(1, 5, 13, 11), filters=(15, 1, 5, 3), groups=5, strides=2, dilation=2, padding=3
    ),
    "winograd": layer(WINOGRAD, conv, shape=(1, 35, 47, 45), filters=(45, 35, 3, 3), padding=1),
    "winograd on few pixels": layer(WINOGRAD, conv, shape=(2, 131, 11, 10), filters=(67, 131, 3, 3), padding=1),
    "winograd 5x5": layer(WINOGRAD, conv, shape=(1, 33, 17, 19), filters=(31, 33, 5, 5), padding=(2, 0, 1, 3)),
    "winograd 1x3": layer(WINOGRAD, conv, shape=(1, 96, 19, 23), filters=(96, 96, 1, 3)),
    "winograd on colours": layer(WINOGRAD, conv, shape=(1, 3, 29, 31), filters=(17, 3, 7, 7), strides=2, padding=3),
    "winograd, dilated": layer(WINOGRAD, conv, shape=(2, 35, 301), filters=(33, 35, 7), dilation=3, padding=(9, 4)),
    "winograd on a volume": layer(
        WINOGRAD, conv, shape=(2, 16, 4, 17, 19), filters=(33, 16, 3, 3, 3), dilation=(2, 1, 1), padding=1
    ),
    "winograd of parts": layer(WINOGRAD, conv_of_parts, shape=(1, 19, 23, 21), filters=(3, 3, 42, 35), padding=1),
    "winograd of parts, with strides": layer(
        WINOGRAD, conv_of_parts, shape=(1, 39, 41, 16), filters=(5, 5, 32, 48), strides=2, padding=(1, 2, 0, 3)
    ),
    "1x1 of parts": layer(MATMUL, conv_of_parts, shape=(2, 11, 13, 21), filters=(1, 1, 42, 35)),
    "planar signal": layer(PLANAR, conv, shape=(2, 3, 1777), filters=(4, 3, 11), dilation=5, padding=(70, 3)),
    "planar image": layer(PLANAR, conv, shape=(1, 1, 9, 131), filters=(2, 1, 3, 5), strides=(2, 1), padding=(4, 2)),
    "planar in groups": layer(PLANAR, conv, shape=(2, 4, 3, 5, 67), filters=(4, 2, 2, 3, 2), groups=2, padding=1),
    "max pool": layer(
        "nn.max_pool2d", pool, kind="max", shape=(2, 54, 52, 19), pool_size=3, strides=2, padding=1, ceil_mode=True
    ),
    "average pool": layer("nn.avg_pool2d", pool, kind="avg", shape=(1, 7, 9, 33), pool_size=(2, 3), padding=1),
    "wide pool": layer("nn.avg_pool2d", pool, kind="avg", shape=(1, 3, 37, 9), pool_size=(2, 33), padding=1),
    "softmax": layer("nn.softmax", softmax, shape=(3, 37, 131)),
    "short softmax": layer("nn.softmax", softmax, shape=(5, 3)),
    "layer norm": layer("baton.standardize", layer_norm, shape=(3, 37, 131)),
    "short layer norm": layer("baton.standardize", layer_norm, shape=(5, 9)),
    "attention": layer("baton.attention", attention, queries=61, features=19, positions=37),
    "attention of one query": layer("baton.attention", attention, queries=1, features=8, positions=521),
}
ONE_OF_EACH = ("matmul", "direct", "depthwise", "winograd", "max pool", "softmax", "layer norm", "attention")


def example(name, dtype="float32", symbolic=False):
    """The module, its inputs, and the reference's answer."""
    d = Draw(name, np.random.default_rng(0), dtype, symbolic=symbolic)
    module = ir.IRModule.from_expr(LAYERS[name][1](d))
    return module, d.inputs, interpreter.run(module, d.inputs)["out0"]


def operators(module, target, exact=False):
    """Those that are left to generate code for. The dot products of all machines go by one name."""
    nodes = ir.post_order(optimize(ir.infer_types(module)["main"], Options(target, "exact" if exact else "float32")))
    labels = (node.attrs.label for node in nodes if isinstance(node, ir.Call) and isinstance(node.op, ir.Op))
    return {re.sub("_(vnni|sdot|smmla|pairs|pmaddubsw)$", "_dot", label) for label in labels}
