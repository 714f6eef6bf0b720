"""Building small graphs, and looking at what a pass makes of them."""

import numpy as np
from support import assert_close, random_array

from baton import dims, interpreter, ir
from baton.ops.convolution import Conv2D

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
