"""Building small graphs, and looking at what a pass makes of them."""

import numpy as np
from support import assert_close, random_array

from baton import ir
from baton.base import dims
from baton.ops import interpreter
from baton.ops.activation import Clip, Relu, Softmax
from baton.ops.binary import Maximum
from baton.ops.convolution import Conv2D
from baton.ops.indexing import Take
from baton.ops.matmul import matmul
from baton.ops.normalization import LayerNorm
from baton.ops.padding import Pad
from baton.ops.pooling import AvgPool2D, MaxPool2D
from baton.ops.reduction import Max, Mean
from baton.ops.shape import Transpose, reshape, swap_last_axes
from baton.ops.slicing import StridedSlice, concatenate
from baton.ops.unary import Sigmoid, Tanh

SYMBOL_SIZE = 3


def var(*shape, name="x", dtype="float32"):
    return ir.var(name, shape=shape, dtype=dtype)


def weight(*shape, dtype="float32"):
    return ir.Constant(random_array(np.random.default_rng([7, *shape]), shape, dtype))


def conv(x, channels, size=3, **options):
    kernel = weight(channels, x.tensor_type.shape[1], size, size)
    return Conv2D(padding=size // 2, channels=channels, **options)(x, ir.Constant(kernel.value / kernel.value[0].size))


def calls(expr):
    return [node for node in ir.post_order(expr) if isinstance(node, ir.Call) and isinstance(node.op, ir.Op)]


def operators(expr):
    return [call.op.name for call in calls(expr)]


def random_inputs(expr, seed=0):
    rng, inputs = np.random.default_rng(seed), {}
    for param in ir.free_vars(expr):
        shape = [SYMBOL_SIZE if isinstance(size, dims.Dim) else size for size in param.tensor_type.shape]
        inputs[param.name_hint] = random_array(rng, shape, param.tensor_type.dtype)
    return inputs


def apply(expr, *passes):
    """The result of the passes, having checked that it has the values of `expr`."""
    result, params, inputs = expr, ir.free_vars(expr), random_inputs(expr)
    for step in passes:
        result = step(result)
    actual, expected = (interpreter.run(ir.IRModule({"main": ir.Function(params, e)}), inputs) for e in (result, expr))
    for pair in zip(actual.values(), expected.values(), strict=True):
        assert_close(*pair)
    return result


def random_step(rng, x, other):
    """One operator on `x`, which has four axes and a fixed size on all but the first. So has the result."""
    shape, axis = x.tensor_type.shape, rng.randrange(1, 4)
    stretched = [rng.choice([1, size]) for size in shape[axis:]]
    padding = ((0, 0), *((rng.randrange(2), rng.randrange(3)) for _ in range(3)))
    steps = [
        lambda: rng.choice([Relu(), Tanh(), Sigmoid(), Clip(-0.5, 1)])(x),
        lambda: x + weight(*stretched),
        lambda: x * weight(*stretched),
        lambda: x + other,
        lambda: Maximum()(other, x) * Sigmoid()(x),
        lambda: conv(x, rng.choice([1, shape[1], 9]), rng.choice([1, 3]), strides=rng.choice([1, 1, 2])),
        lambda: conv(x, shape[1]),
        lambda: rng.choice([MaxPool2D, AvgPool2D])(2, rng.choice([1, 2]), padding=(0, 0, 1, 1))(x),
        lambda: matmul(x, weight(shape[3], rng.choice([1, shape[3], 17]))) / shape[3],
        lambda: matmul(Softmax()(matmul(x, swap_last_axes(x)) * 0.1), other),
        lambda: Softmax(axis)(x),
        lambda: LayerNorm(axis, 0.1)(x, weight(shape[axis]), weight(shape[axis])),
        lambda: rng.choice([Mean, Max])(tuple(rng.sample([1, 2, 3], rng.randint(1, 2))), keepdims=True)(x),
        lambda: Transpose((0, *rng.sample([1, 2, 3], 3)))(x),
        lambda: reshape(x, (shape[0], *rng.sample(shape[1:], 3))),
        lambda: concatenate([x, other], axis),
        lambda: StridedSlice((shape[axis] // 2,), (99,), (rng.choice([1, 2]),), (axis,))(x),
        lambda: Pad(padding, rng.choice(["constant", "edge"]))(x, ir.const(0.5)),
        lambda: Take(axis, mode="fast")(x, ir.const([-1, 0, 0])),
    ]
    return rng.choice(steps)()
